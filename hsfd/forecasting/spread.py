"""How large an error is to be expected, and the shapes that held-out errors take beside that.

An error's spread is a product. Each cell has its own variance along the one term that suits the
cells best, and its own share of that left at a lead. A value's size follows its predictors by cell,
and a row's follows all shared terms and, after a history, the recent errors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, as_run
from hsfd.forecasting.autoregression import EVIDENCE, HilbertAR, History
from hsfd.forecasting.modes import zero_gaps
from hsfd.forecasting.ridge import Ridge
from hsfd.forecasting.training_errors import RANKS, TrainingErrors
from hsfd.sbf.estimating_equation import spans
from hsfd.streaming.draws import strips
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

_SCORING_STEPS, _MOST_BINS, _KNOTS, _JUDGED_CELLS = 3, 256, 10, 64


class Binned(NamedTuple):
    """The shares of m rows in the bins of some terms.

    Attributes
    ----------
    features
        ``(m, bins)`` for all terms that a row's size follows.
    shares
        ``(m, bins)``, perhaps sparse, for the term that a cell's variance follows; or ones.
    """

    features: FloatArray
    shares: Any

    @classmethod
    def of(cls, each: Sequence[Any], term: int | None) -> Self:
        """Take the result of `in_bins`."""
        ones = np.ones((each[0].shape[0], 1))
        features = np.hstack([ones[:, :0], *(own for own in each if isinstance(own, np.ndarray))])
        return cls(features, ones if term is None else each[term])

    def take(self, rows: IntArray | slice) -> Self:
        """Take some rows."""
        return type(self)(self.features[rows], self.shares[rows])

    def roots(self, variances: FloatArray) -> FloatArray:
        """Return the roots ``(m or 1, t)`` of the rows' `variances` ``(bins, t)``."""
        return np.asarray(np.sqrt(self.shares @ variances if len(variances) > 1 else variances))


def in_bins(binnings: Sequence[Bins], values: Sequence[FloatArray]) -> list[Any]:
    """Return the shares in each term's bins; sparse if those are too many for a regression."""
    each = map(Bins.sparse_at, binnings, values)
    return [own if own.shape[1] > _MOST_BINS else own.toarray() for own in each]


class Calibration(NamedTuple):
    """The errors at one lead, or without a history.

    Attributes
    ----------
    factors
        ``(cells,)``: the spread that is left.
    intercept, slopes
        Of the logarithm of a row's size, on its features.
    shapes
        ``(u, cells)``: held-out errors over their spread, NaN in gaps.
    """

    factors: FloatArray
    intercept: float
    slopes: FloatArray
    shapes: FloatArray

    def sizes(self, rows: Binned) -> FloatArray:
        """Return the size of each row."""
        return np.asarray(np.exp(self.intercept + rows.features @ self.slopes))


