"""Fits and results as netCDF files."""

from hsfd.files.opening import open_fit
from hsfd.files.saving import save_fit, save_result

__all__ = ["open_fit", "save_fit", "save_result"]
