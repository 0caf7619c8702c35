"""The errors that a fit makes in its training samples, with and without having seen them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import GOLDEN, FloatArray, IntArray, as_run
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.inputs.predictors import Predictor
from hsfd.problem import CellModel, Records, out_of_fold_residuals
from hsfd.results.effects import Effect, encode_on_grid
from hsfd.results.fit import Fit
from hsfd.sbf.cells import CellSolver
from hsfd.streaming.regression import flat_dtype
from hsfd.streaming.responses import Responses
from hsfd.terms.bins import Bins
from hsfd.terms.model import Model

_STRETCH, _LEAST_STRETCHES = 32, 4

# A predictor by cell is kept as its rank among so many equal parts.
RANKS = 64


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
        If given, what makes `held_out` on first use, which saves most of the time where none
        comes. Until then that and, where all cells share their terms, `errors` are responses.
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

    def in_sample(self, fit: Fit) -> FloatArray:
        """Return `errors`, even while they are pending."""
        if not self.pending or fit.training.by_cell:
            return self.errors
        values = [(e, x[self.rows]) for e, x in zip(fit.effects, self.values, strict=True)]
        fitted = fit._placed(values, len(self.rows), "auto", intercept=True).flat()
        fitted = fitted.reshape(self.errors.shape)
        return np.subtract(self.errors, fitted, out=fitted).astype(self.errors.dtype, copy=False)


def refitted(
    fit: Fit, predictors: dict[str, Predictor], weights: FloatArray, kept: TrainingErrors
) -> TrainingErrors:
    """Turn kept responses into the errors of refits at the fit's bandwidths."""
    model = Model.bind(fit.terms, predictors, weights, fit.domain)
    solver = CellSolver(model.system(), model.null_space, model.rows)
    cells, responses = kept.cells, kept.held_out
    if (
        kept.errors.shape[1] <= budgets.NARROW_CELLS
        and kept.errors.size <= budgets.RESIDUAL_VALUES
        and len(kept.rows) == len(weights)
    ):
        cells = np.flatnonzero(~np.isnan(fit.coefficients[0]))
        responses = kept.errors[as_run(np.argsort(kept.rows))][:, as_run(cells)].astype(np.float64)
    return replace(kept, cells=cells, held_out=_out_of_fold(solver, responses, kept.folds))


def refitted_by_cell(model: CellModel, records: Records, kept: TrainingErrors) -> TrainingErrors:
    """Add the errors out of fold of the picked `records`, where each cell has its own system."""
    return replace(kept, held_out=out_of_fold_residuals(model, records, kept.folds))


def shared_values(fit: Fit, predictors: dict[str, Predictor], count: int) -> list[FloatArray]:
    """Return the predictors ``(count, k)`` of each term that all cells share, or else zeros."""
    shared = [encode_on_grid(effect, predictors) for effect in fit.effects if not effect.by_cell]
    return shared or [np.zeros((count, 1))]


def own_predictor(effect: Effect, values: FloatArray) -> FloatArray:
    """Take the first predictor by cell from those of a term, ``(..., k)``."""
    return values[..., effect.predictors.index(effect.by_cell[0])]


def rank_edges(values: FloatArray) -> FloatArray:
    """Return the values that cut a sample into at most `RANKS` equal parts."""
    return np.unique(np.quantile(values, np.arange(RANKS) / RANKS, method="lower"))[1:]


def ranks(edges: FloatArray, values: FloatArray) -> np.ndarray:
    """Number the part that each value lies in."""
    return np.searchsorted(edges, values, side="right").astype(np.uint8)


def rows_to_keep(time: TimeSteps, responses: Responses) -> IntArray:
    """Choose all rows in their runs' order or, if they are too large, stretches of them."""
    count, itemsize = len(time), flat_dtype(responses).itemsize
    size = math.prod(responses.data.shape[1:]) * itemsize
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
    weighted = np.where(missing, 0, responses) * system.design.weights[:, None]
    held = folds == np.unique(folds)[:, None]
    moments = [system.columns(np.flatnonzero(own)).T @ weighted[own] for own in held]
    bits, total = np.packbits(missing, axis=0), sum(moments)
    for own, part in zip(held, moments, strict=True):
        heights = solver(total - part, bits | np.packbits(own)[:, None])
        responses[own] -= system.evaluation(np.flatnonzero(own)) @ heights
    return responses
