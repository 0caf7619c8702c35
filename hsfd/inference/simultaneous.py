"""The largest error over a grid and a domain, simulated (Ruppert, Wand and Carroll 2003)."""

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray

_KEPT_VARIANCE = 0.999


def maxima(along: FloatArray, across: FloatArray, draws: int, seed: int) -> FloatArray:
    """Draw the largest standardised error over a grid and some cells.

    Parameters
    ----------
    along, across : (points, r), (cells, s)
        Factors of the covariance along the grid, and across cells in a random order.

    Returns
    -------
    (2, draws)
        The maximum over a quarter of the cells, and over all of them.
    """
    along, across = _leading(along).astype(np.float32), _leading(across).astype(np.float32)
    rng, quarter = np.random.default_rng(seed), max(len(across) // 4, 1)
    step = max(budgets.WORK_VALUES // (len(along) * len(across)), 1)
    found = np.empty((2, draws))
    for start in range(0, draws, step):
        count = min(step, draws - start)
        noise = rng.standard_normal((along.shape[1] * count, across.shape[1]), np.float32)
        errors = along @ (noise @ across.T).reshape(along.shape[1], -1)
        by_cell = np.abs(errors, out=errors).max(axis=0).reshape(count, -1)
        found[:, start : start + count] = by_cell[:, :quarter].max(axis=1), by_cell.max(axis=1)
    return found


def pointwise_rate(
    found: FloatArray, df: float, level: float, points: int, sampled: int, cells: int
) -> float:
    """Return the one-sided pointwise error rate that holds `level` over all points and `cells`.

    `found` are the `maxima` over so many `sampled` cells, whose standard errors have `df` degrees
    of freedom. Those come from the same residuals, so half of their noise is taken as common.
    """
    from scipy.special import chdtri, stdtr

    draws, bonferroni = found.shape[1], (1 - level) / (2 * points * cells)
    if (1 - level) * (draws + 1) < 1:
        return bonferroni
    found = found / np.sqrt(chdtri(2 * df, (np.arange(draws) + 0.5) / draws) / (2 * df))
    few, rate = stdtr(2 * df, -np.quantile(found, level, axis=1, method="weibull"))
    if cells > sampled > 1:
        # Each further cell adds less than the last, so continuing this power law is safe.
        growth = np.clip(np.log(few / rate) / np.log(sampled / max(sampled // 4, 1)), 0, 1)
        rate *= (sampled / cells) ** growth
    return float(np.clip(rate, bonferroni, (1 - level) / 2))


def _leading(factor: FloatArray) -> FloatArray:
    """Return a narrow factor of the correlation, whose signs do not depend on rounding."""

    def normalised(rows: FloatArray) -> FloatArray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(TINY)

    vectors, values, _ = np.linalg.svd(normalised(factor), full_matrices=False)
    rank = np.searchsorted(np.cumsum(values**2), _KEPT_VARIANCE * np.sum(values**2)) + 1
    signs = np.sign(np.cos(np.arange(len(vectors)) ** 2.0) @ vectors)
    return normalised((vectors * values * signs)[:, :rank])
