"""Turning raw records into responses: curves from a series, densities from samples."""

from hsfd.prepare.curves import to_curves
from hsfd.prepare.densities import to_density
from hsfd.prepare.principal import fpca
from hsfd.prepare.series import to_series
from hsfd.prepare.smoothing import smooth

__all__ = ["fpca", "smooth", "to_curves", "to_density", "to_series"]
