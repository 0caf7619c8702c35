"""Estimates with Student's t distribution."""

from dataclasses import dataclass

import numpy as np

from hsfd.arrays import FloatArray

_TABLE_ROWS = 64


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates ``(k, cells)`` with their standard errors and degrees of freedom."""

    value: FloatArray
    stderr: FloatArray
    freedom: FloatArray

    @property
    def ratio(self) -> FloatArray:
        """The t statistics; 0 for what is zero by construction."""
        return self.value / self.stderr.clip(np.finfo(float).tiny)

    def pvalues(self) -> FloatArray:
        """Return the two-sided p-values."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.freedom, -np.abs(self.ratio)))

    def limits(
        self, tail: float, lowest: FloatArray, highest: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return limits that each err at the rate `tail`, and reach the given values at least."""
        from scipy.special import stdtrit

        # Quantiles are too slow to compute for every cell.
        doubt = 1 / self.freedom
        table = np.linspace(doubt.min(), doubt.max(), _TABLE_ROWS)
        reach = self.stderr * np.exp(np.interp(doubt, table, np.log(-stdtrit(1 / table, tail))))
        return np.minimum(self.value - reach, lowest), np.maximum(self.value + reach, highest)
