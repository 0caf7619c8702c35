"""How large an error is to be expected, and the shapes that held-out errors take beside that.

An error's spread is a product. Each cell has its own variance along the one term that suits the
cells best, and its own share of that left at a lead. A value's size follows its predictors by cell,
and a row's follows all shared terms and, after a history, the recent errors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd.arrays import TINY, FloatArray, IntArray, as_run
from hsfd.forecasting import variances
from hsfd.forecasting.autoregression import EVIDENCE, NO_HISTORY, ONE_STEP, HilbertAR, Plan
from hsfd.forecasting.features import History
from hsfd.forecasting.modes import Modes, zero_gaps
from hsfd.forecasting.training_errors import TrainingErrors
from hsfd.forecasting.variances import WILD, Binned, inverse, row_means
from hsfd.streaming.draws import strips

# The recent errors' share in a row's size, which leaves a band after errors of zero; and the
# steps after which that share has halved.
_RECENT_SHARE, _STALE = 0.9, 30


@dataclass(frozen=True, eq=False)
class Calibration:
    """The errors at some leads, or without a history.

    Attributes
    ----------
    factors
        ``(cells,)``: the share of the spread that is left.
    typical, slopes
        What gives a row's size, the mean absolute value to expect over the cells' spreads.
    shapes
        ``(u, cells)``: held-out errors over their whole spread, NaN in gaps.
    """

    modes: Modes
    factors: FloatArray
    typical: float
    slopes: FloatArray
    shapes: FloatArray

    def sizes(self, rows: Binned) -> FloatArray:
        """Return the size of each row."""
        return np.asarray(self.typical * np.exp(rows.features @ self.slopes))

    @cached_property
    def completed(self) -> FloatArray:
        """The `shapes`, with their gaps filled."""
        return self.modes.completed(self.shapes)


@dataclass(frozen=True, eq=False)
class Spread:
    """The spread of held-out errors, in the u `rows` that are kept whole.

    Attributes
    ----------
    term, variances
        The term that a cell's variance follows, if any, and that variance ``(bins, cells)``.
    errors
        ``(u, cells)``, out of fold. In a large domain they are in-sample, and too small by the
        factor `optimism`.
    curves
        For each term by cell, the factor on the spread at each rank of its predictor.
    """

    training: TrainingErrors
    ar: HilbertAR
    rows: Binned
    term: int | None
    variances: FloatArray
    errors: FloatArray
    optimism: float = 1.0
    curves: Sequence[FloatArray] = ()
    _calibrations: dict[range, Calibration] = field(default_factory=dict)

    @classmethod
    def of(cls, training: TrainingErrors, ar: HilbertAR) -> Self:
        """Find each cell's variance, and the curves."""
        if np.isnan(training.held_out).all():
            raise ValueError(
                "No fold can be predicted from the others, so bands and draws cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        bins, kept = variances.in_bins(training.binnings, training.values), as_run(training.rows)
        term = variances.best_term(bins, training.held_out, training.folds)
        rows, held_out = Binned.of(bins, term).take(kept), training.held_out[kept]
        errors, refitted = training.errors, as_run(training.cells)
        unknown = np.isnan(ar.modes.scales)
        if is_whole := np.delete(unknown, training.cells).all():
            # A sample that no other fold can predict keeps its in-sample error.
            errors = errors.astype(np.float64)
            errors[:, refitted] = np.where(np.isnan(held_out), errors[:, refitted], held_out)
        if is_whole or not training.counts:
            sums = variances.sums_of_squares(rows.shares, errors)
        else:  # those of all samples, and not only of the kept ones
            counts = training.counts[term or 0]
            sums = np.stack([training.variances[term or 0] * counts, counts])
        by_bin = variances.cell_variances(sums.sum(1, keepdims=True) if term is None else sums)
        by_bin[:, unknown | np.isnan(sum(own[0] for own in training.counts))] = np.nan

        spread, picked = cls(training, ar, rows, term, by_bin, errors), ar.modes.picked
        if not is_whole:
            unit = spread._unit(training.cells)
            optimism = _size_ratio((held_out * unit).ravel(), (errors[:, refitted] * unit).ravel())
            spread = replace(spread, optimism=float(optimism))
        if ranks := [own[:, picked] for own in training.ranks]:
            curves = variances.size_curves(ranks, errors[:, picked] * spread._unit(picked))
            spread = replace(spread, curves=curves)
        return spread

    def at(self, leads: range) -> Calibration:
        """Return the calibration at leads that `ar` spans, or at `NO_HISTORY`."""
        if leads not in self._calibrations:
            self._calibrations[leads] = self._calibrate(leads)
        return self._calibrations[leads]

    def recent(self, plan: Plan, rows: Binned, factors: FloatArray) -> FloatArray:
        """Return what recent errors multiply the spread by, in each forecast of a plan.

        The `rows` are those of its history, and the `factors` ``(n, m or 1)`` their curves'.
        """
        if not self.ar.operator(ONE_STEP):
            return np.ones(len(plan.rows))
        history = plan.history
        roots = rows.roots(self.variances[:, self.ar.modes.picked])
        sizes = self._sizes_in(history, rows, inverse(roots), inverse(factors))
        # Training samples recur in most histories, with errors that are too small.
        (known, usual), prints = self._in_sample, _fingerprints(history)
        sizes[known[np.searchsorted(known[:-1], prints)] == prints] /= usual
        excess = history.time.mean(zero_gaps(sizes.clip(max=WILD) - 1)[:, None], EVIDENCE)[:, 0]
        faded = [
            excess[part.origins.latest] * 0.5 ** ((part.operator.leads[0] - 1) / _STALE)
            for part in plan.parts
        ]
        return 1 + _RECENT_SHARE * np.concatenate(faded)

    def _sizes_in(self, history: History, rows: Binned, *units: FloatArray) -> FloatArray:
        """Return the size of each row's error one step ahead, in `units` and over that expected."""
        picked, calibration, plan = self.ar.modes.picked, self.at(ONE_STEP), self.ar.within(history)
        errors, later = plan.left(history.sample, picked), as_run(plan.rows)
        for unit in (*units, inverse(calibration.factors[picked])):
            errors *= np.broadcast_to(unit, history.sample.shape)[later]
        sizes = np.full(len(history.time), np.nan)
        sizes[later] = row_means(np.abs(errors, out=errors))
        return sizes / calibration.sizes(rows)

    @cached_property
    def _in_sample(self) -> tuple[FloatArray, float]:
        """What the training rows are known by, and their errors' size over held-out ones."""
        history = self.ar.whole(self.training.errors)
        sizes = self._sizes_in(history, self.rows, self._unit(self.ar.modes.picked))
        return np.sort(_fingerprints(history)), float(np.nanmean(sizes.clip(max=WILD))) or 1.0

    @cached_property
    def _history(self) -> History:
        return self.ar.whole(self.errors)

    def _unit(self, cells: IntArray) -> FloatArray:
        """Return 1 over the spread of the training errors in some cells, ``(u, t)``."""
        spreads = self.rows.roots(self.variances[:, cells])
        for curve, ranks in zip(self.curves, self.training.ranks, strict=False):
            spreads = spreads * curve[ranks[:, as_run(cells)]]
        return np.broadcast_to(inverse(spreads), (len(self.errors), len(cells)))

    def _calibrate(self, leads: range) -> Calibration:
        plan = self.ar.within(self._history, leads) if leads else None
        later, factors = as_run(plan.rows) if plan else slice(None), np.ones(self.errors.shape[1])
        # A row that lacks a past keeps its shape without one, so that the rows of all leads agree.
        shapes = self.at(NO_HISTORY).shapes.copy() if plan else np.empty(self.errors.shape, "f4")
        for cut in strips(self.errors):
            cells, errors = np.arange(cut.start, cut.stop), self.errors[:, cut]
            unit = self._unit(cells)[later]
            own = errors[later] * unit
            if plan:
                left = plan.left(errors, cells) * unit
                ratios = _size_ratio(left, own)
                factors[cut] = ratios / (1 - plan.parts[0].operator.leverage)
                own = left * inverse(ratios)
            shapes[later, cut] = own
        rows, sample = self.rows.take(later), shapes[later][:, self.ar.modes.picked]
        slopes = variances.size_slopes(rows.features, rows.widths, row_means(sample**2))
        relative = np.exp(rows.features @ slopes)
        sizes = row_means(np.abs(sample)) / relative
        typical = float(np.nanmean(sizes.clip(max=WILD * np.nanmean(sizes)))) or 1.0
        shapes[later] /= (typical * relative)[:, None].astype(np.float32)
        return Calibration(self.ar.modes, factors, typical * self.optimism, slopes, shapes)


def _size_ratio(errors: FloatArray, others: FloatArray) -> FloatArray:
    """Return the ratio of two root mean squares down the rows, over the values that both have."""
    if (gaps := np.isnan(errors) | np.isnan(others)).any():
        errors, others = np.where(gaps, 0, errors), np.where(gaps, 0, others)
    above, below = (np.einsum("t...,t...->...", each, each) + TINY for each in (errors, others))
    return np.asarray(np.sqrt(above / below))


def _fingerprints(history: History) -> FloatArray:
    """Sum each row in a way that errors kept in float32 share."""
    return zero_gaps(history.sample.astype(np.float32)).sum(axis=1)
