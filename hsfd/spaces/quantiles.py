"""Distributions on the line, given by their quantile functions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.geometry import Geometry, WeightedGeometry
from hsfd.inputs.faults import DECREASING
from hsfd.spaces.measure import (
    Quadrature,
    counting,
    flat_weights,
    is_monotonic,
    positions,
    trapezoid,
)
from hsfd.spaces.space import OneDimensionalSpace

# Interpolated quantiles of tied data can step down by a few units in the last place.
_ROUNDING_STEPS = 4


@dataclass(frozen=True, repr=False)
class Quantiles(OneDimensionalSpace):
    """Quantile functions under the 2-Wasserstein distance, over the range of levels given.

    Parameters
    ----------
    dim : str
        The dimension whose coordinate holds the levels, in any order.

    Examples
    --------
    >>> f = xr.DataArray([1.0, 2.0, 7.0], dims="draw").quantile([0, 0.5, 1])
    >>> float(Quantiles("quantile").distance(f, f + 3))
    3.0
    """

    kind: ClassVar[str] = "quantiles"
    element: ClassVar[str | None] = "quantile function"

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Use the trapezoid rule on the levels."""
        levels = self._levels(like)
        if levels.size == 1 or self.dim not in like.coords:
            return [counting(self.dim, levels.size)]
        return [Quadrature(xr.Variable((self.dim,), trapezoid(levels)), "trapezoid")]

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the geometry on the levels of `like`."""
        weights = flat_weights(self.quadrature(like), like, self.element_dims)
        return WassersteinGeometry(weights, np.argsort(self._levels(like)))

    def extent(self, geometry: Geometry) -> float:
        """Give the measure of the levels, so that a shift by 1 is an error of 1."""
        ones = np.ones(geometry.size)
        return geometry.dot(ones, ones).item()

    def _levels(self, like: xr.DataArray) -> FloatArray:
        if self.dim not in like.coords:
            return np.linspace(0, 1, like.sizes[self.dim])
        located = positions(like, self.dim)
        if located is None or not is_monotonic(np.sort(located[0])):
            raise ValueError(
                f"{self!r} needs distinct numeric levels along {self.dim!r}. Assign them, as in "
                f"da.assign_coords({self.dim}=[0.1, 0.5, 0.9])."
            )
        return located[0]


@dataclass(frozen=True, eq=False)
class WassersteinGeometry(WeightedGeometry):
    """Plain vectors, of which the responses do not decrease along the positions `ascending`."""

    ascending: IntArray

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Find the nearest non-decreasing function in the weighted norm, exactly."""
        rows = coordinates.reshape(-1, self.size)[:, self.ascending].astype(np.float64, copy=False)
        crossing = (rows[:, 1:] < rows[:, :-1]).any(axis=1)
        if crossing.any():
            rows[crossing] = _isotonic(rows[crossing], self.weights[self.ascending])
        return rows[:, np.argsort(self.ascending)].reshape(coordinates.shape)

    def faults(self, values: FloatArray) -> IntArray:
        """Refuse a value that lies below the one at the level before it."""
        codes = self.vector_faults(values)
        ordered = values[..., self.ascending]
        lower, upper = ordered[..., :-1], ordered[..., 1:]
        if (upper < lower).any():
            falls = np.zeros(values.shape, bool)
            with np.errstate(invalid="ignore"):
                slack = _ROUNDING_STEPS * np.spacing(np.abs(lower))
                falls[..., self.ascending[1:]] = upper < lower - slack
            codes[falls & ~codes.any(axis=-1, keepdims=True)] = DECREASING
        return codes


def _isotonic(rows: FloatArray, weights: FloatArray) -> FloatArray:
    """Pool adjacent violators in all rows at once, a round at a time, until none is left."""
    count, size = rows.shape
    means, masses = rows.ravel(), np.tile(weights, count)
    starts = np.arange(rows.size)
    while True:
        stays_apart = np.r_[True, means[1:] >= means[:-1]] | (starts % size == 0)
        stays_apart |= np.isnan(means)
        if stays_apart.all():
            return np.repeat(means, np.diff(starts, append=rows.size)).reshape(rows.shape)
        pools = np.flatnonzero(stays_apart)
        sums = np.add.reduceat(means * masses, pools)
        masses, starts = np.add.reduceat(masses, pools), starts[pools]
        means = sums / masses
