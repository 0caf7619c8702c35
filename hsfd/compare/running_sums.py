"""Steps of a backtest from running sums, and which steps these can serve.

With predictors or weights by cell, each cell has sums of its own, which begin anew when its range
of a predictor grows.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from itertools import product, tee
from typing import Any, Self, TypeAlias, cast

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.compare import additive
from hsfd.compare.out_of_fold import Cells
from hsfd.compare.steps import Step
from hsfd.fitting.by_records import edges_by_cell
from hsfd.problem import CellEstimator, Problem, Records
from hsfd.results.by_cell import own_stencil
from hsfd.results.effects import Effect
from hsfd.sbf.basis import Basis, Constant
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.grids import Continuum, Line
from hsfd.sbf.running import growing, solutions
from hsfd.selection.continuation import rankings
from hsfd.selection.search import Selection
from hsfd.streaming.deviations import gap_patterns
from hsfd.streaming.expansion import expand
from hsfd.streaming.first_pass import Summary
from hsfd.terms.model import Model

Windows: TypeAlias = Callable[[Step], Problem]

# Fewer steps by cell are quicker to fit afresh, all cells at once.
_FEWEST_STEPS = 4


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive steps, and a function that yields the fitted values of each one's `rows`."""

    steps: Sequence[Step]
    fitted: Callable[[Cells], Iterable[FloatArray]]

    @property
    def held_out(self) -> IntArray:
        """The samples that they predict."""
        return np.concatenate([step.held_out for step in self.steps])

    def predict(self, cells: Cells) -> FloatArray:
        """Return those samples' flat coordinates, ``(m, t)``."""
        pairs = zip(self.steps, self.fitted(cells), strict=True)
        return np.vstack([step.predictions(fitted, cells) for step, fitted in pairs])


def summed(window: Windows, last: Problem, steps: Sequence[Step]) -> list[Stretch]:
    """Put steps together whose windows have the bases of the `last`; none if that does not pay."""
    if last.is_by_cell:
        most = _most_steps(last, len(steps))
        runs = [steps[part] for part in split_evenly(len(steps), most)] if most else []
        return [Stretch(run, partial(_by_cell, window, run)) for run in runs]
    model, bases = last.model, _bases(last.model)
    rows = np.union1d(steps[-1].rows, np.concatenate([step.held_out for step in steps]))
    matrix = additive.evaluation(last, model, bases, [None] * len(model.terms), rows).matrix
    return [Stretch(steps, partial(_shared, model, bases, rows, matrix, steps))]


def _bases(model: Model) -> list[Basis]:
    return [Constant(), *(term.candidates.basis_at(0) for term in model.terms)]


def continues(earlier: Problem, later: Problem) -> bool:
    """Tell whether the sums of the later window serve the earlier one."""

    def traits(window: Problem) -> list[object]:
        terms = window.model.terms
        scales = [margin.scale for term in terms for margin in term.margins]
        # The scores of curves are new in each window.
        predictors = list(map(id, window.samples.predictors.values()))
        bases: list[object] = [*_bases(window.model)]
        if not window.is_by_cell:
            return [predictors, scales, bases]
        cells = window.cells
        for j, term in enumerate(terms, 1):
            # Every cell's range is mapped onto an even grid, so it does not matter where that lies.
            if cells.has_own_range(term) and term.spec.scales_with_range:
                basis = term.candidates.basis_at(0)
                bases[j] = basis if cast(Line, basis.grids[0]).transform else basis.size
        return [predictors, scales, bases, cells.is_large]

    return _alike(traits(earlier), traits(later))