@dataclass(frozen=True, eq=False)
class Spread:
    """The spread of held-out errors, in the u rows that are kept whole.

    Attributes
    ----------
    rows, widths
        Those rows, and how many of their features each term has.
    term, variances
        The term that a cell's variance follows, if any, and that variance ``(bins, cells)``.
    ranks, curves
        For each term by cell, ``(u, cells)``, and the factor on the spread at each rank.
    errors
        ``(u, cells)``, out of fold. In a large domain they are in-sample, and too small by the
        factor `optimism`.
    """

    ar: HilbertAR
    rows: Binned
    widths: Sequence[int]
    term: int | None
    variances: FloatArray
    errors: FloatArray
    ranks: Sequence[IntArray] = ()
    curves: Sequence[FloatArray] = ()
    optimism: float = 1.0
    _calibrations: dict[int, Calibration] = field(default_factory=dict)
    _completed: dict[int, FloatArray] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingErrors, ar: HilbertAR) -> Self:
        """Find each cell's variance, and the curves."""
        held_out, cells, errors = training.held_out, training.cells, training.errors
        if np.isnan(held_out).all():
            raise ValueError(
                "No fold can be predicted from the others, so bands and draws cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        each, kept = in_bins(training.binnings, training.values), as_run(training.rows)
        judged = held_out[:, :: math.ceil(len(cells) / _JUDGED_CELLS)]
        term, held_out = _best_term(each, judged, training.folds), held_out[kept]
        rows, unknown = Binned.of(each, term).take(kept), np.isnan(ar.modes.scales)
        if is_whole := np.delete(unknown, cells).all():
            # A sample that no other fold can predict keeps its in-sample error.
            errors, columns = errors.astype(np.float64), as_run(cells)
            errors[:, columns] = np.where(np.isnan(held_out), errors[:, columns], held_out)
        if training.counts and not is_whole:
            counts = training.counts[term or 0]
            squares = training.variances[term or 0] * counts
        else:
            sums = [_squares(rows.shares, errors[:, cut]) for cut in strips(errors)]
            squares, counts = np.concatenate(sums, axis=-1)
        variances = squares.sum(axis=0, keepdims=True) / counts.sum(axis=0).clip(TINY)
        if term is not None:
            variances = (squares + _PRIOR_COUNT * variances) / (counts + _PRIOR_COUNT)
        variances[:, unknown | np.isnan(sum(own[0] for own in training.counts))] = np.nan

        widths = [own.shape[1] for own in each if isinstance(own, np.ndarray)]
        plain, picked = cls(ar, rows, widths, term, variances, errors), ar.modes.picked
        unit, ranks = plain._unit(cells), training.ranks
        optimism = _size_ratio((held_out * unit).ravel(), (errors[:, as_run(cells)] * unit).ravel())
        curves = _curves([own[:, picked] for own in ranks], errors[:, picked] * plain._unit(picked))
        return replace(plain, ranks=ranks, curves=curves, optimism=float(optimism))

    def at(self, lead: int) -> Calibration:
        """Return the calibration at a lead that `ar` spans, or with 0 that without a history."""
        if lead not in self._calibrations:
            self._calibrations[lead] = self._calibrate(lead)
        return self._calibrations[lead]

    def complete(self, lead: int) -> FloatArray:
        """Return the shapes at a lead, with their gaps filled."""
        if lead not in self._completed:
            self._completed[lead] = self.ar.modes.completed(self.at(lead).shapes)
        return self._completed[lead]

    def recent(self, history: History, rows: Binned, factors: FloatArray) -> FloatArray:
        """``(n,)``: by what share the errors of a history have lately exceeded their spread.

        The `factors`, ``(n, m or 1)``, are those of the curves and the distance from the data.
        """
        if not self.ar.operator(1):
            return np.zeros(len(factors))
        roots = rows.roots(self.variances[:, self.ar.modes.picked])
        sizes = self._sizes_in(history, rows, _inverse(roots), _inverse(factors))
        # Training samples recur in most histories, with errors that are too small.
        (known, usual), prints = self._in_sample, _fingerprints(history)
        sizes[known[np.searchsorted(known[:-1], prints)] == prints] /= usual
        excess = zero_gaps(sizes.clip(max=_WILD) - 1)
        return history.time.mean(excess[:, None], EVIDENCE)[:, 0]

    def _sizes_in(self, history: History, rows: Binned, *units: FloatArray) -> FloatArray:
        """Return the size of each row's error one step ahead, in `units` and over that expected."""
        picked, calibration, plan = self.ar.modes.picked, self.at(1), self.ar.within(history, 1)
        errors, later = plan.left(history.sample, picked), as_run(plan.rows)
        for unit in (*units, _inverse(calibration.factors[picked])):
            errors *= np.broadcast_to(unit, history.sample.shape)[later]
        sizes = np.full(len(history.time), np.nan)
        sizes[later] = _sizes(errors)
        return sizes / calibration.sizes(rows)

    @cached_property
    def _in_sample(self) -> tuple[FloatArray, float]:
        """What the training rows are known by, and their errors' size over held-out ones."""
        sizes = self._sizes_in(self.ar.training, self.rows, self._unit(self.ar.modes.picked))
        usual = float(np.nanmean(sizes.clip(max=_WILD))) or 1.0
        return np.sort(_fingerprints(self.ar.training)), usual

    @cached_property
    def _history(self) -> History:
        return self.ar.whole(self.errors)

    def _unit(self, cells: IntArray) -> FloatArray:
        """Return 1 over the spread of the training errors in some cells, ``(u, t)``."""
        spreads = self.rows.roots(self.variances[:, cells])
        for curve, ranks in zip(self.curves, self.ranks, strict=True):
            spreads = spreads * curve[ranks[:, as_run(cells)]]
        return np.broadcast_to(_inverse(spreads), (len(self.errors), len(cells)))

    def _calibrate(self, lead: int) -> Calibration:
        plan = self.ar.within(self._history, lead) if lead else None
        later, factors = as_run(plan.rows) if plan else slice(None), np.ones(self.errors.shape[1])
        # A row that lacks a past keeps its shape without one, so that the rows of all leads agree.
        shapes = self.at(0).shapes.copy() if plan else np.empty(self.errors.shape, np.float32)
        for cut in strips(self.errors):
            cells, errors = np.arange(cut.start, cut.stop), self.errors[:, cut]
            own = errors[later] * (unit := self._unit(cells)[later])
            if plan:
                left = plan.left(errors, cells) * unit
                ratios = _size_ratio(left, own)
                factors[cut] = ratios / (1 - plan.parts[0].operator.leverage)
                own = left * _inverse(ratios)
            shapes[later, cut] = own
        rows, sizes = self.rows.take(later), _sizes(shapes[later][:, self.ar.modes.picked])
        model = _size_model(rows.features, self.widths, sizes * self.optimism)
        calibration = Calibration(factors, *model, shapes)
        shapes[later] *= (self.optimism / calibration.sizes(rows)[:, None]).astype(np.float32)
        return calibration


def recent_factor(excess: FloatArray, lead: int) -> FloatArray:
    """Return what the result of `Spread.recent` multiplies the spread by, `lead` steps later."""
    return np.asarray(1 + _RECENT_SHARE * 0.5 ** ((lead - 1) / _STALE) * excess)


def _size_model(
    features: FloatArray, widths: Sequence[int], sizes: FloatArray
) -> tuple[float, FloatArray]:
    """Fit sizes ``(n,)`` by a gamma regression with a log link, and a penalty for each term."""
    seen, mean = ~np.isnan(sizes), np.nanmean(sizes) or 1.0
    if not widths:
        return float(np.log(mean)), np.zeros(0)
    centre, terms = features[seen].mean(axis=0), np.arange(len(widths)).repeat(widths)
    features, fitted = features[seen] - centre, np.zeros((seen.sum(), 1))
    for _ in range(_SCORING_STEPS):
        working = fitted + (sizes[seen, None] / mean / np.exp(fitted)).clip(max=_WILD) - 1
        slopes = Ridge.tuned(features, terms, working - working.mean()).coefficients
        fitted = working.mean() + features @ slopes
    return float(np.log(mean) + working.mean() - centre @ slopes[:, 0]), slopes[:, 0]


def _curves(ranks: Sequence[IntArray], errors: FloatArray) -> list[FloatArray]:
    """Fit the size of errors ``(n, m)`` to the ranks of their own predictors, in all cells."""
    if not ranks:
        return []
    every = math.ceil(errors.size / budgets.SUBSAMPLE_VALUES)
    taken = np.add.outer(*map(np.arange, errors.shape)) % every == 0
    binnings = [Bins((np.unique(np.linspace(0, own.max(), _KNOTS).round()),)) for own in ranks]
    tables = [own.at(np.arange(float(RANKS))[:, None]) for own in binnings]
    features = np.hstack([table[own[taken]] for table, own in zip(tables, ranks, strict=True)])
    widths = [table.shape[1] for table in tables]
    slopes = _size_model(features, widths, np.abs(errors[taken]))[1]
    return [np.exp(table @ slopes[part]) for table, part in zip(tables, spans(widths), strict=True)]


def _best_term(bins: Sequence[Any], errors: FloatArray, folds: IntArray) -> int | None:
    """Pick the term along which errors ``(n, m)`` vary most; None if a constant will do.

    A term that moves the variance from cell to cell comes first, since a row's size can follow
    the others too.
    """
    errors = errors[:, (np.abs(errors) > 0).any(axis=0)]
    errors = errors / np.sqrt(np.nanmean(errors**2, axis=0))
    if errors.size:
        for values in (errors * _inverse(_sizes(errors))[:, None], errors):
            if (gains := _gains(bins, values, folds)).max() > _WORTHWHILE * errors.shape[1]:
                return int(gains.argmax())
    return None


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
        sums = [_squares(shares[run], errors[run]) for run in runs]
        for run, (squares, counts) in zip(runs, sum(sums) - np.array(sums), strict=True):
            variances = (squares.clip(0) + _PRIOR_COUNT * overall) / (counts + _PRIOR_COUNT)
            gains[term] -= loss(shares[run] @ variances, run)
    return gains


def _squares(shares: Any, errors: FloatArray) -> FloatArray:
    """Return the sums of squares and the counts ``(2, bins, t)`` of errors with gaps."""
    squares = np.square(zero_gaps(errors), dtype=np.float64)
    return np.stack([shares.T @ squares, shares.T @ (errors == errors)])


def _inverse(spreads: FloatArray) -> FloatArray:
    """Invert, so that a cell without noise has errors of 0."""
    return np.asarray(1 / np.where(spreads > 0, spreads, np.inf))


def _sizes(errors: FloatArray) -> FloatArray:
    """Return each row's mean absolute value; NaN if it has none."""
    sizes, ones = np.abs(errors, dtype=np.float64), np.ones(errors.shape[1])
    if not (gaps := np.isnan(sizes)).any():
        return np.asarray(sizes @ ones / len(ones))
    sizes[gaps], counts = 0, ~gaps @ ones
    return np.asarray(sizes @ ones / np.where(counts, counts, np.nan))


def _size_ratio(errors: FloatArray, others: FloatArray) -> FloatArray:
    """Return the ratio of two root mean squares down the rows, over the values that both have."""
    if (gaps := np.isnan(errors) | np.isnan(others)).any():
        errors, others = np.where(gaps, 0, errors), np.where(gaps, 0, others)
    above, below = (np.einsum("t...,t...->...", each, each) + TINY for each in (errors, others))
    return np.asarray(np.sqrt(above / below))


def _fingerprints(history: History) -> FloatArray:
    """Sum each row in a way that errors kept in float32 share."""
    return zero_gaps(history.sample.astype(np.float32)).sum(axis=1)
