"""Each step of a backtest, as a fit on its window would predict it.

While the terms keep their grids, one set of running sums serves step after step. A step that
reaches beyond its window's range is fitted afresh, since the slopes at the edges must be chosen.
The grids then grow, and new sums begin.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, product, tee
from operator import itemgetter
from typing import Self, cast

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.compare import additive, by_cell, neighbours
from hsfd.compare.additive import Formula
from hsfd.compare.backtest_by_cell import as_of, from_sums, gaps_of, most_steps
from hsfd.compare.backtest_step import Forecasts, Step
from hsfd.compare.method import Cells, FoldFit, check_fold_count
from hsfd.compare.rolling import Rolling
from hsfd.fitting.fitting import fit_problem
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
from hsfd.sbf.basis import Basis, Constant
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.estimating_equation import System
from hsfd.sbf.grids import Line
from hsfd.sbf.running import alike, growing
from hsfd.selection.continuation import rankings
from hsfd.selection.gram_factor import factor_width
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.streaming.expansion import expand
from hsfd.streaming.first_pass import Summary, first_pass
from hsfd.streaming.passes import gap_patterns
from hsfd.streaming.scheduling import progress_bar
from hsfd.terms.model import Model

_LONGEST_STRIDE = 32


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Consecutive steps, and a function that yields the fitted values of each one's `rows`."""

    steps: Sequence[Step]
    fitted: Callable[[Cells], Iterator[FloatArray]]

    @classmethod
    def of(cls, step: Step, fit: FoldFit) -> Self:
        return cls([step], partial(_once, fit))

    @property
    def held_out(self) -> IntArray:
        return np.concatenate([step.held_out for step in self.steps])

    def predict(self, cells: Cells) -> FloatArray:
        found = []
        for step, own in zip(self.steps, self.fitted(cells), strict=True):
            found.append(step.correct(step.number, step.rows, own, cells) if step.correct else own)
        return np.vstack(found)


def _once(fit: FoldFit, cells: Cells) -> Iterator[FloatArray]:
    yield fit.predict(cells)


def backtest(
    method: Formula | type[neighbours.Windows],
    problem: Problem,
    summary: Summary,
    selector: Selector,
    rolling: Rolling,
    lead: int | None,
    progress: bool | None,
) -> Iterator[FoldFit]:
    """Train the method for every step. The `summary` serves only to tell where the gaps are."""
    used = with_unobserved(problem).weights > 0
    labels = np.where(used, rolling.label(problem.samples, np.flatnonzero(used)), np.nan)
    if not len(numbers := np.unique(labels[labels >= 0])):
        raise ValueError(f"No sample from the start of {rolling!r} on has all its predictors.")
    check_fold_count(problem, len(numbers))
    correct = None if lead is None else Forecasts(problem, labels, lead)
    steps = [Step(int(number), labels, correct) for number in numbers]
    if isinstance(method, Formula):
        stretches = _additive(method, problem, summary, selector, steps)
    else:
        stretches = _local(method, problem, selector, steps)
    with progress_bar(progress, len(steps)) as bar:
        bar.set_description("Refitting", refresh=False)
        for stretch in stretches:
            yield stretch
            bar.update(len(stretch.steps))


@contextmanager
def _blaming(problem: Problem, step: Step) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        place = problem.samples.locate(step.held_out[0])
        raise ValueError(f"In the fit on all before {place}: {error}") from error


def _local(
    kind: type[neighbours.Windows], problem: Problem, selector: Selector, steps: Sequence[Step]
) -> Iterator[_Stretch]:
    """Average over each window's neighbours, within the radius that suits the first."""
    points = neighbours.points_of(with_unobserved(problem))
    with _blaming(problem, steps[0]):
        first = problem.without(steps[0].later)
        factor = np.asarray(_summary(first, selector, steps[0]).factor)
        tuned = neighbours.tune(kind, points, first, factor, selector)
    for step in steps:
        weights = problem.without(step.later).weights
        yield _Stretch.of(step, neighbours.LocalFold(step.rows, points, weights, tuned))


def _additive(
    formula: Formula, problem: Problem, summary: Summary, selector: Selector, steps: Sequence[Step]
) -> Iterator[_Stretch]:
    """Fit each window with the terms that were tuned on the first."""
    with _blaming(problem, steps[0]):
        formula = _tuned(formula, problem, selector, steps[0])

    @lru_cache(maxsize=8)
    def window(step: Step) -> Problem:
        with _blaming(problem, step):
            found = _window(formula, problem, step)
            terms = () if found.is_by_cell else found.model.terms
            if found.model.is_tuned and any(term.empty_window for term in terms):
                found.model.system()  # refuses a kernel window that is empty
        return found

    def afresh(step: Step) -> _Stretch:
        own = window(step)
        with _blaming(problem, step):
            if own.is_by_cell:
                return _Stretch([step], partial(_by_cell, own, selector, step))
            seen = selector.fill(own, _summary(own, selector, step), progress=False)
            return _Stretch.of(step, additive.train(own, seen, selector, None, step.rows))

    def summed(last: Problem, run: Sequence[Step]) -> list[_Stretch]:
        if not last.is_by_cell:
            return [_summed(last, run)]
        if not (most := most_steps(last, len(run))):
            return list(map(afresh, run))
        runs = [run[part] for part in split_evenly(len(run), most)]
        return [_Stretch(own, partial(from_sums, problem, window, own)) for own in runs]

    gaps, left = _gaps(problem, summary), steps
    while left:
        count = _length_of_stretch(window, left)
        stretch, left, last = left[:count], left[count:], window(left[count - 1])
        alone = _beyond(last, stretch, gaps) | (not last.model.is_tuned)
        for is_alone, pairs in groupby(zip(stretch, alone, strict=True), itemgetter(1)):
            run = [step for step, _ in pairs]
            yield from map(afresh, run) if is_alone else summed(last, run)


