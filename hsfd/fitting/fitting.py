"""From a response and its predictors to a `Fit`: prepare, summarise, select, solve."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.fitting.by_cell import fit_by_cell, require_direct
from hsfd.inputs.alignment import Align, Alignment, Stamps
from hsfd.problem.problem import Problem, undetermined
from hsfd.results.assembly import assemble
from hsfd.results.fit import Fit
from hsfd.sbf.backfitting import Backfitting, read_solver
from hsfd.sbf.cells import CellSolver, parameters
from hsfd.sbf.estimating_equation import System, require_dense
from hsfd.sbf.estimator import Completion, Estimator
from hsfd.selection.continuation import rankings
from hsfd.selection.gram_factor import centre, factor_width, fill_sketch, gram_factor
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.spaces.space import Space
from hsfd.streaming.first_pass import Summary
from hsfd.streaming.passes import apply_operator
from hsfd.streaming.scheduling import single_threaded_blas
from hsfd.terms.model import Model


def fit(
    da: xr.DataArray,
    X: Any,
    *,
    dim: Hashable | Sequence[Hashable] | None = None,
    space: Space | str = "l2",
    terms: Any = None,
    weights: Any = None,
    groups: Any = None,
    loss: Literal["squared", "huber"] = "squared",
    cv: Any = None,
    search: Literal["cbs", "grid"] = "cbs",
    solver: Backfitting | Literal["direct", "backfitting"] = "direct",
    align: Align = "exact",
    stamps: Stamps | None = None,
    compute: bool = True,
    progress: bool | None = None,
    seed: int = 0,
) -> Fit:
    """Fit an additive model by Bochner smooth backfitting (Jeon and Park 2020).

    The model is ``Y = m0 + m1(X1) + ... + md(Xd) + error``, where the response and every
    component's values are whole curves, fields, densities or compositions.

    Parameters
    ----------
    X
        The predictors: a Dataset, a DataFrame, a mapping of names to 1-D arrays, a named 1-D
        DataArray or Series, or a 2-D DataArray (sample, predictor). One that also has dimensions
        of the response's domain is by cell: each cell is regressed on its own values.
    dim
        The sample dimension, if `X` does not show it, or several such as ``("member", "time")``.
        A predictor may lie along any of them. All others form the domain.
    space
        A space such as ``Simplex("fuel")``, or the name of one, such as ``"l2"`` or ``"positive"``.
    terms
        A mapping from predictor name to term, or one `Smooth` for all continuous predictors.
        Other numbers and times are smooth, and labels and two-valued numbers categorical.
    weights
        One non-negative weight per sample. Only ratios matter, and 0 leaves a sample out.
        A DataArray may vary by cell too.
    groups
        A label per sample, or the name of a sample dimension or coordinate. Samples of one group
        may be correlated in any way, and groups are independent. By default samples that share a
        date may be, and dates serially.
    loss
        ``"huber"`` downweights outlying values, or whole elements in a space that has them.
    cv
        None for the default rule, which allows for serial correlation; a number of shuffled
        folds; ``"loo"``; `Blocks`; or one fold label per sample.
    search
        ``"cbs"`` improves one term at a time; ``"grid"`` tries all combinations.
    solver
        ``"direct"``, a `Backfitting`, or ``"backfitting"`` for that with a tight tolerance.
    align
        Match samples to `X` by exact label, or by ``"day"``, ``"month"`` or ``"year"``.
    stamps
        Whether a time stamp marks the ``"start"`` or the ``"end"`` of its interval. It is needed
        under a coarse `align` for an axis with CF bounds whose stamps all lie between two periods.
        If there is none, it holds for the response.
    compute
        If False the components stay lazy, and read the source until `Fit.compute`.
    progress
        Whether to show a progress bar; by default only for long passes.
    seed
        Fixes the folds of `cv`, and their sketch of a large domain. The default rule ignores it.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)
    >>> da = xr.DataArray(np.outer(x, [1, 2]), dims=("sample", "slot"))
    >>> da.hsbf.fit({"x": x}).predict({"x": [0.5]}).values.round(6)
    array([[0.5, 1. ]])
    """
    with single_threaded_blas():
        # 1. Prepare: match the predictors to the samples, and give each its term.
        samples: dict[str, Any] = {"dim": dim, "weights": weights, "groups": groups}
        times = Alignment(align, stamps)
        problem = Problem.of(da, X, space=space, terms=terms, loss=loss, align=times, **samples)
        selector = Selector.of(da, problem.samples, cv=cv, search=search, seed=seed)
        iteration = read_solver(solver)
        if problem.is_by_cell or iteration:
            require_dense(problem.model.starting_size)
        if problem.is_by_cell:
            require_direct(iteration)
            return fit_by_cell(problem, selector, progress)
        model = problem.model
        selector.check_size(model)

        # 2. Summarise, in the first read. With nothing to choose, it applies the solution too.
        selects = cv is not None or not model.is_tuned
        known = None if selects or iteration or not compute else _known_estimator(problem)
        exact = cv is not None or (iteration is not None and not selects)
        summary = problem.first_pass(
            operator=known.operator if known else None,
            factor_width=factor_width(problem.samples.size, exact=exact),
            seed=selector.sketch_seed,
            progress=progress,
        )
        problem = problem.checked(summary)
        model, is_complete = problem.model, not (summary.gappy.any() or problem.no_response.any())
        if not known:
            summary = selector.fill(problem, summary, progress)  # a read, if a sketch has gaps

        # 3. Select the bandwidths and degrees, from the summary alone.
        selection = selector.select(problem, summary, model) if selects else Selection.given(model)

        # 4. Solve the estimating equation, and apply the solution in the second read.
        system = model.system(selection.tunings)
        solution, changes = solve(system, iteration, summary, model)
        if known and is_complete:
            estimate = known.complete(np.asarray(summary.products))
        else:
            estimate = _second_pass(problem, summary, system, solution, not compute, progress)
            if known:
                summary = fill_sketch(problem, summary, progress, estimate)  # no read

        problem.warn_of_omissions()
        return assemble(problem, summary, selection, system, solution, changes, estimate)


def solve(
    system: System, iteration: Backfitting | None, summary: Summary, model: Model
) -> tuple[Any, FloatArray | None]:
    """Return the system's solution or what an `iteration` applies in its place, and its changes."""
    if iteration is None:
        return system.solution(summary.means.size), None
    inverse, changes = iteration.solve(system, centre(gram_factor(summary, model), model.weights))
    return inverse[system.heights], changes


def _known_estimator(problem: Problem) -> Estimator:
    system, shape = problem.model.system(), problem.responses.data.shape
    return Estimator.of(system, system.solution(math.prod(shape[1:])), problem.model.rows, shape)


def _second_pass(
    problem: Problem,
    summary: Summary,
    system: System,
    solution: Any,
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
        estimator = estimator_of(system.components(solution) if lazy else solution)
        if lazy and estimator.after is not None:
            return read(estimator.operator, finish=Completion(estimator.after), rows=rows)
        return estimator.complete(read(estimator.operator))
    # With gaps each cell has a system of its own, so the pass sums the right-hand sides.
    most, needed = int(summary.observed_by_element.max()), parameters(model.null_space) + 1
    if most < needed:
        raise undetermined(f"none has more than {most}, and the terms need {needed}")
    sums = estimator_of(None)
    solver, curves = CellSolver(system, model.null_space, model.rows), rankings(model)
    finish = Completion(sums.after, solver, lazy, curves)
    estimate = read(sums.operator, finish=finish, rows=rows + 2 * len(curves))
    if not lazy and np.isnan(estimate[0]).all():
        raise undetermined("each lacks a level of a factor, or the spread of a predictor")
    return estimate
