"""Fits and results as netCDF files."""

from hsfd.io.opening import open_fit

__all__ = ["open_fit"]
