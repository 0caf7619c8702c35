"""From a response and its predictors to a `Fit`: prepare, summarise, select, solve."""

from collections.abc import Hashable, Sequence
from typing import Any, Literal

import xarray as xr

from hsfd.fitting import by_operator, by_records
from hsfd.inputs.alignment import Align, Alignment, Stamps
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
from hsfd.sbf.backfitting import Backfitting, read_solver
from hsfd.sbf.estimating_equation import require_dense
from hsfd.selection.gram_factor import factor_width
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.selection.stand_ins import StandIns
from hsfd.spaces.space import Space
from hsfd.streaming.scheduling import single_threaded_blas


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
    >>> import numpy as np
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
        return fit_problem(problem, selector, iteration, compute=compute, progress=progress)


def fit_problem(
    problem: Problem,
    selector: Selector,
    iteration: Backfitting | None = None,
    *,
    compute: bool = True,
    progress: bool | None = False,
) -> Fit:
    """Take the other three steps.

    With predictors by cell, weights by cell or Huber's loss, the fit is no linear map that all
    cells share. Then some cells stand in for the Gram factor, and each is solved on its record.
    """
    check_solver(problem, iteration)
    selector.check_size(problem.model)
    selects = selector.rule is not None or not problem.model.is_tuned

    # 2. Summarise, in the first read. With nothing to choose, it applies the solution too.
    is_known = compute and not (selects or iteration or problem.is_by_cell)
    known = by_operator.known_estimator(problem) if is_known else None
    exact = selector.rule is not None or (iteration is not None and not selects)
    summary = problem.first_pass(
        operator=known.operator if known else None,
        factor_width=None
        if problem.is_by_cell
        else factor_width(problem.samples.size, exact=exact),
        seed=selector.sketch_seed,
        progress=progress,
    )
    problem, stand_ins = problem.checked(summary), None
    if problem.is_by_cell:
        stand_ins = StandIns.read(problem, summary, progress)
    elif not known:
        summary = selector.fill(problem, summary, progress)  # a read, if a sketch has gaps

    # 3. Select the bandwidths and degrees, without a read.
    if stand_ins:
        selection, stand_ins = stand_ins.select(selector)
    elif selects:
        selection = selector.select(problem, summary, problem.model)
    else:
        selection = Selection.given(problem.model)

    # 4. Solve the estimating equation, in the last read.
    options: dict[str, Any] = {"lazy": not compute, "progress": progress}
    if stand_ins:
        solution = by_records.solve(stand_ins, selection.tunings, **options)
    else:
        solution = by_operator.solve(
            problem, summary, selection.tunings, iteration, known, **options
        )
    problem.warn_of_omissions()
    return solution.as_fit(problem, summary, selection)


def check_solver(problem: Problem, iteration: Backfitting | None) -> None:
    """Refuse a model that is too large for its solver, or one that the iteration cannot take."""
    if problem.is_by_cell and iteration:
        raise ValueError(
            "The backfitting iteration cannot take predictors by cell, weights by cell or "
            "loss='huber'. Leave solver='direct', which gives the same estimate."
        )
    if problem.is_by_cell or iteration:
        require_dense(problem.model.starting_size)
