"""How the variance of errors follows the predictors: in each cell, and in all cells alike."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray
from hsfd.forecasting.modes import zero_gaps
from hsfd.forecasting.ridge import Ridge
from hsfd.forecasting.training_errors import RANKS
from hsfd.sbf.estimating_equation import spans
from hsfd.streaming.draws import strips
from hsfd.terms.bins import Bins

# A size counts as at most this many times that expected, so that a wild one sways little.
WILD = 8.0

# In log-likelihood per cell: what a variance that follows a term must gain over a constant one.
_WORTHWHILE = 2.0

# In samples: how much a cell's overall variance counts in each bin.
_PRIOR_COUNT = 8.0

_SCORING_STEPS, _MOST_BINS, _KNOTS, _JUDGED_CELLS = 3, 256, 10, 64


class Binned(NamedTuple):
    """The shares of m rows in the bins of the shared terms.

    Attributes
    ----------
    features, widths
        ``(m, bins)`` for all terms with few enough bins for a regression, and how many each has.
    shares
        ``(m, bins)``, perhaps sparse, for the term that a cell's variance follows; or ones.
    """

    features: FloatArray
    widths: list[int]
    shares: Any

    @classmethod
    def of(cls, each: Sequence[Any], term: int | None) -> Self:
        """Take the result of `in_bins`."""
        ones = np.ones((each[0].shape[0], 1))
        dense = [own for own in each if isinstance(own, np.ndarray)]
        widths = [own.shape[1] for own in dense]
        return cls(np.hstack([ones[:, :0], *dense]), widths, ones if term is None else each[term])

    def take(self, rows: IntArray | slice) -> Self:
        """Take some rows."""
        return type(self)(self.features[rows], self.widths, self.shares[rows])

    def roots(self, variances: FloatArray) -> FloatArray:
        """Return the roots ``(m or 1, t)`` of the rows' `variances` ``(bins, t)``."""
        return np.asarray(np.sqrt(self.shares @ variances if len(variances) > 1 else variances))


def in_bins(binnings: Sequence[Bins], values: Sequence[FloatArray]) -> list[Any]:
    """Return the shares in each term's bins; sparse if those are too many for a regression."""
    each = map(Bins.sparse_at, binnings, values)
    return [own if own.shape[1] > _MOST_BINS else own.toarray() for own in each]


def best_term(bins: Sequence[Any], errors: FloatArray, folds: IntArray) -> int | None:
    """Pick the term along which errors ``(n, m)`` vary most; None if a constant will do.

    A term that moves the variance from cell to cell comes first, since a row's size can follow
    the others too.
    """
    errors = errors[:, :: math.ceil(errors.shape[1] / _JUDGED_CELLS)]
    errors = errors[:, (np.abs(errors) > 0).any(axis=0)]
    if not errors.size:
        return None
    errors = errors / np.sqrt(np.nanmean(errors**2, axis=0))
    for values in (errors * inverse(row_means(np.abs(errors)))[:, None], errors):
        if (gains := _gains(bins, values, folds)).max() > _WORTHWHILE * errors.shape[1]:
            return int(gains.argmax())
    return None


def cell_variances(sums: FloatArray) -> FloatArray:
    """Take `sums_of_squares`, and shrink each bin's variance towards that of its cell."""
    squares, counts = sums
    overall = squares.sum(axis=0) / counts.sum(axis=0).clip(TINY)
    return np.asarray((squares + _PRIOR_COUNT * overall) / (counts + _PRIOR_COUNT))


def sums_of_squares(shares: Any, errors: FloatArray) -> FloatArray:
    """Return the sums of squares and the counts ``(2, bins, t)`` of errors with gaps."""
    sums = np.empty((2, shares.shape[1], errors.shape[1]))
    for cut in strips(errors):
        sums[0, :, cut] = shares.T @ np.square(zero_gaps(errors[:, cut]), dtype=np.float64)
        sums[1, :, cut] = shares.T @ ~np.isnan(errors[:, cut])
    return sums


def size_slopes(features: FloatArray, widths: Sequence[int], squares: FloatArray) -> FloatArray:
    """Return the slopes of the logarithm of the errors' spread, with a penalty for each term.

    They come from a gamma regression of the errors' `squares` ``(n,)``.
    """
    if not widths:
        return np.zeros(0)
    seen, terms = ~np.isnan(squares), np.arange(len(widths)).repeat(widths)
    features, squares = features[seen], squares[seen, None] / (np.nanmean(squares) or 1)
    features -= features.mean(axis=0)
    fitted = np.zeros_like(squares)
    for _ in range(_SCORING_STEPS):
        working = fitted + (squares / np.exp(fitted)).clip(max=WILD) - 1
        slopes = Ridge.tuned(features, terms, working - working.mean()).coefficients
        fitted = working.mean() + features @ slopes
    return slopes[:, 0] / 2


def size_curves(ranks: Sequence[IntArray], errors: FloatArray) -> list[FloatArray]:
    """Fit the spread of errors ``(n, m)`` to the ranks of their own predictors, in all cells."""
    every = math.ceil(errors.size / budgets.SUBSAMPLE_VALUES)
    taken = np.add.outer(*map(np.arange, errors.shape)) % every == 0
    binnings = [Bins((np.unique(np.linspace(0, own.max(), _KNOTS).round()),)) for own in ranks]
    tables = [own.at(np.arange(float(RANKS))[:, None]) for own in binnings]
    features = np.hstack([table[own[taken]] for table, own in zip(tables, ranks, strict=True)])
    widths = [table.shape[1] for table in tables]
    slopes = size_slopes(features, widths, errors[taken] ** 2)
    return [np.exp(table @ slopes[part]) for table, part in zip(tables, spans(widths), strict=True)]


def inverse(spreads: FloatArray) -> FloatArray:
    """Invert, so that a cell without noise has errors of 0."""
    return np.asarray(1 / np.where(spreads > 0, spreads, np.inf))


def row_means(values: FloatArray) -> FloatArray:
    """Return the mean of each row, or NaN if it has no values, faster than `np.nanmean`."""
    ones, gaps = np.ones(values.shape[1]), np.isnan(values)
    if not gaps.any():
        return np.asarray(values @ ones / len(ones))
    return np.asarray(
        np.where(gaps, 0, values) @ ones / np.where(gaps.all(1), np.nan, ~gaps @ ones)
    )


def _gains(bins: Sequence[Any], errors: FloatArray, folds: IntArray) -> FloatArray:
    """Return the likelihood that a variance along each term gains out of fold over a constant.

    It is Laplace's, which one wild error does not sway.
    """
    order = np.argsort(folds, kind="stable")
    errors, runs = errors[order], spans(np.bincount(folds).tolist())
    seen, sizes = ~np.isnan(errors), 2**0.5 * np.abs(zero_gaps(errors))
    overall = np.einsum("tc,tc->c", sizes, sizes) / (2 * seen.sum(axis=0))

    def loss(variances: FloatArray, run: slice) -> float:
        spreads = np.sqrt(variances)
        return float(np.vdot(sizes[run] / spreads + np.log(spreads), seen[run]))

    gains = np.full(len(bins), loss(overall, slice(None)))
    for term, shares in enumerate(own[order] for own in bins):
        sums = np.array([sums_of_squares(shares[run], errors[run]) for run in runs])
        for run, (squares, counts) in zip(runs, sums.sum(axis=0) - sums, strict=True):
            variances = (squares.clip(0) + _PRIOR_COUNT * overall) / (counts + _PRIOR_COUNT)
            gains[term] -= loss(shares[run] @ variances, run)
    return gains
