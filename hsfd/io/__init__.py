"""Fits, inferences and results as netCDF files."""

from hsfd.io.opening import open_fit, open_inference

__all__ = ["open_fit", "open_inference"]
