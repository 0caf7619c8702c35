"""Compositions and densities under the Euclidean metric."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.faults import mass_faults
from hsfd.core.geometries.weighted import WeightedGeometry


@dataclass(frozen=True, eq=False)
class SharesGeometry(WeightedGeometry):
    """Plain vectors, of which the responses are those >= 0 that integrate to `total`."""

    total: float = 1.0

    def encode(self, values: FloatArray) -> FloatArray:
        """Normalise."""
        return values * (self.total / self.integral(values))

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Find the nearest response in the weighted norm, exactly.

        It is ``max(x - level, 0)`` for the level that gives the right integral. Each set of
        the k largest values proposes a level; none is too high and the true support's is
        right, so the answer is the highest.
        """
        # A shift leaves the answer unchanged, and keeps `total` from being lost to rounding.
        x = np.subtract(coordinates, coordinates.max(axis=-1, keepdims=True), dtype=np.float64)
        order = np.argsort(-x, axis=-1)
        weights = self.weights[order]
        mass = np.cumsum(weights * np.take_along_axis(x, order, axis=-1), axis=-1)
        level = ((mass - self.total) / np.cumsum(weights, axis=-1)).max(axis=-1, keepdims=True)
        return np.maximum(x - level, 0)

    def faults(self, values: FloatArray) -> IntArray:
        """Refuse negative values and elements with nothing to normalise."""
        return mass_faults(values, self.weights, allow_zeros=True)
