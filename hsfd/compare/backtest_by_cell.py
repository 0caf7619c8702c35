"""The steps of a backtest with predictors or weights by cell.

Each cell has running sums of its own, which begin anew when its range of a predictor grows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.compare import additive
from hsfd.compare.backtest_step import Step
from hsfd.compare.method import Cells
from hsfd.fitting.by_records import edges_by_cell
from hsfd.inputs.predictors import read_predictor
from hsfd.problem import CellEstimator, Records
from hsfd.problem.problem import Problem
from hsfd.results.design import own_stencil
from hsfd.results.effects import Effect
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.grids import Continuum
from hsfd.sbf.running import solutions
from hsfd.selection.search import Selection
from hsfd.terms.model import stated_factors

# Fewer steps are quicker to fit afresh, all cells at once.
_FEWEST_STEPS = 4


def as_of(problem: Problem, terms: object, later: BoolArray) -> Problem:
    """Blank the `later` values of predictors by cell, so that their grids are those of a slice."""
    fields, constants, factors = dict(problem.fields), {}, stated_factors(terms)
    for name, field in problem.fields.items():
        if field.reader.distinct is None and name not in factors:
            data = np.where(later, np.nan, field.values.data.T).T
            fields[name] = replace(field, values=replace(field.values, data=data))
            if not (np.diff(fields[name].ranges, axis=0) > 0).any():
                constants[name] = read_predictor(name, np.zeros(len(later)))
                del fields[name]
    samples = replace(problem.samples, predictors=problem.samples.predictors | constants)
    missing = np.isnan(problem.responses.data[~later & (problem.weights > 0)]).all(axis=0)
    observed = ~missing.reshape(len(problem.domain.measure), -1)[:, 0]
    return replace(problem, samples=samples, fields=fields, observed=observed)


def most_steps(window: Problem, count: int) -> int:
    """Return how many of `count` steps to take from one set of sums, or 0 to fit each afresh."""
    cells = window.cells
    is_plain = all(
        len(t.margins) == 1 and isinstance(t.margins[0].outline, Continuum) for t in cells.own
    )
    # A single binned term is solved from counts, faster than sums could carry it.
    is_quick = cells.is_large and len(cells.own) < 2
    points = sum(term.candidates.basis_at(0).points for term in cells.model.terms)
    most = min(count, budgets.FACTOR_VALUES // (points * math.prod(window.domain.shape)))
    return most * (is_plain and not cells.is_robust and not is_quick and most >= _FEWEST_STEPS)


def gaps_of(problem: Problem) -> np.ndarray:
    """Return each element's samples without a response, a predictor or a weight, as bits."""
    elements = problem.samples.size, len(problem.domain.measure), -1
    missing = np.isnan(problem.responses.data.reshape(elements)[..., 0])
    for field in problem.arrays_by_cell:
        numbers = field.data.reshape(missing.shape)
        missing |= ~(numbers > 0) if field is problem.cell_weights else np.isnan(numbers)
    return np.packbits(missing, axis=0)


def from_sums(
    problem: Problem, window: Callable[[Step], Problem], steps: Sequence[Step], cells: Cells
) -> Iterator[FloatArray]:
    """Yield the fitted values of steps whose windows differ in their cells' ranges at most."""
    last = window(steps[-1])
    sums = _Sums.of(last, steps, cells)
    model, (count, elements, size) = sums.estimator.cells, sums.columns[0].shape
    values = []
    for term in model.own:
        field = problem.fields[term.name]
        values.append(term.margins[0].scale.encode(field.reader(field.data)).reshape(count, -1))
    ranges = sums.ranges(values)
    grown, beyond = np.zeros((len(steps) - 1, elements), bool), np.zeros(len(steps), bool)
    for term, x, ends in zip(model.own, values, ranges, strict=True):
        if model.has_own_range(term):
            grown |= ((ends[1:] != ends[:-1]) & ~np.isnan(ends[1:])).any(axis=1)
        for k, step in enumerate(steps if term.spec.continues else ()):
            beyond[k] |= ((x[step.held_out] < ends[k, 0]) | (x[step.held_out] > ends[k, 1])).any()

    parts = spans([1, *(basis.points for basis in sums.estimator.bases)])
    components = np.empty((parts[-1].stop, len(steps), elements, size))
    for element in range(elements):
        for run in _runs(grown[:, element]):
            components[:, run, element] = sums.solve(element, steps[run])

    part_of = dict(zip(model.model.terms, parts[1:], strict=True))
    shared = np.r_[0, *(part_of[term] for term in model.shared.terms)]
    bases, held = sums.estimator.solver.system.bases, [None] * len(model.shared.terms)
    for run in _runs(grown.any(axis=1) | beyond[:-1]):
        rows = np.unique(np.concatenate([step.rows for step in steps[run]]))
        design = additive.evaluation(last, model.shared, bases, held, rows).matrix
        effects = _effects(window(steps[run][-1]), continued=beyond[run][-1])
        stencils = [
            own_stencil(effect, x[rows, :, None], ends[run.start], "auto")[0]
            for effect, x, ends in zip(effects, values, ranges, strict=True)
        ]
        for step, own in zip(steps[run], components[:, run].swapaxes(0, 1), strict=True):
            fitted = design @ own[shared].reshape(len(shared), -1)
            for term, stencil in zip(model.own, stencils, strict=True):
                fitted += (stencil @ own[part_of[term]].reshape(-1, size)).reshape(fitted.shape)
            yield fitted[np.searchsorted(rows, step.rows)]


