"""The cells that stand in for all, where each has its own system and no Gram factor exists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, BoolArray, FloatArray, IntArray
from hsfd.problem import CellEstimator, CellModel, Problem, Records, undetermined
from hsfd.sbf.robust import LENIENCE
from hsfd.selection.by_cell import CellSearch
from hsfd.selection.criterion import noise_cap
from hsfd.selection.folds import make_folds
from hsfd.selection.gram_factor import centre
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.selection.spectra import Spectra
from hsfd.streaming.first_pass import Summary
from hsfd.terms.term import Tuning

# A large domain has a stand-in for so many cells, and any has from the least to the most.
_CELLS_A_STAND_IN, _STAND_INS = 200, (5, 64)

# Roughly what a stand-in's solve costs, and how many columns it holds for each sample.
_SAMPLES_A_SOLVE, _DRAFT_COLUMNS = 200, 64

# Cells whose noise is this far beyond the cap on their say are all alike in being wild.
_WILD = 10

# A pilot is much better if it leaves less than this share of the last one's error.
_MUCH_BETTER, _MOST_PILOTS = 0.9, 5

_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class StandIns:
    """The whole records of some elements, and the share of the domain that each stands for.

    The `pilot` is a rough fit to them, where gaps, weights or outliers call for one.
    """

    problem: Problem
    summary: Summary
    records: Records
    shares: FloatArray
    pilot: FloatArray | None = None

    @classmethod
    def read(cls, problem: Problem, summary: Summary, progress: bool | None = False) -> Self:
        """Read all elements or, after a pass that sorts them by their detail, one of each sort."""
        cells, measure = problem.cells, problem.domain.measure + np.finfo(float).tiny
        elements = np.flatnonzero(summary.observed_by_element)
        if len(elements) > (count := _affordable(cells, len(elements))):
            spectra = Spectra(cells)
            found = problem.map_records(spectra, rows=spectra.rows, progress=progress)
            found = found.reshape(len(found), len(measure), -1)[..., 0]
            elements = np.flatnonzero(_are_usable(cells, found[0]))
            chosen, shares = _stratified(found[:, elements], measure[elements], count)
            elements = elements[chosen]
        else:
            shares = measure[elements]
        records = problem.records(elements)
        counts = np.count_nonzero(records.weights, axis=1)
        usable, shares = _are_usable(cells, counts), shares * counts
        for term in cells.own:  # without a penalty, a constant predictor suits no bandwidth
            if term.empty_window and (own := usable & records.varying(term.name)[:, 0]).any():
                usable = own
        order = np.argsort(-shares, kind="stable")
        kept = order[usable[order]]
        return cls(problem, summary, records[kept], shares[kept] / shares[kept].sum())

    @property
    def measure(self) -> FloatArray:
        """The measure that each stands for."""
        return self.shares * self.problem.domain.measure[self.summary.observed_by_element > 0].sum()

    def select(self, selector: Selector) -> tuple[Selection, Self]:
        """Choose the tunings. Also return the stand-ins as they were judged, without outliers.

        What a pilot fit misses passes for noise or outliers, so the choice is made again for as
        long as it gives a much better pilot.
        """
        cells = self.problem.cells
        if not cells.is_robust and (cells.own or self.records.weights.min() == 1):
            return self._least_squares(selector), self
        terms = cells.model.terms
        judged = self._with_pilot([term.draft.tunings[term.draft.start] for term in terms])
        selection = judged._least_squares(selector)
        for _ in range(0 if cells.model.is_tuned else _MOST_PILOTS):
            earlier, judged = judged, self._with_pilot(selection.tunings)
            if judged._pilot_error >= _MUCH_BETTER * earlier._pilot_error:
                break
            selection = judged._least_squares(selector)
        return selection, judged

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

    def _with_pilot(self, tunings: Sequence[Tuning]) -> Self:
        """Fit roughly, and pull outliers in for least squares to tune (Oh, Nychka and Lee 2007)."""
        records, observed = self.records, (self.records.weights > 0)[..., None]
        estimator = CellEstimator.of(self.problem.cells, tunings, is_rough=True)
        pilot, kept = np.full(records.responses.shape, np.nan), records.weights.copy()
        for some, fit in estimator.fits(records):
            pilot[some], kept[some] = estimator.fitted(fit), fit.weights
        mean = records.responses.sum(axis=1, keepdims=True) / observed.sum(axis=1, keepdims=True)
        pilot = np.where(np.isnan(pilot), mean, pilot)
        reach = (LENIENCE * kept / records.weights.clip(TINY)).clip(max=1)[..., None]
        pulled = observed * (pilot + reach * (records.responses - pilot))
        return replace(self, records=replace(records, responses=pulled), pilot=pilot)

    @cached_property
    def _pilot_error(self) -> float:
        """The pilot's mean squared residual, as a geometric mean so that no wild cell rules it."""
        cells, records = self.problem.cells, self.records
        squares = cells.geometry.square(records.responses - np.asarray(self.pilot))[..., 0]
        errors = np.vecdot(squares, records.weights * cells.model.weights)
        return float(np.exp(self.shares @ np.log(errors + TINY)))

    @cached_property
    def as_factor(self) -> Summary:
        """A summary with them as its Gram factor, with errors as large as the weights imply."""
        cells, summary, weights = self.problem.cells, self.summary, self.records.weights
        columns = self.records.responses
        if self.pilot is not None:
            roots = np.sqrt(weights / weights.mean(axis=1, keepdims=True))[..., None]
            columns = self.pilot + (columns - self.pilot) * roots
        columns = cells.geometry.embed(columns) * np.sqrt(self.measure)[:, None, None]
        factor = np.zeros((self.problem.samples.size, len(columns) * columns.shape[2]))
        factor[cells.model.rows] = centre(np.hstack(list(columns)), cells.model.weights)
        complete = (summary.observed_by_element > 0) * np.count_nonzero(summary.observed_by_sample)
        return replace(summary, factor=factor, observed_by_element=complete)


