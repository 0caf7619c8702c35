"""Each step of a backtest, as a fit on its window would predict it.

While the terms keep their grids, one set of running sums serves step after step. A step that
reaches beyond its window's range is fitted afresh, since the slopes at the edges must be chosen.
The grids then grow, and new sums begin.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray
from hsfd.compare import additive, neighbours, running_sums
from hsfd.compare.additive import Formula
from hsfd.compare.out_of_fold import FoldFit, blaming, check_fold_count, is_chunked
from hsfd.compare.rolling import Rolling
from hsfd.compare.running_sums import Stretch, Windows
from hsfd.compare.steps import Schedule, Step
from hsfd.inputs.predictors import read_predictor
from hsfd.problem import Problem
from hsfd.selection.gram_factor import factor_width
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary, first_pass
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import compute_if_local, progress_bar
from hsfd.terms.model import stated_factors

_LONGEST_STRIDE = 32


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
    schedule = Schedule(problem, labels, lead)
    steps = [Step(int(number), schedule) for number in numbers]
    if isinstance(method, Formula):
        fits = _additive(method, problem, summary, selector, steps)
    else:
        fits = _local(method, problem, selector, steps)
    with progress_bar(progress, len(steps)) as bar:
        bar.set_description("Refitting", refresh=False)
        for fit in fits:
            yield fit
            bar.update(len(fit.steps) if isinstance(fit, Stretch) else 1)


def loaded(problem: Problem, lead: int | None) -> Problem:
    """Load what forecasts need whole, or what is by cell and small."""
    size, arrays = problem.responses.data.size, problem.arrays_by_cell
    if not lead and not (problem.is_by_cell and 8 * size <= budgets.LOAD_BYTES):
        return problem
    if size > budgets.FORECAST_VALUES and is_chunked(problem):
        raise ValueError(
            f"A backtest with lead= holds the errors of all cells, and {size:,} values are too "
            f"many; the limit is {budgets.FORECAST_VALUES:,}. Coarsen or load the data, or call "
            "forecast on one fit."
        )

    def read(values: Responses) -> Responses:
        return replace(values, data=np.asarray(compute_if_local(values.data)))

    fields = [replace(field, values=read(field.values)) for field in arrays]
    return replace(
        problem,
        responses=read(problem.responses),
        fields=dict(zip(problem.fields, fields, strict=False)),
        cell_weights=problem.cell_weights and fields[-1],
    )


def with_unobserved(problem: Problem) -> Problem:
    """Count the samples without a response too: a backtest predicts them like any other."""
    return replace(problem, no_response=np.zeros_like(problem.no_response))


def _alone(step: Step, fit: FoldFit) -> FoldFit:
    """Take a fit that predicts a step's `rows`."""
    return Stretch([step], lambda cells: [fit.predict(cells)]) if step.schedule.lead else fit


def _local(
    kind: type[neighbours.Windows], problem: Problem, selector: Selector, steps: Sequence[Step]
) -> Iterator[FoldFit]:
    """Average over each window's neighbours, within the radius that suits the first."""
    points = neighbours.points_of(with_unobserved(problem))
    with blaming(steps[0].words):
        first = problem.without(steps[0].later)
        factor = np.asarray(_summary(first, selector, steps[0]).factor)
        tuned = neighbours.tune(kind, points, first, factor, selector)
    for step in steps:
        weights = problem.without(step.later).weights
        yield _alone(step, neighbours.LocalFold(step.rows, points, weights, tuned))


def _additive(
    formula: Formula, problem: Problem, summary: Summary, selector: Selector, steps: Sequence[Step]
) -> Iterator[FoldFit]:
    """Fit each window with the terms that were tuned on the first."""
    with blaming(steps[0].words):
        formula = _tuned(formula, problem, selector, steps[0])

    @lru_cache(maxsize=8)
    def window(step: Step) -> Problem:
        with blaming(step.words):
            found = _window(formula, problem, step)
            terms = () if found.is_by_cell else found.model.terms
            if found.model.is_tuned and any(term.empty_window for term in terms):
                found.model.system()  # refuses a kernel window that is empty
        return found

    def afresh(step: Step) -> FoldFit:
        own = window(step)
        with blaming(step.words):
            if own.is_by_cell:
                return _alone(step, additive.refit(own, selector, step.rows))
            seen = selector.fill(own, _summary(own, selector, step), progress=False)
            return _alone(step, additive.train(own, seen, selector, None, step.rows))

    if problem.is_by_cell and is_chunked(problem):
        yield from map(afresh, steps)
        return
    gaps = running_sums.gaps_of(problem, summary)
    while steps:
        count = _length_of_stretch(window, steps)
        stretch, steps, last = steps[:count], steps[count:], window(steps[count - 1])
        alone = running_sums.beyond(last, stretch, gaps) | (not last.model.is_tuned)
        for is_alone, pairs in groupby(zip(stretch, alone, strict=True), itemgetter(1)):
            run = [step for step, _ in pairs]
            yield from (not is_alone and running_sums.summed(window, last, run)) or map(afresh, run)


def _window(formula: Formula, problem: Problem, step: Step) -> Problem:
    if problem.is_by_cell:
        problem = _as_of(problem, formula.terms, step.later)
    return formula.on(problem, step.later)


def _as_of(problem: Problem, terms: object, later: BoolArray) -> Problem:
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
    observed = ~np.asarray(missing).reshape(len(problem.domain.measure), -1)[:, 0]
    return replace(problem, samples=samples, fields=fields, observed=observed)


def _length_of_stretch(window: Windows, steps: Sequence[Step]) -> int:
    """Count the steps whose windows have the grids of the first.

    Ranges and levels only grow, so the search may take strides. Quantiles can move and come back.
    """
    start = window(steps[0])
    if not start.model.is_tuned:
        return 1
    grids = [grid for term in start.model.terms for grid in term.candidates.basis_at(0).grids]
    longest = 1 if any(getattr(grid, "transform", None) for grid in grids) else _LONGEST_STRIDE
    last, stride, count = 0, 1, len(steps)
    while last + 1 < count:
        if running_sums.continues(start, window(steps[trial := min(last + stride, count - 1)])):
            last, stride = trial, min(2 * stride, longest)
        else:
            count, stride = trial, max((trial - last) // 2, 1)
    return count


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
        return replace(formula, terms={**named, **additive.quiet_fit(window, selector).terms})
    selection = Selection.given(model := window.model)
    if not model.is_tuned:
        selector.check_size(model)
        summary = selector.fill(window, _summary(window, selector, step), progress=False)
        selection = selector.select(window, summary, model)
    return formula.tuned(window, selection.tunings)
