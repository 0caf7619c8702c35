"""The cells that stand in for all, where each has its own system and no Gram factor exists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import GOLDEN, BoolArray, FloatArray, IntArray
from hsfd.problem import CellEstimator, CellModel, Problem, Records, undetermined
from hsfd.selection.by_cell import CellSearch
from hsfd.selection.folds import make_folds
from hsfd.selection.gram_factor import centre
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary
from hsfd.terms.term import Tuning

# A large domain has a stand-in for so many cells, and any has from the least to the most.
_CELLS_A_STAND_IN, _STAND_INS = 200, (5, 64)

# Roughly what a stand-in's solve costs, and how many columns it holds for each sample.
_SAMPLES_A_SOLVE, _DRAFT_COLUMNS = 200, 64

# With shared terms alone they are a Gram factor, which can afford more.
_FACTOR_COLUMNS = 128

# For tuning, outliers are pulled in to this multiple of Huber's threshold. Any nearer, and a sharp
# feature that the provisional fit missed would be lost with them.
_LENIENCE = 2


@dataclass(frozen=True, eq=False)
class StandIns:
    """The whole records of some elements, and the share of the domain that each stands for."""

    problem: Problem
    summary: Summary
    records: Records
    shares: FloatArray

    @classmethod
    def read(cls, problem: Problem, summary: Summary, progress: bool | None = False) -> Self:
        """Read some well-observed elements in which the predictors vary."""
        cells = problem.cells
        measure, observed = problem.domain.measure, summary.observed_by_element
        eligible = (observed >= observed.max() / 2) & (measure > 0)
        varies = [np.diff(field.ranges, axis=0)[0] > 0 for field in problem.fields.values()]
        eligible = eligible & np.any(varies, axis=0) if varies else eligible
        if problem.cell_weights is not None:
            eligible &= problem.cell_weights.ranges[1] > 0
        eligible = eligible if eligible.any() else observed > 0
        count = _stand_in_count(cells, int(eligible.sum()))
        elements, shares = _spread(eligible, measure + np.finfo(float).tiny, count)
        records = problem.records(elements)
        counts = np.count_nonzero(records.weights, axis=1)
        if counts.max() <= cells.parameters:
            raise undetermined(
                f"they have about {counts.max()}, and the terms need {cells.parameters + 1}"
            )
        kept = counts > max(cells.parameters, counts.max() / 4)
        return cls(problem, summary, records[kept], shares[kept] / shares[kept].sum())

    @property
    def measure(self) -> FloatArray:
        """The measure that each stands for."""
        return self.shares * self.problem.domain.measure[self.summary.observed_by_element > 0].sum()

    def select(self, selector: Selector) -> tuple[Selection, Self]:
        """Choose the tunings. Also return the stand-ins as they were judged, without outliers."""
        model, tunings = self.problem.model, _starts(self.problem.cells)
        if not self.problem.cells.is_robust:
            return self._least_squares(selector), self
        # What a coarse fit misses passes for outliers, so Huber's loss is tuned a second time.
        for _ in range(1 if model.is_tuned else 2):
            pulled = self._winsorised(tunings)
            selection = pulled._least_squares(selector)
            tunings = selection.tunings
        return selection, pulled

    def _least_squares(self, selector: Selector) -> Selection:
        problem, model, rule = self.problem, self.problem.model, selector.rule
        if rule is None and model.is_tuned:
            return Selection.given(model)
        if not problem.fields:
            return replace(selector.select(problem, self.as_factor, model), is_exact=False)
        folds = (
            None if rule is None else make_folds(rule, problem.samples, model.rows, selector.seed)
        )
        search = CellSearch(problem.cells, self.records, self.shares, problem.units)
        return search.select(folds, full=selector.search == "grid")

    def _winsorised(self, tunings: Sequence[Tuning]) -> Self:
        """Pull outliers in, for least squares to tune Huber's loss (Oh, Nychka and Lee 2007)."""
        records = self.records
        fitted, weights = _provisional(self.problem.cells, records, tunings)
        kept = np.divide(weights, records.weights, out=np.zeros(weights.shape), where=weights > 0)
        pulled = fitted + (records.responses - fitted) * (_LENIENCE * kept).clip(max=1)[..., None]
        return replace(self, records=replace(records, responses=pulled * (weights > 0)[..., None]))

    @cached_property
    def as_factor(self) -> Summary:
        """A summary with them as its Gram factor, with errors as large as the weights imply."""
        cells, summary, weights = self.problem.cells, self.summary, self.records.weights
        columns = self.records.responses
        if weights.min() < 1:
            fitted, _ = _provisional(replace(cells, is_robust=False), self.records, _starts(cells))
            roots = np.sqrt(weights / weights.mean(axis=1, keepdims=True))[..., None]
            columns = fitted + (columns - fitted) * roots
        columns = cells.geometry.embed(columns) * np.sqrt(self.measure)[:, None, None]
        factor = np.zeros((self.problem.samples.size, len(columns) * columns.shape[2]))
        factor[cells.model.rows] = centre(np.hstack(list(columns)), cells.model.weights)
        complete = (summary.observed_by_element > 0) * np.count_nonzero(summary.observed_by_sample)
        return replace(summary, factor=factor, observed_by_element=complete)


def _spread(eligible: BoolArray, measure: FloatArray, count: int) -> tuple[IntArray, FloatArray]:
    """Spread up to `count` elements evenly over the measure, and give each its share of it."""
    elements = np.flatnonzero(eligible)
    if len(elements) <= count:
        return elements, measure[elements] / measure[elements].sum()
    totals = np.cumsum(measure[elements])
    # A constant stride could line up with the rows of a grid. The first few are spread too.
    places = np.searchsorted(totals, (0.5 + np.arange(count) * GOLDEN) % 1 * totals[-1])
    _, first, repeats = np.unique(places, return_index=True, return_counts=True)
    return elements[places[np.sort(first)]], repeats[np.argsort(first)] / count


def _stand_in_count(cells: CellModel, elements: int) -> int:
    samples, (least, most) = len(cells.model.rows), _STAND_INS
    if not cells.own:
        count = max(_FACTOR_COLUMNS // cells.geometry.size, least)
        return min(count, max(budgets.TABLE_VALUES // samples, 2))
    kernels = max(sum(not term.spec.is_parametric for term in cells.model.terms), 1)
    affordable = budgets.STAND_IN_VALUES // ((samples + _SAMPLES_A_SOLVE) * kernels)
    count = max(affordable, elements // _CELLS_A_STAND_IN, least)
    return min(count, most, max(budgets.TABLE_VALUES // (samples * _DRAFT_COLUMNS), 2))


def _starts(cells: CellModel) -> Sequence[Tuning]:
    return [term.draft.tunings[term.draft.start] for term in cells.model.terms]


def _provisional(
    cells: CellModel, records: Records, tunings: Sequence[Tuning]
) -> tuple[FloatArray, FloatArray]:
    """Return the fitted values, and the weights that the loss gave."""
    fitted, weights = np.full(records.responses.shape, np.nan), records.weights.copy()
    estimator = CellEstimator.of(cells, tunings, is_rough=True)
    for some, fit in estimator.fits(records):
        fitted[some], weights[some] = estimator.fitted(fit), fit.weights
    mean = records.responses.sum(1, keepdims=True) / (records.weights > 0).sum(1)[:, None, None]
    return np.where(np.isnan(fitted), mean, fitted), weights
