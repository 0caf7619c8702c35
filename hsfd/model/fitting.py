"""From a response and its predictors to a `Fit`, in one pass or two."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.backfitting import Backfitting
from hsfd.inputs import Align, Alignment, Stamps
from hsfd.model.assembly import assemble
from hsfd.model.binding import Model
from hsfd.model.estimation import Estimator, estimate
from hsfd.model.fit import Fit
from hsfd.model.problem import Problem
from hsfd.model.procedure import Procedure, Solved
from hsfd.model.selection import Selection
from hsfd.model.survey import Survey
from hsfd.passes import single_threaded_blas
from hsfd.spaces import Space


def fit(
    da: xr.DataArray,
    X: Any,
    *,
    dim: Hashable | None = None,
    space: Space | str = "l2",
    terms: Any = None,
    weights: Any = None,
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
        DataArray or Series, or a 2-D DataArray (sample, predictor).
    dim
        The sample dimension, if `X` does not show it. All others form the domain.
    space
        A space such as ``Simplex("fuel")``, or ``"l2"``, ``"density"`` or ``"simplex"``.
    terms
        A mapping from predictor name to term, or one `Smooth` for all continuous predictors.
        Other numbers and times are smooth, and labels and two-valued numbers categorical.
    weights
        One non-negative weight per sample. Only ratios matter, and 0 leaves a sample out.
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
    compute
        If False the components stay lazy, and read the source until `Fit.compute`.
    progress
        Whether to show a progress bar; by default only for long passes.
    seed
        Fixes the folds, and the sketch of a large domain.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)
    >>> da = xr.DataArray(np.outer(x, [1, 2]), dims=("sample", "slot"))
    >>> da.hsbf.fit({"x": x}).predict({"x": [0.5]}).values.round(6)
    array([[0.5, 1. ]])
    """
    times = Alignment(align, stamps)
    problem = Problem.of(da, X, dim=dim, space=space, terms=terms, weights=weights, align=times)
    procedure = Procedure.read(
        da, problem, terms=terms, cv=cv, search=search, solver=solver, seed=seed
    )
    with single_threaded_blas():
        model = procedure.bind(problem)
        if model.is_tuned and compute and cv is None and procedure.iteration is None:
            survey, model, solved, levels = _read_once(procedure, problem, model, progress)
        else:
            survey, levels = procedure.survey(problem, progress, tuned=model.is_tuned), None
            model = procedure.bind(survey.problem) if survey.problem.no_response.any() else model
            solved = procedure.solve(survey, model, score=cv is not None)
        if levels is None:
            levels = estimate(survey, model, solved, lazy=not compute, progress=progress)
        survey.problem.warn_of_omissions()
        return assemble(survey, model, solved, levels, lazy=not compute)


def _read_once(
    procedure: Procedure, problem: Problem, model: Model, progress: bool | None
) -> tuple[Survey, Model, Solved, FloatArray | None]:
    """Survey and estimate in one pass; the levels are None if gaps call for a second."""
    system = model.system()
    estimator = Estimator.of(problem, model, system, system.inverse[system.levels])
    survey = Survey(*problem.scan(operator=estimator.operator, progress=progress))
    if survey.problem.no_response.any():
        model = procedure.bind(survey.problem)
        return survey, model, procedure.solve(survey, model), None
    levels = None if survey.gappy.any() else estimator.complete(np.asarray(survey.scan.products))
    return survey, model, Solved(Selection.given(model), system, system.inverse), levels