def _window(formula: Formula, problem: Problem, step: Step) -> Problem:
    if problem.is_by_cell:
        problem = as_of(problem, formula.terms, step.later)
    return formula.on(problem, step.later)


def _fit(window: Problem, selector: Selector) -> Fit:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return fit_problem(window, selector)


def _by_cell(window: Problem, selector: Selector, step: Step, _: Cells) -> Iterator[FloatArray]:
    with _blaming(window, step), warnings.catch_warnings(action="ignore", category=UserWarning):
        flat = by_cell.predict(_fit(window, selector), window.samples, window.model.rows)
    yield np.asarray(flat[step.rows]).reshape(len(step.rows), -1)


def _length_of_stretch(window: Callable[[Step], Problem], steps: Sequence[Step]) -> int:
    """Count the steps whose windows have the grids of the first.

    Ranges and levels only grow, so the search may take strides. Quantiles can move and come back.
    """
    start = window(steps[0])
    if not start.model.is_tuned:
        return 1
    grids = [grid for basis in _bases(start.model) for grid in basis.grids]
    longest = 1 if any(getattr(grid, "transform", None) for grid in grids) else _LONGEST_STRIDE
    last, stride, count = 0, 1, len(steps)
    while last + 1 < count:
        if _continues(start, window(steps[trial := min(last + stride, count - 1)])):
            last, stride = trial, min(2 * stride, longest)
        else:
            count, stride = trial, max((trial - last) // 2, 1)
    return count


def with_unobserved(problem: Problem) -> Problem:
    """Count the samples without a response too: a backtest predicts them like any other."""
    return replace(problem, no_response=np.zeros_like(problem.no_response))


def _summary(window: Problem, selector: Selector, step: Step) -> Summary:
    """Read the window alone, so that no later response sways a choice, even by rounding."""
    width = factor_width(int(np.sum(~step.later)), exact=selector.rule is not None)
    return first_pass(
        window.responses,
        window.weights,
        factor_width=width,
        seed=selector.sketch_seed,
        progress=False,
    )


def _tuned(formula: Formula, problem: Problem, selector: Selector, step: Step) -> Formula:
    """Fix what the first window can tune. A term that it lacks is tuned in each that has it."""
    window = _window(formula, problem, step)
    if window.is_by_cell:
        named = formula.terms if isinstance(formula.terms, Mapping) else {}
        return replace(formula, terms={**named, **_fit(window, selector).terms})
    selection = Selection.given(model := window.model)
    if not model.is_tuned:
        selector.check_size(model)
        summary = selector.fill(window, _summary(window, selector, step), progress=False)
        selection = selector.select(window, summary, model)
    return formula.tuned(window, selection.tunings)


def _bases(model: Model) -> list[Basis]:
    return [Constant(), *(term.candidates.basis_at(0) for term in model.terms)]


def _continues(earlier: Problem, later: Problem) -> bool:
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

    return alike(traits(earlier), traits(later))


def _gaps(problem: Problem, summary: Summary) -> np.ndarray:
    """Return the distinct patterns of gaps, packed along samples; the first has none."""
    count = problem.samples.size
    bits = np.zeros((-(-count // 8), 1), np.uint8)
    if problem.is_by_cell:
        found = gaps_of(problem)
    elif not summary.gappy.any():
        return bits
    elif summary.missing is None:
        found = gap_patterns(summary.gaps, count, np.arange(len(summary.gappy)))
    else:
        found = np.packbits(summary.missing, axis=0)
    return np.unique(np.hstack([bits, found]), axis=1)


def _beyond(last: Problem, steps: Sequence[Step], gaps: np.ndarray) -> BoolArray:
    """Flag the steps that go beyond their window's data of a smooth term, in any level or cell."""
    model, labels = last.model, steps[0].labels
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


def _summed(last: Problem, steps: Sequence[Step]) -> _Stretch:
    """Put steps together whose windows have the bases of the `last`."""
    model, rows = last.model, np.flatnonzero(steps[0].labels <= steps[-1].number)
    rows = rows if steps[0].correct else rows[steps[0].later[rows]]
    bases = _bases(model)
    matrix = additive.evaluation(last, model, bases, [None] * len(model.terms), rows).matrix
    return _Stretch(steps, partial(_from_sums, model, bases, rows, matrix, steps))


def _from_sums(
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