def gaps_of(problem: Problem, summary: Summary) -> np.ndarray:
    """Return the distinct patterns of gaps, packed along samples; the first has none."""
    count = problem.samples.size
    bits = np.zeros((-(-count // 8), 1), np.uint8)
    if problem.is_by_cell:
        found = _gaps_by_cell(problem)
    elif not summary.gappy.any():
        return bits
    elif summary.missing is None:
        found = gap_patterns(summary.gaps, count, np.arange(len(summary.gappy)))
    else:
        found = np.packbits(summary.missing, axis=0)
    return np.unique(np.hstack([bits, found]), axis=1)


def beyond(last: Problem, steps: Sequence[Step], gaps: np.ndarray) -> BoolArray:
    """Flag the steps that go beyond their window's data of a smooth term, in any level or cell."""
    model, labels = last.model, steps[0].schedule.labels
    rows = np.flatnonzero((labels >= steps[0].number) & (labels <= steps[-1].number))
    outside = np.zeros(len(rows), bool)
    shared = last.cells.shared.terms if last.is_by_cell else model.terms
    for term in (term for term in shared if term.spec.continues):
        values, grid = additive.encoded(term, last, rows), cast(Line, term.margins[0].outline)
        outside |= (values[:, 0] < grid.lower) | (values[:, 0] > grid.upper)
        is_whole = gaps.shape[1] == 1 and len(term.margins) == 1
        curves = [] if is_whole else rankings(replace(model, terms=[term]))
        for (level, curve), step in product(enumerate(curves), steps):
            own = (labels[rows] == step.number) & ((values[:, -1] == level) | (len(curves) == 1))
            if own.any():
                lower, upper = curve.ends(gaps | np.packbits(step.later)[:, None])
                outside[own] |= ((values[own, :1] < lower) | (values[own, :1] > upper)).any(axis=1)
    return np.isin([step.number for step in steps], labels[rows[outside]])


def _alike(a: Any, b: Any) -> bool:
    """Tell whether two bases, or any parts of them, give the same fit to the same samples.

    A field that only rescales the coefficients says so by ``compare=False``.
    """
    if a is b or type(a) is not type(b):
        return a is b
    if is_dataclass(a):
        return all(_alike(getattr(a, f.name), getattr(b, f.name)) for f in fields(a) if f.compare)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_alike, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def _shared(
    model: Model,
    bases: Sequence[Basis],
    rows: IntArray,
    evaluation: FloatArray,
    steps: Sequence[Step],
    cells: Cells,
) -> Iterator[FloatArray]:
    """Yield the fitted values of each step, given the sparse `evaluation` at `rows`."""
    windows, again = tee(~step.later[model.rows] for step in steps)
    design = model.final_design([term.candidates.tunings[0] for term in model.terms])
    systems = growing(bases, design, windows, cells.values[model.rows])
    for step, window, (system, moments) in zip(steps, again, systems, strict=True):
        used = model.rows[window]
        if (bits := cells.missing_bits_in(used)).any():
            free = model.null_space
            free = System(free.bases, free.design.take(np.flatnonzero(window)))
            heights = CellSolver(system, free, used)(moments, bits)
        else:
            heights = np.linalg.solve(system.matrix, moments)[system.heights]
        yield expand(evaluation[np.searchsorted(rows, step.rows)], system.readout(heights))


def _most_steps(window: Problem, count: int) -> int:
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


def _gaps_by_cell(problem: Problem) -> np.ndarray:
    """Return each element's samples without a response, a predictor or a weight, as bits."""
    elements = problem.samples.size, len(problem.domain.measure), -1
    missing = np.isnan(problem.responses.data.reshape(elements)[..., 0])
    for field in problem.arrays_by_cell:
        numbers = field.data.reshape(missing.shape)
        missing |= ~(numbers > 0) if field is problem.cell_weights else np.isnan(numbers)
    return np.packbits(missing, axis=0)


def _by_cell(window: Windows, steps: Sequence[Step], cells: Cells) -> Iterator[FloatArray]:
    """Yield the fitted values of steps whose windows differ in their cells' ranges at most."""
    last = window(steps[-1])
    sums = _Sums.of(last, steps, cells)
    model, (count, elements, size) = sums.estimator.cells, sums.columns[0].shape
    values = []
    for term in model.own:
        field = steps[0].schedule.problem.fields[term.name]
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
        arrays = [np.where(cells.missing, np.nan, cells.values)]
        arrays += [field.data for field in last.arrays_by_cell]
        estimator = CellEstimator.of(last.cells, Selection.given(last.model).tunings)
        return cls(estimator, steps, [array.reshape(shape) for array in arrays])

    @cached_property
    def _labels(self) -> FloatArray:
        return self.steps[0].schedule.labels[self.estimator.cells.model.rows]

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
            components = estimator.components(records, estimator.fit(records))
            found[:, k] = np.concatenate(components)[:, 0]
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
