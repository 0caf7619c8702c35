"""How large an error is to be expected, and the shapes that held-out errors take beside that.

An error's spread is a product. Each cell has its own variance along the one term that suits the
cells best, and its own share of that left at a lead. Each row has a size that follows all terms,
and after a history that of the recent errors too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.inference.errors import TINY
from hsfd.inference.heldout import TrainingErrors
from hsfd.inference.memory import EVIDENCE, History, Memory, strips
from hsfd.inference.ridge import Ridge
from hsfd.inference.timeline import Timeline

# In log-likelihood per cell: what a variance that follows a term must gain over a constant one.
_WORTHWHILE = 2.0
# In samples: how much a cell's overall variance counts in each bin.
_PRIOR_COUNT = 8.0
# The recent errors' share in a row's size, which leaves a band after errors of zero; and the
# steps after which that share has halved.
_RECENT_SHARE, _STALE = 0.9, 30
# A row counts as at most this many times its expected size, so that a wild one sways little.
_WILD = 8.0
_SCORING_STEPS, _MOST_BINS = 3, 256


class Calibration(NamedTuple):
    """The errors at one lead, or without a history.

    Attributes
    ----------
    factors
        ``(cells,)``: the spread that is left.
    intercept, slopes
        Of the logarithm of a row's size, on the terms' bins.
    shapes
        ``(u, cells)``: held-out errors over their spread, NaN in gaps.
    observed
        ``(u,)``: each row's size over that expected from its predictors.
    """

    factors: FloatArray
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
        For each term, ``(u, bins)``.
    term, variances
        The term that a cell's variance follows, if any, and that variance ``(bins, cells)``.
    errors, spreads
        ``(u, cells)``: errors and the root of their variance, both out of fold. In a large domain
        they are in-sample, and too small by the factor `optimism`.
    """

    memory: Memory
    bins: Sequence[FloatArray]
    term: int | None
    variances: FloatArray
    errors: FloatArray
    spreads: FloatArray
    optimism: float
    _calibrations: dict[int, Calibration] = field(default_factory=dict)
    _completed: dict[int, FloatArray] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingErrors, memory: Memory) -> Self:
        """Find each cell's variance."""
        held_out, rows, cells = training.held_out, training.rows, training.cells
        if np.isnan(held_out).all():
            raise ValueError(
                "No fold can be predicted from the others, so bands and draws cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        bins = [own.at(x) for own, x in zip(training.binnings, training.values, strict=True)]
        term, spreads = _best_term(bins, held_out, training.folds)
        bins, held_out, spreads = [own[rows] for own in bins], held_out[rows], spreads[rows]
        shares, errors = np.ones((len(rows), 1)) if term is None else bins[term], training.errors
        if whole := len(cells) == errors.shape[1]:
            # A sample that no other fold can predict keeps its in-sample error.
            errors = np.where(np.isnan(held_out), errors, held_out)
        if training.counts and not whole:
            counts = training.counts[term or 0]
            squares = training.variances[term or 0] * counts
        else:
            sums = [_squares(shares, errors[:, strip]) for strip in strips(errors)]
            squares, counts = np.concatenate(sums, axis=-1)
        variances = squares.sum(axis=0, keepdims=True) / counts.sum(axis=0).clip(TINY)
        if term is not None:
            variances = (squares + _PRIOR_COUNT * variances) / (counts + _PRIOR_COUNT)
        variances = np.where(np.isnan(memory.scales), np.nan, variances)
        if whole:
            return cls(memory, bins, term, variances, errors, spreads, 1.0)
        own = np.sqrt(variances if term is None else shares @ variances).astype(errors.dtype)
        own = np.broadcast_to(own, errors.shape)
        optimism = _size_ratio(_over(held_out, spreads), _over(errors[:, cells], own[:, cells]))
        return cls(memory, bins, term, variances, errors, own, float(optimism))

    def shares(self, bins: Sequence[FloatArray]) -> FloatArray:
        """Return the rows' shares ``(m, bins)`` in `variances`."""
        return np.ones((len(bins[0]), 1)) if self.term is None else bins[self.term]

    def at(self, lead: int) -> Calibration:
        """Return the calibration at a lead that the memory spans, or with 0 that without one."""
        if lead not in self._calibrations:
            self._calibrations[lead] = self._calibrate(lead)
        return self._calibrations[lead]

    def complete(self, lead: int) -> FloatArray:
        """Return the shapes at a lead, with their gaps filled."""
        if lead not in self._completed:
            self._completed[lead] = self.memory.completed(self.at(lead).shapes)
        return self._completed[lead]

    def recent(
        self, history: History, bins: Sequence[FloatArray], inflation: FloatArray
    ) -> FloatArray:
        """``(n,)``: by what share the errors of a history have lately exceeded their spread."""
        if not self.memory.operator(1):
            return np.zeros(len(inflation))
        sizes = self._sizes_in(history, bins) / np.sqrt(inflation)
        # Training samples recur in most histories, with errors that are too small.
        known, usual = self._in_sample
        sizes[np.isin(_fingerprints(history), known)] /= usual
        return _excess(history.timeline, sizes)

    def _sizes_in(self, history: History, bins: Sequence[FloatArray]) -> FloatArray:
        """Return the size of each row's error one step ahead, over that expected."""
        picked, calibration = self.memory.picked, self.at(1)
        rows, errors = history.left(1, history.sample * self.memory.scales[picked], picked)
        spreads = np.sqrt(self.shares(bins)[rows] @ self.variances[:, picked])
        sizes = np.full(len(history.timeline), np.nan)
        sizes[rows] = _sizes(_over(errors, spreads * calibration.factors[picked]))
        return sizes / calibration.sizes(bins)

    @cached_property
    def _in_sample(self) -> tuple[FloatArray, float]:
        """What the training rows are known by, and their errors' size over held-out ones."""
        usual = np.nanmean(self._sizes_in(self.memory.training, self.bins).clip(max=_WILD))
        return _fingerprints(self.memory.training), float(usual) or 1.0

    @cached_property
    def _history(self) -> History:
        return self.memory.history(self.errors[:, self.memory.picked], self.memory.timeline)

    def _calibrate(self, lead: int) -> Calibration:
        picked, timeline = self.memory.picked, self.memory.timeline
        errors, factors, rows = self.errors, np.ones(self.errors.shape[1]), np.arange(len(timeline))
        if operator := self.memory.operator(lead) if lead else None:
            rows, errors = self._history.left(lead, errors, np.arange(len(factors)))
            errors /= 1 - operator.ridge.leverage
        shapes = np.empty(errors.shape, np.float32)
        for cells in strips(errors):
            spreads = self.spreads[rows, cells]
            own = _over(errors[:, cells], spreads)
            if operator:
                factors[cells] = _size_ratio(own, _over(self.errors[rows, cells], spreads), axis=0)
            shapes[:, cells] = _over(own * self.optimism, factors[cells])
        bins = [own[rows] for own in self.bins]
        intercept, slopes, expected = _size_model(bins, _sizes(shapes[:, picked]))
        shapes /= expected[:, None]
        sizes = np.full(len(timeline), np.nan)
        sizes[rows] = _sizes(shapes[:, picked])
        if not operator:
            return Calibration(factors, intercept, slopes, shapes, sizes)
        if self.memory.operator(1):
            excess = _excess(timeline, sizes if lead == 1 else self.at(1).observed)
            shapes /= recent_factor(excess[timeline.latest(timeline[rows], lead)[0]], lead)[:, None]
        # A row that lacks a past keeps its shape without one, so that the rows of all leads agree.
        whole = self.at(0).shapes.copy()
        whole[rows] = shapes
        return Calibration(factors, intercept, slopes, whole, sizes)


def recent_factor(excess: FloatArray, lead: int) -> FloatArray:
    """Return what the result of `Spread.recent` multiplies the spread by, `lead` steps later."""
    return np.asarray(1 + _RECENT_SHARE * 0.5 ** ((lead - 1) / _STALE) * excess)


def _excess(timeline: Timeline, sizes: FloatArray) -> FloatArray:
    return timeline.mean(np.nan_to_num(sizes.clip(max=_WILD) - 1)[:, None], EVIDENCE)[:, 0]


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


def _best_term(
    bins: Sequence[FloatArray], errors: FloatArray, folds: IntArray
) -> tuple[int | None, FloatArray]:
    """Pick the term along which errors ``(n, m)`` vary most, and give their spread out of fold."""
    seen, squares = ~np.isnan(errors), np.nan_to_num(errors) ** 2
    overall = squares.sum(axis=0) / seen.sum(axis=0).clip(1)
    squares, seen = _over(squares, overall), seen & (overall > 0)
    best, gain, shapes = None, _WORTHWHILE * np.count_nonzero(overall), np.ones(errors.shape)
    for term, shares in enumerate(bins):
        sums, counts = shares.T @ squares + _PRIOR_COUNT, shares.T @ seen + _PRIOR_COUNT
        shape = np.empty_like(squares)
        for held in folds == np.unique(folds)[:, None]:
            own = shares[held]
            shape[held] = own @ ((sums - own.T @ squares[held]) / (counts - own.T @ seen[held]))
        # The Laplace likelihood, which one wild error does not sway.
        gained = np.vdot(np.sqrt(2 * squares), 1 - shape**-0.5) - np.vdot(seen, np.log(shape)) / 2
        if gained > gain:
            best, gain, shapes = term, gained, shape
    return best, np.sqrt(shapes * overall)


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
