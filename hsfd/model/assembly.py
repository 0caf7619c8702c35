"""Putting a `Fit` together from what the passes and the tuning found."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core.diagnostics import diagnose
from hsfd.core.system import spans
from hsfd.model.binding import Model
from hsfd.model.effects import Effect
from hsfd.model.fit import Fit
from hsfd.model.procedure import Solved
from hsfd.model.survey import Survey
from hsfd.model.training import Training


def assemble(survey: Survey, model: Model, solved: Solved, estimated: Any, *, lazy: bool) -> Fit:
    """Describe the terms and the training, given the result of `estimate`."""
    problem, system, selection = survey.problem, solved.system, solved.selection
    domain, samples = problem.domain, problem.samples
    parts = spans([basis.levels for basis in system.bases])
    grams: list[np.ndarray]
    if lazy:
        # The fit of the Gram factor has the same summary, and needs no pass.
        stand_in = solved.solution[system.levels] @ system.moments(survey.factor(model))
        grams = [stand_in[part] @ stand_in[part].T for part in parts]
        coefficients, undetermined = estimated, None
    else:
        grams = [domain.gram(estimated[part]) for part in parts]
        flat = estimated.reshape(len(estimated), -1)
        coefficients = system.readout(flat).reshape(-1, *domain.shape)
        undetermined = int(np.sum(np.isnan(flat[0, :: domain.geometry.size]) & survey.gappy))
    diagnostics = diagnose(system, grams, survey.scan.variance, model.dependants)
    described = zip(model.terms, system.bases[1:], selection.tunings, diagnostics, strict=True)
    training = Training(
        dim=samples.dim,
        align=samples.alignment.period,
        stamps=samples.alignment.stamps,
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
    changes, given = None, problem.given_weights
    if solved.changes is not None:
        iterations = pd.RangeIndex(1, len(solved.changes) + 1, name="iteration")
        changes = pd.DataFrame(solved.changes, iterations, [term.name for term in model.terms])
    return Fit(
        domain=domain,
        effects=tuple(Effect.of(*parts) for parts in described),
        coefficients=coefficients,
        projections=problem.projections,
        training=training,
        weights=None if given is None else xr.DataArray(given, samples.coords, [samples.dim]),
        trials=selection.trials,
        changes=changes,
    )
