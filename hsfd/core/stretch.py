"""A ruler that is true where the data are and logarithmic in far tails."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray


@dataclass(frozen=True)
class Stretch:
    """Measures distance for kernels and grids, so that both widen outside ``[lower, upper]``."""

    lower: float
    upper: float

    @property
    def _knee(self) -> float:
        return (self.upper - self.lower) / 4

    def _split(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        inside = np.clip(x, self.lower, self.upper)
        return inside, (x - inside) / self._knee

    def compress(self, x: FloatArray) -> FloatArray:
        """Map predictor values to positions on the ruler."""
        inside, excess = self._split(x)
        return inside + self._knee * np.copysign(np.log1p(np.abs(excess)), excess)

    def expand(self, position: FloatArray) -> FloatArray:
        """Map positions on the ruler back to predictor values."""
        inside, excess = self._split(position)
        return inside + self._knee * np.copysign(np.expm1(np.abs(excess)), excess)

    def widening(self, x: FloatArray) -> FloatArray:
        """Return how many of the predictor's units one unit of the ruler covers at `x`."""
        return 1.0 + np.abs(self._split(x)[1])
