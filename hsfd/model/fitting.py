"""From a response and its predictors to a `Fit`, in one pass or two."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core import factor as factors
from hsfd.core.backfitting import Backfitting
from hsfd.core.diagnostics import diagnose
from hsfd.core.system import System
from hsfd.model.binding import Model
from hsfd.model.effects import Effect
from hsfd.model.estimation import Estimator, estimate
from hsfd.model.fit import Fit
from hsfd.model.folding import Rule, check_seed, read_rule
from hsfd.model.problem import Problem
from hsfd.model.selection import Selection
from hsfd.model.survey import Survey
from hsfd.model.training import Training
from hsfd.model.tuning import check_search, select
from hsfd.passes import single_threaded_blas
from hsfd.spaces import Space

_TIGHT = Backfitting(tol=1e-26, max_iter=100_000, relative=True)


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
    align: Literal["exact", "day", "month", "year"] = "exact",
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
    check_seed(seed)
    iteration = read_solver(solver)
    problem = Problem.of(da, X, dim=dim, space=space, terms=terms, weights=weights, align=align)
    rule = None if cv is None else read_rule(cv, da, problem.samples, align)
    fitter = _Fitter(terms, rule, search, iteration, align, not compute, progress, seed)
    with single_threaded_blas():
        return fitter.fit(problem)


def read_solver(solver: Backfitting | str) -> Backfitting | None:
    """Return the iteration that ``solver=`` asks for, or None for the direct solve."""
    if isinstance(solver, Backfitting):
        return solver
    if solver not in ("direct", "backfitting"):
        raise ValueError(
            f"solver must be 'direct', 'backfitting' or hsfd.Backfitting(...), not {solver!r}."
        )
    return _TIGHT if solver == "backfitting" else None


@dataclass(frozen=True, eq=False)
class _Fitter:
    """The options of one call."""

    terms: Any
    rule: Rule | None
    search: str
    iteration: Backfitting | None
    align: str
    lazy: bool
    progress: bool | None
    seed: int

    def fit(self, problem: Problem) -> Fit:
        model = self._bind(problem)
        if model.is_tuned and self.rule is None and self.iteration is None and not self.lazy:
            return self._fit_as_given(problem, model)
        exact = self.rule is not None or self.iteration is not None
        survey = Survey.of(problem, exact=exact, seed=self.seed, progress=self.progress)
        model = self._bind(survey.problem) if survey.problem.no_response.any() else model
        factor = survey.factor(model)
        selection = Selection.given(model)
        if self.rule is not None or not model.is_tuned:
            options: dict[str, Any] = {"rule": self.rule, "search": self.search, "seed": self.seed}
            selection = select(model, problem.samples, factor, **options)
        system = model.system(selection.tunings)

        solution, changes = system.inverse, None
        if self.iteration is not None:
            centred = factors.narrow(factors.centre(factor, model.weights))
            solution, changes = self.iteration.solve(system, centred)
        levels = self._estimate(survey, model, system, solution)
        # A lazy fit's summary comes from the fit of its Gram factor.
        embedded = (solution @ system.moments(factor))[system.levels] if self.lazy else None
        return self._assemble(survey, model, system, selection, levels, embedded, changes)

    def _fit_as_given(self, problem: Problem, model: Model) -> Fit:
        """Read once, hoping for complete responses; only gaps need a second pass."""
        system = model.system()
        estimator = Estimator.of(problem, model, system, system.inverse[system.levels])
        survey = Survey(*problem.scan(operator=estimator.operator, progress=self.progress))
        if emptied := survey.problem.no_response.any():
            model = self._bind(survey.problem)
            system = model.system()
        if emptied or survey.gappy.any():
            levels = self._estimate(survey, model, system, system.inverse)
        else:
            levels = estimator.complete(np.asarray(survey.scan.products))
        return self._assemble(survey, model, system, Selection.given(model), levels)

    def _bind(self, problem: Problem) -> Model:
        model = Model.bind(self.terms, problem.samples.predictors, problem.weights, problem.domain)
        check_search(model, self.search)
        return model

    def _estimate(self, survey: Survey, model: Model, system: System, solution: Any) -> Any:
        gaps = bool(survey.gappy.any())
        return estimate(
            survey.problem,
            model,
            system,
            solution,
            gaps=gaps,
            lazy=self.lazy,
            progress=self.progress,
        )

    def _assemble(
        self,
        survey: Survey,
        model: Model,
        system: System,
        selection: Selection,
        levels: Any,
        embedded: np.ndarray | None = None,
        changes: np.ndarray | None = None,
    ) -> Fit:
        problem, domain = survey.problem, survey.problem.domain
        coefficients, undetermined = levels, None
        if embedded is None:
            embedded = domain.embed(levels)
            flat = levels.reshape(len(levels), -1)
            coefficients = system.readout(flat).reshape(-1, *domain.shape)
            unknown = np.isnan(flat[0]).reshape(len(domain.measure), -1)[:, 0]
            undetermined = int(np.sum(unknown & survey.gappy))
        diagnostics = diagnose(system, embedded, survey.scan.variance, model.dependants)
        described = zip(model.terms, system.bases[1:], selection.tunings, diagnostics, strict=True)
        problem.warn_of_omissions()
        samples, given = problem.samples, problem.given_weights
        training = Training(
            dim=samples.dim,
            align=self.align,
            samples=samples.size,
            used=len(model.rows),
            gappy_cells=int(survey.gappy.sum()),
            undetermined_cells=undetermined,
            cv_rule=selection.rule,
            cv_error=selection.error,
            cv_is_exact=survey.is_exact and selection.is_exact,
            block=selection.block,
            chunked=problem.responses.chunked,
        )
        convergence = None
        if changes is not None:
            iterations = pd.RangeIndex(1, len(changes) + 1, name="iteration")
            convergence = pd.DataFrame(changes, iterations, [term.name for term in model.terms])
        return Fit(
            domain=domain,
            effects=tuple(Effect.of(*parts) for parts in described),
            coefficients=coefficients,
            projections=problem.projections,
            training=training,
            weights=None if given is None else xr.DataArray(given, samples.coords, [samples.dim]),
            trials=selection.trials,
            changes=convergence,
        )
