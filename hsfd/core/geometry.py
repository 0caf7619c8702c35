"""A Hilbert space as maps to and from flat coordinates, plus an inner product."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Geometry:
    """The real line, and the base of every other geometry.

    Every method takes arrays of shape ``(..., size)`` whose last axis is one whole element.
    A wholly missing element is NaN throughout and stays so.
    """

    log_ratio: ClassVar[bool] = False

    @property
    def size(self) -> int:
        """The number of values in one element."""
        return 1

    def encode(self, values: FloatArray) -> FloatArray:
        """Map responses to flat coordinates, where the Hilbert operations are + and *."""
        return values

    def decode(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates to a vector of the space, such as a component or a residual."""
        return coordinates

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates to the nearest valid response."""
        return self.decode(coordinates)

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates linearly to ``(..., width)``, where the inner product is a dot."""
        return coordinates

    def faults(self, values: FloatArray) -> IntArray:
        """Give each value a code: 0 if it is valid, else one that `explain` understands."""
        return np.isinf(values).astype(np.int8)

    def explain(self, code: int, name: str, place: str) -> str:
        """Word the error for a fault of variable `name` at `place`, with its remedy."""
        return f"{name} is infinite at {place}. Replace the value, or set it to NaN to leave it out."