def _affordable(cells: CellModel, elements: int) -> int:
    """Return how many stand-ins some elements get."""
    samples, (least, most) = len(cells.model.rows), _STAND_INS
    if not cells.own:
        count = max(most // cells.geometry.size, least)
        return min(count, max(budgets.TABLE_VALUES // samples, 2))
    kernels = max(sum(not term.spec.is_parametric for term in cells.model.terms), 1)
    affordable = budgets.STAND_IN_VALUES // ((samples + _SAMPLES_A_SOLVE) * kernels)
    count = max(affordable, elements // _CELLS_A_STAND_IN, least)
    return min(count, most, max(budgets.TABLE_VALUES // (samples * _DRAFT_COLUMNS), 2))


def _are_usable(cells: CellModel, counts: np.ndarray) -> BoolArray:
    """Tell which elements, with these `counts` of samples, have enough to stand for others."""
    if (most := int(counts.max())) <= cells.parameters:
        raise undetermined(f"none has more than {most}, and the terms need {cells.parameters + 1}")
    return counts > max(cells.parameters, most / 4)


def _stratified(
    spectra: FloatArray, measure: FloatArray, count: int
) -> tuple[IntArray, FloatArray]:
    """Cut elements into `count` strata of like `Spectra`; give each one's most typical and measure.

    The stratum that is cut next is the one whose measure times its spread is largest, as in
    Neyman's allocation. So a few cells with much of some band's energy get a stand-in of their own.
    """
    counts, noise, *bands = spectra
    cap = noise_cap(noise, noise + sum(bands))
    says = np.divide(cap, noise, out=np.ones(len(noise)), where=noise > cap)
    traits = np.column_stack([noise.clip(max=_WILD * cap), *(band * says for band in bands)])
    weights = measure * counts / (measure @ counts)
    totals = weights @ traits
    traits /= totals + _ROUNDING * totals.sum() + TINY

    def stratum(members: IntArray) -> tuple[float, IntArray, FloatArray]:
        own = weights[members]
        deviations = traits[members] - own @ traits[members] / own.sum()
        spread = float(np.sum(own @ deviations**2)) + TINY if len(members) > 1 else 0.0
        return own.sum() * spread, members, deviations

    strata = [stratum(np.arange(len(weights)))]
    for _ in range(min(count, len(weights)) - 1):
        _, members, deviations = strata.pop(int(np.argmax([each[0] for each in strata])))
        # The cut along the widest trait that explains most of it.
        trait = deviations[:, np.argmax(weights[members] @ deviations**2)]
        members, trait = members[order := np.argsort(trait, kind="stable")], trait[order]
        own = weights[members]
        below, above = own.cumsum()[:-1], own[::-1].cumsum()[-2::-1]
        cut = 1 + np.argmax((own * trait).cumsum()[:-1] ** 2 / (below * above + TINY))
        strata += [stratum(members[:cut]), stratum(members[cut:])]
    # The two members of a pair are equally typical, and rounding must not choose.
    distances = ((own, np.vecdot(away, away)) for _, own, away in strata)
    chosen = np.array([own[d <= d.min() + _ROUNDING].min() for own, d in distances])
    return chosen, np.array([measure[own] @ counts[own] for _, own, _ in strata]) / counts[chosen]
