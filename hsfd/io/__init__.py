"""Fits and results as netCDF files."""

from hsfd.io.netcdf import destination
from hsfd.io.opening import open_fit, read_attrs
from hsfd.io.saving import save_fit, save_result

__all__ = ["destination", "open_fit", "read_attrs", "save_fit", "save_result"]
