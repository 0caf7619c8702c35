"""Solving where all cells share one system, less what their gaps take from it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.fitting.solution import Solution
from hsfd.problem import Problem, undetermined
from hsfd.results.effects import Effect
from hsfd.sbf.backfitting import Backfitting
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.diagnostics import diagnose, diagnose_large
from hsfd.sbf.estimating_equation import System, spans
from hsfd.sbf.estimator import Completion, Estimator
from hsfd.selection.continuation import choose_edges, rankings
from hsfd.selection.gram_factor import centre, fill, gram_factor
from hsfd.streaming.first_pass import Summary
from hsfd.streaming.passes import apply_operator
from hsfd.terms.model import Model
from hsfd.terms.term import Tuning


def known_estimator(problem: Problem) -> Estimator:
    """Return that of a model with nothing to choose, for the first pass to apply."""
    system, shape = problem.model.system(), problem.responses.data.shape
    return Estimator.of(system, system.solution(math.prod(shape[1:])), problem.model.rows, shape)


def solve(
    problem: Problem,
    summary: Summary,
    tunings: Sequence[Tuning],
    iteration: Backfitting | None,
    known: Estimator | None,
    *,
    lazy: bool,
    progress: bool | None,
) -> Solution:
    """Invert the system and apply it in a read, unless a `known` estimator met no gap."""
    domain, gappy = problem.domain, int(summary.gappy.sum())
    system = problem.model.system(tunings)
    inverse, changes = invert(system, iteration, summary, problem.model)
    if known and not (gappy or problem.no_response.any()):
        estimate = known.complete(np.asarray(summary.products))
    else:
        estimate = _apply(problem, summary, system, inverse, lazy, progress)
        if known and gappy:
            summary = fill(problem, summary, system, estimate)
    describe = partial(effects_of, problem, summary, tunings, system, inverse, gappy=gappy > 0)
    if lazy:
        return Solution(describe(), estimate, gappy, None, changes)
    effects, flat = describe(estimate), estimate.reshape(len(estimate), -1)
    lost = int(np.sum(np.isnan(flat[0, :: domain.geometry.size]) & summary.gappy))
    return Solution(effects, system.readout(flat).reshape(-1, *domain.shape), gappy, lost, changes)


def invert(
    system: System, iteration: Backfitting | None, summary: Summary, model: Model
) -> tuple[Any, FloatArray | None]:
    """Return the system's solution or what an `iteration` applies in its place, and its changes."""
    if iteration is None:
        return system.solution(summary.means.size), None
    inverse, changes = iteration.solve(system, centre(gram_factor(summary, model), model.weights))
    return inverse[system.heights], changes


def _apply(
    problem: Problem,
    summary: Summary,
    system: System,
    inverse: Any,
    lazy: bool,
    progress: bool | None,
) -> Any:
    """Return the heights ``(heights, *shape)`` or, if `lazy`, the components themselves.

    With gaps, each cell's range of every smooth predictor follows them.
    """
    model, responses = problem.model, problem.responses
    read = partial(apply_operator, responses, problem.weights, lazy=lazy, progress=progress)
    estimator_of = partial(Estimator.of, system, used=model.rows, shape=responses.data.shape)
    rows = system.points if lazy else len(system.heights)
    if not summary.gappy.any():
        estimator = estimator_of(system.components(inverse) if lazy else inverse)
        if lazy and estimator.after is not None:
            return read(estimator.operator, finish=Completion(estimator.after), rows=rows)
        return estimator.complete(read(estimator.operator))
    # With gaps each cell has a system of its own, so the pass sums the right-hand sides.
    most, needed = int(summary.observed_by_element.max()), model.null_space.parameters + 1
    if most < needed:
        raise undetermined(f"none has more than {most}, and the terms need {needed}")
    sums = estimator_of(None)
    solver, curves = CellSolver(system, model.null_space, model.rows), rankings(model)
    finish = Completion(sums.after, solver, lazy, curves)
    estimate = read(sums.operator, finish=finish, rows=rows + 2 * len(curves))
    if not lazy and np.isnan(estimate[0]).all():
        raise undetermined("each lacks a level of a factor, or the spread of a predictor")
    return estimate


def effects_of(
    problem: Problem,
    summary: Summary,
    tunings: Sequence[Tuning],
    system: System,
    inverse: Any,
    heights: FloatArray | None = None,
    *,
    gappy: bool,
) -> list[Effect]:
    """Describe the terms by the fit to the Gram factor, and by all cells' `heights` if given."""
    model, factor = problem.model, gram_factor(summary, problem.model)
    fitted = inverse @ system.moments(factor)
    if system.is_large:
        diagnostics = diagnose_large(system, fitted, summary.variance, model.dependants)
    else:
        grams = [
            fitted[part] @ fitted[part].T if heights is None else problem.domain.gram(heights[part])
            for part in spans([basis.heights for basis in system.bases])
        ]
        diagnostics = diagnose(system, grams, summary.variance, model.dependants)
    edges = choose_edges(model, system, fitted, factor, problem.dates, gappy=gappy)
    column_sums = [system.column_sums[part] for part in system.parts[1:]]
    return list(
        map(Effect.of, model.terms, system.bases[1:], tunings, diagnostics, edges, column_sums)
    )
