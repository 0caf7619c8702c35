"""The options of a fit, and the steps that they steer between the two passes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.backfitting import Backfitting
from hsfd.core.factor import centre
from hsfd.core.system import System
from hsfd.model.binding import Model
from hsfd.model.folding import Rule, check_seed, read_rule
from hsfd.model.notices import warn
from hsfd.model.problem import Problem
from hsfd.model.selection import Selection
from hsfd.model.survey import Survey
from hsfd.model.tuning import check_search, select

_TIGHT = Backfitting(tol=1e-26, max_iter=100_000, relative=True)


@dataclass(frozen=True, eq=False)
class Solved:
    """A tuned system.

    Attributes
    ----------
    solution
        Its inverse, or what the iteration applies in place of that.
    changes
        The iteration's history, if there was one.
    """

    selection: Selection
    system: System
    solution: FloatArray
    changes: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class Procedure:
    """How to get from samples to a solved system; a fit and each fold of a comparison share it."""

    terms: Any
    rule: Rule | None
    search: str
    iteration: Backfitting | None
    seed: int

    @classmethod
    def read(
        cls,
        da: xr.DataArray,
        problem: Problem,
        *,
        terms: Any,
        cv: Any,
        search: str,
        solver: Backfitting | str,
        seed: int,
    ) -> Self:
        """Check the options of ``fit`` that have these names."""
        check_seed(seed)
        if not isinstance(solver, Backfitting) and solver not in ("direct", "backfitting"):
            raise ValueError(
                f"solver must be 'direct', 'backfitting' or hsfd.Backfitting(...), not {solver!r}."
            )
        if problem.samples.alignment.scope == "none":
            warn(
                "stamps='end' changes nothing, as it holds for time axes with bounds and none has "
                "any. Mark each axis that it should hold for: da.time.attrs['stamps'] = 'end'."
            )
        named = _TIGHT if solver == "backfitting" else None
        rule = None if cv is None else read_rule(cv, da, problem.samples)
        return cls(terms, rule, search, solver if isinstance(solver, Backfitting) else named, seed)

    def bind(self, problem: Problem) -> Model:
        """Put the terms on the samples in use."""
        model = Model.bind(self.terms, problem.samples.predictors, problem.weights, problem.domain)
        check_search(model, self.search)
        return model

    def survey(self, problem: Problem, progress: bool | None, *, tuned: bool = False) -> Survey:
        """Make the first pass, for a model that is `tuned` already or not."""
        # The default rule always works on a sketch, so that it chooses alike for either solver.
        exact = self.rule is not None or (tuned and self.iteration is not None)
        return Survey.of(problem, exact=exact, seed=self.seed, progress=progress)

    def select(self, survey: Survey, model: Model) -> Selection:
        """Cross-validate the model's candidates."""
        extent = survey.problem.domain.extent(survey.scan.observed_by_element > 0)
        samples, factor = survey.problem.samples, survey.factor(model) / np.sqrt(extent or 1)
        return select(model, samples, factor, rule=self.rule, search=self.search, seed=self.seed)

    def solve(self, survey: Survey, model: Model, *, score: bool = False) -> Solved:
        """Tune and solve. With `score`, cross-validate even if there is nothing to choose."""
        tune = score or not model.is_tuned
        selection = self.select(survey, model) if tune else Selection.given(model)
        system = model.system(selection.tunings)
        if self.iteration is None:
            return Solved(selection, system, system.inverse)
        centred = centre(survey.factor(model), model.weights)
        return Solved(selection, system, *self.iteration.solve(system, centred))
