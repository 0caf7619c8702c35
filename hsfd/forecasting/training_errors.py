"""The errors that a fit makes in its training samples, with and without having seen them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import GOLDEN, FloatArray, IntArray
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.inputs.predictors import Predictor
from hsfd.problem import CellModel, Records, out_of_fold_residuals
from hsfd.results.effects import encode_on_grid
from hsfd.results.fit import Fit
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.streaming.expansion import expand
from hsfd.streaming.regression import flat_dtype
from hsfd.streaming.responses import Responses
from hsfd.terms.bins import Bins
from hsfd.terms.model import Model

_STRETCH, _LEAST_STRETCHES = 32, 4

# What the joins between blocks may take from a lag-1 autocorrelation.
_LOST_CORRELATION = 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingErrors:
    """The errors of the n samples in use: of all in m cells, and of u of them in all cells.

    Attributes
    ----------
    values, binnings
        Each shared term's predictors ``(n, k)`` as numbers, and its bins.
    cells, held_out, folds
        The cells of some whole elements, their errors ``(n, m)`` out of fold, and the folds.
    rows, errors
        Some samples, run by run in time order, and their in-sample errors ``(u, cells)``.
    variances, counts
        For each term, ``(bins, cells)``: the variance over all n, and its degrees of freedom.
        They may be empty, and then `errors` stand for all.
    edges, ranks
        For each term by cell, the edges of equal parts of its predictor, and the part that each
        of `errors` lies in.
    pending
        If given, what finishes these on first use. It saves most of the time where none comes.
    """

    time_axis: TimeAxis
    time: TimeSteps
    values: Sequence[FloatArray]
    binnings: Sequence[Bins]
    cells: IntArray
    held_out: FloatArray
    folds: IntArray
    rows: IntArray
    errors: FloatArray
    variances: Sequence[FloatArray] = ()
    counts: Sequence[FloatArray] = ()
    edges: Sequence[FloatArray] = ()
    ranks: Sequence[IntArray] = ()
    pending: Callable[["TrainingErrors"], "TrainingErrors"] | None = None


def refitted(
    fit: Fit, predictors: dict[str, Predictor], weights: FloatArray, kept: TrainingErrors
) -> TrainingErrors:
    """Turn kept responses into errors: the fit's, and those of refits at its bandwidths."""
    model = Model.bind(fit.terms, predictors, weights, fit.domain)
    solver = CellSolver(model.system(), model.null_space, model.rows)
    cells, responses = kept.cells, kept.held_out
    if (
        kept.errors.shape[1] <= budgets.NARROW_CELLS
        and kept.errors.size <= budgets.RESIDUAL_VALUES
        and len(kept.rows) == len(weights)
    ):
        cells = np.flatnonzero(~np.isnan(fit.coefficients[0]))
        responses = kept.errors[np.argsort(kept.rows)][:, cells].astype(np.float64)
    held_out = _out_of_fold(solver, responses, kept.folds)
    queries = [e.query(x[kept.rows]) for e, x in zip(fit.effects, kept.values, strict=True)]
    design = Evaluation.of([Query.intercept(len(kept.rows)), *queries])
    fitted = expand(design, fit.coefficients).reshape(kept.errors.shape)
    errors = np.subtract(kept.errors, fitted, out=fitted).astype(kept.errors.dtype, copy=False)
    return replace(kept, cells=cells, held_out=held_out, errors=errors, pending=None)


def refitted_by_cell(model: CellModel, records: Records, kept: TrainingErrors) -> TrainingErrors:
    """Add the errors out of fold of the picked `records`, where each cell has its own system."""
    return replace(kept, held_out=out_of_fold_residuals(model, records, kept.folds), pending=None)


def shared_values(fit: Fit, predictors: dict[str, Predictor], count: int) -> list[FloatArray]:
    """Return the predictors ``(count, k)`` of each term that all cells share, or else zeros."""
    return [encode_on_grid(effect, predictors) for effect in fit._shared_effects] or [
        np.zeros((count, 1))
    ]


def unbroken_length(rho: FloatArray) -> int:
    """Return how long blocks must be, for their joins to spare most cells' autocorrelations."""
    return max(math.ceil(np.quantile(np.abs(rho), 0.9) / _LOST_CORRELATION), 1)


def rows_to_keep(time: TimeSteps, responses: Responses) -> IntArray:
    """Choose all rows in their runs' order or, if they are too large, stretches of them."""
    count, size = (
        len(time),
        math.prod(responses.data.shape[1:]) * flat_dtype(responses).itemsize,
    )
    stretches = max(budgets.FIELD_BYTES // (size * _STRETCH), _LEAST_STRETCHES)
    if count <= stretches * _STRETCH:
        return time.order
    # One in each part of the record, at places that no cycle lines up with.
    part, places = count // stretches, np.arange(stretches) * GOLDEN % 1
    starts = np.arange(stretches) * part + (places * (part - _STRETCH)).astype(int)
    return time.order[np.add.outer(starts, np.arange(_STRETCH)).ravel()]


def _out_of_fold(solver: CellSolver, responses: FloatArray, folds: IntArray) -> FloatArray:
    """Predict each fold of ``(n, t)`` from the others; NaN in gaps and where that is impossible."""
    system, missing = solver.system, np.isnan(responses)
    # Shifting spares the solves the digits of a large mean.
    responses = responses - np.nanmean(responses, axis=0)
    columns = system.columns() * system.design.weights[:, None]
    evaluation, residuals = system.evaluation(), np.empty_like(responses)
    for fold in range(folds.max() + 1):
        held = folds == fold
        hidden = missing | held[:, None]
        heights = solver(columns.T @ np.where(hidden, 0, responses), np.packbits(hidden, axis=0))
        residuals[held] = responses[held] - evaluation[held] @ heights
    return residuals