def _runs(breaks: BoolArray) -> list[slice]:
    """Cut the steps after each one that is flagged. The last has no flag."""
    cuts = [0, *np.flatnonzero(breaks) + 1, len(breaks) + 1]
    return list(map(slice, cuts, cuts[1:]))


@dataclass(frozen=True, eq=False)
class _Sums:
    """The records of the last of some `steps`' windows.

    Attributes
    ----------
    columns
        What `CellModel.records` takes: the responses, and then each array by cell.
    """

    estimator: CellEstimator
    steps: Sequence[Step]
    columns: Sequence[FloatArray]

    @classmethod
    def of(cls, last: Problem, steps: Sequence[Step], cells: Cells) -> Self:
        shape = last.samples.size, len(last.domain.measure), -1
        arrays = (
            np.where(cells.missing, np.nan, cells.values),
            *(f.data for f in last.arrays_by_cell),
        )
        estimator = CellEstimator.of(last.cells, Selection.given(last.model).tunings)
        return cls(estimator, steps, [array.reshape(shape) for array in arrays])

    @cached_property
    def _labels(self) -> FloatArray:
        return self.steps[0].labels[self.estimator.cells.model.rows]

    @cached_property
    def _shared_tables(self) -> list[tuple[FloatArray, FloatArray]]:
        system = self.estimator.solver.system
        return [b.tabulate(x) for b, x in zip(system.bases, system.design.values, strict=True)]

    def _in_turn(self, rows: IntArray, steps: Sequence[Step]) -> tuple[IntArray, IntArray]:
        """Order some of the model's samples by step, and count those before each of `steps`."""
        rows = rows[np.argsort(self._labels[rows], kind="stable")]
        return rows, np.searchsorted(self._labels[rows], [step.number for step in steps])

    def _before(self, element: int, step: Step) -> Records:
        responses, *others = (column[:, [element]] for column in self.columns)
        responses[step.later] = np.nan
        return self.estimator.cells.records(responses, *others)

    def ranges(self, values: Sequence[FloatArray]) -> list[FloatArray]:
        """Return the ranges ``(steps, 2, e)`` in each window of some predictors ``(n, e)``."""
        cells = self.estimator.cells
        rows, counts = self._in_turn(np.arange(len(self._labels)), self.steps)
        observed = cells.records(*self.columns).weights.T > 0
        seen = (np.where(observed, x[cells.model.rows], np.nan)[rows] for x in values)
        ends = np.fmin, np.fmax
        return [np.stack([end.accumulate(x)[counts - 1] for end in ends], axis=1) for x in seen]

    def solve(self, element: int, steps: Sequence[Step]) -> FloatArray:
        """Return an element's components ``(points, steps, s)`` in steps of the same ranges."""
        estimator, cells = self.estimator, self.estimator.cells
        records = self._before(element, steps[-1])
        rows, counts = self._in_turn(np.flatnonzero(records.weights), steps)
        points = 1 + sum(basis.points for basis in estimator.bases)
        found = np.full((points, len(steps), cells.geometry.size), np.nan)
        if not (usable := counts > cells.parameters).any():
            return found
        pairs = zip(estimator.own, cells.own, strict=True)
        own = [term.at(records.values[t.name][:, rows], records.widening(t)) for term, t in pairs]
        bases = [*estimator.solver.system.bases, *(term.basis for term in own)]
        tables = [(columns[rows], features[rows]) for columns, features in self._shared_tables]
        tables += [(term.columns[0], term.features[0]) for term in own]
        weights, y = (records.weights[0] * cells.model.weights)[rows], records.responses[0, rows]
        # Without its level, a pressure is solved as accurately as an anomaly.
        theta = solutions(bases, tables, weights, y - y[0], counts[usable])

        parts, solved = spans([basis.size for basis in bases]), [*cells.shared.terms, *cells.own]
        components = [(theta[0] + y[0]).reshape(1, -1)]
        for term, basis in zip(cells.model.terms, estimator.bases, strict=True):
            heights = theta[parts[1 + solved.index(term)]][: basis.heights]
            components.append(basis.readout(heights.reshape(basis.heights, -1)))
        found[:, usable] = np.vstack(components).reshape(points, -1, found.shape[2])
        for k in np.flatnonzero(usable & np.isnan(found[0, :, 0])):
            records = self._before(element, steps[int(k)])
            found[:, k] = np.concatenate(estimator.components(records, estimator.fit(records)))[
                :, 0
            ]
        return found


def _effects(window: Problem, *, continued: bool) -> list[Effect]:
    """Describe the terms by cell; only if they are `continued` does that take the responses."""
    cells, effects = window.cells, []
    edges = edges_by_cell(window) if continued else [None] * len(cells.own)
    for term, own in zip(cells.own, edges, strict=True):
        basis, (tuning,) = term.candidates.basis_at(0), term.candidates.tunings
        effect = Effect.of(term, basis, tuning, Diagnostics(0, 0, 0), own, np.ones(basis.size))
        effects.append(replace(effect, own_range=cells.has_own_range(term)))
    return effects
