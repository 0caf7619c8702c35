"""How large an error is to be expected, and the shapes that held-out errors take beside that.

An error's spread is a product. Each cell has its own variance along the one term that suits the
cells best, and its own share of that left at a lead. A value's size follows its predictors by cell,
and a row's follows all shared terms and, after a history, the recent errors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray
from hsfd.forecasting.autoregression import EVIDENCE, HilbertAR, History, strips
from hsfd.forecasting.by_cell import RANKS
from hsfd.forecasting.ridge import Ridge
from hsfd.forecasting.time_steps import TimeSteps
from hsfd.forecasting.training_errors import TrainingErrors
from hsfd.sbf.estimating_equation import spans
from hsfd.terms.bins import Bins

# In log-likelihood per cell: what a variance that follows a term must gain over a constant one.
_WORTHWHILE = 2.0

# In samples: how much a cell's overall variance counts in each bin.
_PRIOR_COUNT = 8.0

# The recent errors' share in a row's size, which leaves a band after errors of zero; and the
# steps after which that share has halved.
_RECENT_SHARE, _STALE = 0.9, 30

# A row counts as at most this many times its expected size, so that a wild one sways little.
_WILD = 8.0

_SCORING_STEPS, _MOST_BINS, _KNOTS = 3, 256, 10


class Calibration(NamedTuple):
    """The errors at one lead, or without a history.

    Attributes
    ----------
    factors
        ``(cells,)``: the spread that is left.
    curves
        For each term by cell, the factor on the spread at each rank of its predictor.
    intercept, slopes
        Of the logarithm of a row's size, on the terms' bins.
    shapes
        ``(u, cells)``: held-out errors over their spread, NaN in gaps.
    observed
        ``(u,)``: each row's size over that expected from its predictors.
    """

    factors: FloatArray
    curves: list[FloatArray]
    intercept: float
    slopes: FloatArray
    shapes: FloatArray
    observed: FloatArray

    def sizes(self, bins: Sequence[FloatArray]) -> FloatArray:
        """Return the size ``(m,)`` of rows with these shares in the terms' bins."""
        return np.asarray(np.exp(self.intercept + np.hstack(bins) @ self.slopes))


