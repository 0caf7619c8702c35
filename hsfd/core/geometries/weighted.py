"""Vectors under a weighted dot product."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.geometry import Geometry


@dataclass(frozen=True, eq=False)
class WeightedGeometry(Geometry):
    """Elements of ``len(weights)`` values, each with its positive quadrature weight."""

    weights: FloatArray

    @property
    def size(self) -> int:
        """The number of values in one element."""
        return self.weights.size

    def integral(self, values: FloatArray) -> FloatArray:
        """Integrate each element, giving ``(..., 1)``."""
        return (values @ self.weights)[..., None]

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Scale each value by the root of its weight."""
        return coordinates * np.sqrt(self.weights)

    def dot(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Integrate the product."""
        return self.integral(super().dot(f, g))
