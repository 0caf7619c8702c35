"""Quantile functions, whose L2 distance is the 2-Wasserstein distance."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.faults import DECREASING
from hsfd.core.geometries.weighted import WeightedGeometry

# Interpolated quantiles of tied data can step down by a few units in the last place.
_ROUNDING_STEPS = 4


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
