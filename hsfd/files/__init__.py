"""Fits and results as netCDF files."""

from hsfd.files.netcdf import destination
from hsfd.files.opening import open_fit, read_attrs
from hsfd.files.saving import save_fit, save_result

__all__ = ["destination", "open_fit", "read_attrs", "save_fit", "save_result"]
