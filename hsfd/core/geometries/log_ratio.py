"""The Aitchison and Bayes-Hilbert geometries (Jeon and Park 2020, section 2.1)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.faults import mass_faults
from hsfd.core.geometries.weighted import WeightedGeometry

# Logs within this bound can be exponentiated, summed and divided by one another in float64.
_SAFE_LOG = 300.0
# exp() of anything much lower is 0, which is outside the space.
_LOWEST_LOG = -690.0


@dataclass(frozen=True, eq=False)
class LogRatioGeometry(WeightedGeometry):
    """Positive functions up to a constant factor, whose flat coordinates are centred logs.

    The work is in float64, because centring cancels the leading digits of the logs.
    """

    log_ratio: ClassVar[bool] = True

    total: float = 1.0
    zeros: float | None = None

    def lift(self, vectors: FloatArray) -> FloatArray:
        """Take logs."""
        return np.log(self._without_zeros(vectors), dtype=np.float64)

    def flatten(self, vectors: FloatArray) -> FloatArray:
        """Take centred logs."""
        logs = self.lift(vectors)
        logs -= self.integral(logs) / self.weights.sum()
        return logs

    def decode(self, coordinates: FloatArray) -> FloatArray:
        """Exponentiate and normalise."""
        # The maximum of each short row is slow to find, so shift only when it is needed.
        if np.fmax.reduce(np.abs(coordinates), axis=None, initial=0) > _SAFE_LOG:
            shifted = coordinates - coordinates.max(axis=-1, keepdims=True)
            coordinates = np.maximum(shifted, _LOWEST_LOG)
        values = np.exp(coordinates, dtype=np.float64)
        return self._normalise(values, out=values)

    def add(self, f: FloatArray, g: FloatArray, *, out: FloatArray) -> None:
        """Multiply and normalise."""
        self._perturb(f, g, np.multiply, np.add, out)

    def subtract(self, f: FloatArray, g: FloatArray, *, out: FloatArray) -> None:
        """Divide and normalise."""
        self._perturb(f, g, np.divide, np.subtract, out)

    def scale(self, f: FloatArray, factor: FloatArray, *, out: FloatArray) -> None:
        """Raise to a power and normalise."""
        out[...] = self.decode(factor * self.lift(f))

    def vector_faults(self, vectors: FloatArray) -> IntArray:
        """Refuse negative values, and zeros unless there is a value to replace them."""
        return mass_faults(vectors, self.weights, allow_zeros=self.zeros is not None)

    def _perturb(
        self, f: FloatArray, g: FloatArray, on_values: np.ufunc, on_logs: np.ufunc, out: FloatArray
    ) -> None:
        """Combine the values directly, which is several times faster, unless that overflows."""
        try:
            with np.errstate(over="raise", under="raise"):
                on_values(self._without_zeros(f), self._without_zeros(g), out=out, dtype=np.float64)
                self._normalise(out, out=out)
        except FloatingPointError:
            out[...] = self.decode(on_logs(self.flatten(f), self.flatten(g)))

    def _normalise(self, values: FloatArray, *, out: FloatArray) -> FloatArray:
        return np.multiply(values, self.total / self.integral(values), out=out)

    def _without_zeros(self, values: FloatArray) -> FloatArray:
        if self.zeros is None:
            return values
        # Scaling the replacement up equals normalising the element and then replacing.
        return np.where(values == 0, self.integral(values) * (self.zeros / self.total), values)
