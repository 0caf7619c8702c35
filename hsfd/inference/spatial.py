"""How errors are correlated across the domain, as seen in a sample of its cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray

_KEPT_VARIANCE = 0.999


@dataclass(frozen=True, eq=False)
class Dependence:
    """The correlation between some cells, which stand for the whole domain.

    Attributes
    ----------
    correlation
        ``(m, m)``, with the cells in a random order.
    samples
        How many independent samples it rests on.
    """

    correlation: FloatArray
    samples: float

    def independent_cells(self, measure: FloatArray) -> float:
        """Return how many independent cells a mean of squares, weighted by `measure`, is worth."""
        count = len(self.correlation)
        squares = self.correlation**2
        # Chance alone makes a squared correlation positive.
        squares = squares - (1 - squares) ** 2 / max(self.samples, 1)
        between = max(squares.sum() - count, 0) / max(count * (count - 1), 1)
        own = float(np.sum(measure**2) / measure.sum() ** 2)
        return 1 / (own + (1 - own) * between)

    @cached_property
    def skew(self) -> float:
        """The third moment of the eigenvalues, on the scale where the second is 1."""
        correlation = self.correlation
        return float(
            np.vdot(correlation @ correlation, correlation) / np.sum(correlation**2) ** 1.5
        )

    def maxima(self, covariance: FloatArray, draws: int, seed: int) -> FloatArray:
        """Draw the largest standardised error over a grid and the cells.

        Parameters
        ----------
        covariance : (points, r)
            A factor of the covariance along the grid.

        Returns
        -------
        (2, draws)
            The maximum over a quarter of the sampled cells, and over all of them.
        """
        along = _leading(covariance).astype(np.float32)
        variances, vectors = np.linalg.eigh(self.correlation)
        across = _leading(vectors * np.sqrt(variances.clip(0))).astype(np.float32)
        rng, quarter = np.random.default_rng(seed), self._quarter
        step = max(budgets.WORK_VALUES // (len(along) * len(across)), 1)
        maxima = np.empty((2, draws))
        for start in range(0, draws, step):
            count = min(step, draws - start)
            noise = rng.standard_normal((along.shape[1] * count, across.shape[1]), np.float32)
            errors = along @ (noise @ across.T).reshape(along.shape[1], -1)
            by_cell = np.abs(errors, out=errors).max(axis=0).reshape(count, -1)
            maxima[:, start : start + count] = by_cell[:, :quarter].max(axis=1), by_cell.max(axis=1)
        return maxima

    def tail(self, maxima: FloatArray, level: float, points: int, cells: int) -> float:
        """Return the one-sided pointwise error rate that holds `level` over the whole domain."""
        from scipy.special import ndtr

        bonferroni = (1 - level) / (2 * points * cells)
        if (1 - level) * (maxima.shape[1] + 1) < 1:
            return bonferroni
        few, tail = ndtr(-np.quantile(maxima, level, axis=1, method="weibull"))
        count = len(self.correlation)
        if cells > count > 1:
            # Each further cell adds less than the last, so continuing this power law is safe.
            growth = np.clip(np.log(few / tail) / np.log(count / self._quarter), 0, 1)
            tail *= (count / cells) ** growth
        return float(np.clip(tail, bonferroni, (1 - level) / 2))

    @property
    def _quarter(self) -> int:
        return max(len(self.correlation) // 4, 1)


def _leading(factor: FloatArray) -> FloatArray:
    """Return a narrow factor of the correlation, whose signs do not depend on rounding."""

    def normalised(rows: FloatArray) -> FloatArray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(float).tiny)

    vectors, values, _ = np.linalg.svd(normalised(factor), full_matrices=False)
    rank = np.searchsorted(np.cumsum(values**2), _KEPT_VARIANCE * np.sum(values**2)) + 1
    signs = np.sign(np.cos(np.arange(len(vectors)) ** 2.0) @ vectors)
    return normalised((vectors * values * signs)[:, :rank])