@dataclass(frozen=True, eq=False)
class Spread:
    """The spread of held-out errors, in the u rows that are kept whole.

    Attributes
    ----------
    bins
        For each shared term, ``(u, bins)``.
    ranks
        For each term by cell, ``(u, cells)``.
    term, variances
        The term that a cell's variance follows, if any, and that variance ``(bins, cells)``.
    errors, spreads
        ``(u, cells)``: errors and the root of their variance, both out of fold. In a large domain
        they are in-sample, and too small by the factor `optimism`.
    """

    ar: HilbertAR
    bins: Sequence[FloatArray]
    ranks: Sequence[IntArray]
    term: int | None
    variances: FloatArray
    errors: FloatArray
    spreads: FloatArray
    optimism: float
    _calibrations: dict[int, Calibration] = field(default_factory=dict)
    _completed: dict[int, FloatArray] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingErrors, ar: HilbertAR) -> Self:
        """Find each cell's variance."""
        held_out, rows, cells = training.held_out, training.rows, training.cells
        if np.isnan(held_out).all():
            raise ValueError(
                "No fold can be predicted from the others, so bands and draws cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        bins = [own.at(x) for own, x in zip(training.binnings, training.values, strict=True)]
        some = slice(None, None, math.ceil(len(cells) / budgets.SAMPLED_CELLS))
        term = _best_term(bins, held_out[:, some], training.folds)
        spreads = _spreads(None if term is None else bins[term], held_out, training.folds)[rows]
        bins, held_out = [own[rows] for own in bins], held_out[rows]
        shares, errors = np.ones((len(rows), 1)) if term is None else bins[term], training.errors
        if whole := np.isnan(np.delete(ar.scales, cells)).all():
            # A sample that no other fold can predict keeps its in-sample error.
            errors = errors.astype(np.float64)
            errors[:, cells] = np.where(np.isnan(held_out), errors[:, cells], held_out)
        if training.counts and not whole:
            counts = training.counts[term or 0]
            squares = training.variances[term or 0] * counts
        else:
            sums = [_squares(shares, errors[:, strip]) for strip in strips(errors)]
            squares, counts = np.concatenate(sums, axis=-1)
        variances = squares.sum(axis=0, keepdims=True) / counts.sum(axis=0).clip(TINY)
        if term is not None:
            variances = (squares + _PRIOR_COUNT * variances) / (counts + _PRIOR_COUNT)
        variances[:, np.isnan(ar.scales + sum(own[0] for own in training.counts))] = np.nan
        own = np.sqrt(variances if term is None else shares @ variances).astype(errors.dtype)
        own = np.broadcast_to(own, errors.shape)
        if whole:
            own = own.copy()
            own[:, cells] = spreads
        optimism = _size_ratio(_over(held_out, spreads), _over(errors[:, cells], own[:, cells]))
        return cls(ar, bins, training.ranks, term, variances, errors, own, float(optimism))

    def shares(self, bins: Sequence[FloatArray]) -> FloatArray:
        """Return the rows' shares ``(m, bins)`` in `variances`."""
        return np.ones((len(bins[0]), 1)) if self.term is None else bins[self.term]

    def at(self, lead: int) -> Calibration:
        """Return the calibration at a lead that `ar` spans, or with 0 that without a history."""
        if lead not in self._calibrations:
            self._calibrations[lead] = self._calibrate(lead)
        return self._calibrations[lead]

    def complete(self, lead: int) -> FloatArray:
        """Return the shapes at a lead, with their gaps filled."""
        if lead not in self._completed:
            self._completed[lead] = self.ar.completed(self.at(lead).shapes)
        return self._completed[lead]

    def recent(
        self,
        history: History,
        bins: Sequence[FloatArray],
        ranks: Sequence[IntArray],
        inflation: FloatArray,
    ) -> FloatArray:
        """``(n,)``: by what share the errors of a history have lately exceeded their spread."""
        if not self.ar.operator(1):
            return np.zeros(len(inflation))
        sizes = self._sizes_in(history, bins, ranks) / np.sqrt(inflation)
        # Training samples recur in most histories, with errors that are too small.
        known, usual = self._in_sample
        sizes[np.isin(_fingerprints(history), known)] /= usual
        return _excess(history.time, sizes)

    def _sizes_in(
        self, history: History, bins: Sequence[FloatArray], ranks: Sequence[IntArray]
    ) -> FloatArray:
        """Return the size of each row's error one step ahead, over that expected."""
        picked, calibration = self.ar.picked, self.at(1)
        rows, errors = history.left(1, history.sample * self.ar.scales[picked], picked)
        spreads = np.sqrt(self.shares(bins)[rows] @ self.variances[:, picked])
        for curve, own in zip(calibration.curves, ranks, strict=True):
            spreads *= curve[own[rows]]
        sizes = np.full(len(history.time), np.nan)
        sizes[rows] = _sizes(_over(errors, spreads * calibration.factors[picked]))
        return sizes / calibration.sizes(bins)

    @cached_property
    def _in_sample(self) -> tuple[FloatArray, float]:
        """What the training rows are known by, and their errors' size over held-out ones."""
        ranks = [own[:, self.ar.picked] for own in self.ranks]
        usual = np.nanmean(self._sizes_in(self.ar.training, self.bins, ranks).clip(max=_WILD))
        return _fingerprints(self.ar.training), float(usual) or 1.0

    @cached_property
    def _history(self) -> History:
        return self.ar.history(self.errors[:, self.ar.picked], self.ar.time)

    def _calibrate(self, lead: int) -> Calibration:
        picked, time = self.ar.picked, self.ar.time
        errors, factors = self.errors, np.ones(self.errors.shape[1])
        rows: IntArray = np.arange(len(time))
        if operator := self.ar.operator(lead) if lead else None:
            rows, errors = self._history.left(lead, errors, np.arange(len(factors)))
            errors /= 1 - operator.ridge.leverage
        shapes = np.empty(errors.shape, np.float32)
        for cells in strips(errors):
            spreads = self.spreads[rows, cells]
            own = _over(errors[:, cells], spreads)
            if operator:
                factors[cells] = _size_ratio(own, _over(self.errors[rows, cells], spreads), axis=0)
            shapes[:, cells] = _over(own * self.optimism, factors[cells])
        curves = _own_curves([own[rows][:, picked] for own in self.ranks], shapes[:, picked])
        for curve, ranks in zip(curves, self.ranks, strict=True):
            shapes /= curve.astype(np.float32)[ranks[rows]]
        bins = [own[rows] for own in self.bins]
        intercept, slopes, expected = _size_model(bins, _sizes(shapes[:, picked]))
        shapes /= expected[:, None]
        sizes = np.full(len(time), np.nan)
        sizes[rows] = _sizes(shapes[:, picked])
        if not operator:
            return Calibration(factors, curves, intercept, slopes, shapes, sizes)
        if self.ar.operator(1):
            excess = _excess(time, sizes if lead == 1 else self.at(1).observed)
            shapes /= recent_factor(excess[time.latest(time[rows], lead)[0]], lead)[:, None]
        # A row that lacks a past keeps its shape without one, so that the rows of all leads agree.
        whole = self.at(0).shapes.copy()
        whole[rows] = shapes
        return Calibration(factors, curves, intercept, slopes, whole, sizes)


def recent_factor(excess: FloatArray, lead: int) -> FloatArray:
    """Return what the result of `Spread.recent` multiplies the spread by, `lead` steps later."""
    return np.asarray(1 + _RECENT_SHARE * 0.5 ** ((lead - 1) / _STALE) * excess)


def _excess(time: TimeSteps, sizes: FloatArray) -> FloatArray:
    return time.mean(np.nan_to_num(sizes.clip(max=_WILD) - 1)[:, None], EVIDENCE)[:, 0]


def _size_model(
    bins: Sequence[FloatArray], sizes: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    """Fit sizes ``(n,)`` by a gamma regression with a log link. Also predict each from the rest."""
    groups = np.repeat(np.arange(len(bins)), [own.shape[1] for own in bins])
    used, seen = np.bincount(groups)[groups] <= _MOST_BINS, ~np.isnan(sizes)
    slopes, held_out, mean = np.zeros(len(groups)), np.zeros(len(sizes)), np.nanmean(sizes) or 1.0
    if not used.any():
        return float(np.log(mean)), slopes, held_out + mean
    features, groups = np.hstack(bins)[seen][:, used], np.unique_inverse(groups[used])[1]
    centred, fitted = features - features.mean(axis=0), np.zeros((len(features), 1))
    for _ in range(_SCORING_STEPS):
        working = fitted + (sizes[seen, None] / mean / np.exp(fitted)).clip(max=_WILD) - 1
        ridge = Ridge.tuned(centred, groups, working - working.mean())
        fitted = working.mean() + centred @ (found := ridge.coefficients(working))
    slopes[used] = found[:, 0]
    held_out[seen] = (working - (working - fitted) / (1 - ridge.leverage))[:, 0]
    intercept = np.log(mean) + working.mean() - features.mean(axis=0) @ slopes[used]
    return float(intercept), slopes, mean * np.exp(held_out.clip(fitted.min() - 1))


def _own_curves(ranks: Sequence[IntArray], errors: FloatArray) -> list[FloatArray]:
    """Fit the size of errors ``(n, m)`` to the ranks of their own predictors, in all cells."""
    if not ranks:
        return []
    every = math.ceil(errors.size / budgets.SUBSAMPLE_VALUES)
    taken = np.add.outer(*map(np.arange, errors.shape)) % every == 0
    binnings = [Bins((np.unique(np.linspace(0, own.max(), _KNOTS).round()),)) for own in ranks]
    tables = [own.at(np.arange(float(RANKS))[:, None]) for own in binnings]
    bins = [table[own[taken]] for table, own in zip(tables, ranks, strict=True)]
    slopes = _size_model(bins, np.abs(errors[taken]))[1]
    parts = spans([table.shape[1] for table in tables])
    return [np.exp(table @ slopes[part]) for table, part in zip(tables, parts, strict=True)]


def _best_term(bins: Sequence[FloatArray], errors: FloatArray, folds: IntArray) -> int | None:
    """Pick the term along which errors ``(n, m)`` vary most; None if a constant will do."""
    errors = errors[:, (np.abs(errors) > 0).any(axis=0)]
    # The Laplace likelihood, which one wild error does not sway.
    candidates = (_spreads(shares, errors, folds) for shares in [None, *bins])
    losses = [
        np.nansum(2**0.5 * np.abs(errors) / own + np.log(own), where=errors == errors)
        for own in candidates
    ]
    best = int(np.argmin(losses[1:]))
    return best if losses[0] - losses[1 + best] > _WORTHWHILE * errors.shape[1] else None


def _spreads(shares: FloatArray | None, errors: FloatArray, folds: IntArray) -> FloatArray:
    """Predict the spread of errors ``(n, m)`` from the other folds in their bins, if any."""
    seen, squares = ~np.isnan(errors), np.nan_to_num(errors) ** 2
    overall = squares.sum(axis=0) / seen.sum(axis=0).clip(1)
    variances = np.tile(overall, (len(errors), 1))
    if shares is not None:
        sums = shares.T @ squares + _PRIOR_COUNT * overall
        counts = shares.T @ seen + _PRIOR_COUNT
        for held in folds == np.unique(folds)[:, None]:
            own = shares[held]
            left = (sums - own.T @ squares[held]) / (counts - own.T @ seen[held])
            variances[held] = own @ left
    return np.sqrt(variances)


def _squares(shares: FloatArray, errors: FloatArray) -> FloatArray:
    """Return the sums of squares and the counts ``(2, bins, t)`` of errors with gaps."""
    return np.stack(
        [shares.T @ np.nan_to_num(errors.astype(float)) ** 2, shares.T @ (errors == errors)]
    )


def _over(errors: FloatArray, spreads: FloatArray) -> FloatArray:
    """Divide, so that a cell without noise has errors of 0."""
    return errors / np.where(spreads > 0, spreads, np.inf)


def _sizes(errors: FloatArray) -> FloatArray:
    """Return each row's mean absolute value; NaN if it has none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(np.abs(errors), axis=1, dtype=float) / (errors == errors).sum(axis=1)


def _size_ratio(errors: FloatArray, others: FloatArray, axis: int | None = None) -> FloatArray:
    """Return the ratio of two root mean squares, over the values that both have."""
    both = ~np.isnan(errors + others)
    above, below = (np.sum(each**2, axis, float, where=both) + TINY for each in (errors, others))
    return np.asarray(np.sqrt(above / below))


def _fingerprints(history: History) -> FloatArray:
    return np.nansum(history.sample, axis=1).astype(np.float32)
