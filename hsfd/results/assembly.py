"""Putting a `Fit` together from what the passes and the tuning found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.problem.problem import Problem
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.results.summary import Training
from hsfd.sbf.diagnostics import diagnose, diagnose_large
from hsfd.sbf.estimating_equation import System, spans
from hsfd.selection.continuation import choose_edges
from hsfd.selection.gram_factor import gram_factor
from hsfd.selection.search import Selection
from hsfd.streaming.first_pass import Summary


def assemble(
    problem: Problem,
    summary: Summary,
    selection: Selection,
    system: System,
    solution: Any,
    changes: FloatArray | None,
    estimate: Any,
) -> Fit:
    """Describe the terms and the training. `estimate` is the heights, or lazy components."""
    model, domain = problem.model, problem.domain
    parts = spans([basis.heights for basis in system.bases])
    factor = gram_factor(summary, model)
    # The fit of the Gram factor has the same summary, and needs no pass.
    stand_in = solution @ system.moments(factor)
    is_lazy = not isinstance(estimate, np.ndarray)
    if system.is_large:
        diagnostics = diagnose_large(system, stand_in, summary.variance, model.dependants)
    else:
        grams = [
            stand_in[p] @ stand_in[p].T if is_lazy else domain.gram(estimate[p]) for p in parts
        ]
        diagnostics = diagnose(system, grams, summary.variance, model.dependants)
    coefficients, undetermined = estimate, None
    if not is_lazy:
        flat = estimate.reshape(len(estimate), -1)
        coefficients = system.readout(flat).reshape(-1, *domain.shape)
        undetermined = int(np.sum(np.isnan(flat[0, :: domain.geometry.size]) & summary.gappy))
    gappy = int(summary.gappy.sum())
    edges = choose_edges(model, system, stand_in, factor, problem.dates, gappy=gappy > 0)
    column_sums = [system.column_sums[part] for part in system.parts[1:]]
    by_term = model.terms, system.bases[1:], selection.tunings, diagnostics, edges, column_sums
    effects = [Effect.of(*parts) for parts in zip(*by_term, strict=True)]
    fit = finished(problem, summary, selection, effects, coefficients, gappy, undetermined)
    if changes is None:
        return fit
    iterations = pd.RangeIndex(1, len(changes) + 1, name="iteration")
    return replace(fit, changes=pd.DataFrame(changes, iterations, [e.name for e in effects]))


def finished(
    problem: Problem,
    summary: Summary,
    selection: Selection,
    effects: Sequence[Effect],
    coefficients: Any,
    gappy: int,
    undetermined: int | None,
) -> Fit:
    """Describe the training, in which so many elements were `gappy`, or `undetermined` too."""
    model, domain, samples = problem.model, problem.domain, problem.samples
    training = Training(
        dim=samples.dim,
        align=samples.alignment.period,
        stamps=samples.alignment.stamps,
        unbounded=bool(samples.alignment.unbounded),
        samples=samples.size,
        used=len(model.rows),
        units=str(problem.units),
        value_range=summary.value_range,
        gappy_cells=gappy,
        undetermined_cells=undetermined,
        cv_rule=selection.rule,
        cv_error=selection.error,
        cv_is_exact=selection.is_exact,
        block=selection.block,
        chunked=problem.responses.chunked,
        loss=problem.loss,
        by_cell=problem.is_by_cell,
    )
    weights = None if problem.given_weights is None else samples.label(problem.given_weights)
    return Fit(
        domain=domain,
        effects=tuple(effects),
        coefficients=coefficients,
        projections=problem.projections,
        training=training,
        weights=problem.cell_weights.source if problem.cell_weights else weights,
        groups=_group_numbers(problem),
        trials=selection.trials,
        changes=None,
    )


def _group_numbers(problem: Problem) -> xr.DataArray | None:
    if problem.units.kind != "group":
        return None
    numbers = np.full(problem.samples.size, -1)
    numbers[problem.model.rows] = problem.units.of_sample
    return problem.samples.label(numbers)
