"""The errors that a fit makes in its training samples, with and without having seen them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.inference.errors import Bins
from hsfd.inference.timeline import Clock, Timeline
from hsfd.inputs.predictors import Predictor
from hsfd.results.fit import Fit
from hsfd.sbf.cells import GapSolver
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.streaming.expansion import expand
from hsfd.streaming.regression import flat_dtype
from hsfd.streaming.responses import Responses
from hsfd.terms.model import Model

_STRETCH, _LEAST_STRETCHES = 32, 4


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingErrors:
    """The errors of the n samples in use: of all in m cells, and of u of them in all cells.

    Attributes
    ----------
    values, binnings
        Each term's predictors ``(n, k)`` as numbers, and its bins.
    cells, held_out, folds
        The cells of some whole elements, their errors ``(n, m)`` out of fold, and the folds.
    rows, errors
        Some samples, run by run in time order, and their in-sample errors ``(u, cells)``.
    variances, counts
        For each term, ``(bins, cells)``: the variance over all n, and its degrees of freedom.
        They may be empty, and then `errors` stand for all.
    predictors, weights
        If given, `held_out` and `errors` still hold the responses, until `resolved` is called.
    refits
        If given, it is what gives `held_out` from the folds, when `resolved` is called.
    """

    clock: Clock
    timeline: Timeline
    values: Sequence[FloatArray]
    binnings: Sequence[Bins]
    cells: IntArray
    held_out: FloatArray
    folds: IntArray
    rows: IntArray
    errors: FloatArray
    variances: Sequence[FloatArray] = ()
    counts: Sequence[FloatArray] = ()
    predictors: dict[str, Predictor] | None = None
    weights: FloatArray | None = None
    refits: Callable[[IntArray], FloatArray] | None = None

    def resolved(self, fit: Fit) -> Self:
        """Turn responses into errors: the fit's, and those of refits at its bandwidths."""
        if self.refits:
            return replace(self, held_out=self.refits(self.folds), refits=None)
        if self.predictors is None or self.weights is None:
            return self
        model = Model.bind(fit.terms, self.predictors, self.weights, fit.domain)
        solver = GapSolver(model.system(), model.null_space, model.rows)
        held_out = out_of_fold_residuals(solver, self.held_out, self.folds)
        queries = [e.query(x[self.rows]) for e, x in zip(fit.effects, self.values, strict=True)]
        design = Evaluation.of([Query.intercept(len(self.rows)), *queries])
        fitted = expand(design, fit.coefficients).reshape(self.errors.shape)
        errors = np.subtract(self.errors, fitted, out=fitted).astype(self.errors.dtype, copy=False)
        return replace(self, held_out=held_out, errors=errors, predictors=None, weights=None)


def rows_to_keep(timeline: Timeline, responses: Responses) -> IntArray:
    """Choose all rows in their runs' order or, if they are too large, stretches of them."""
    count, size = (
        len(timeline),
        math.prod(responses.data.shape[1:]) * flat_dtype(responses).itemsize,
    )
    stretches = max(budgets.FIELD_BYTES // (size * _STRETCH), _LEAST_STRETCHES)
    if count <= stretches * _STRETCH:
        return timeline.order
    # One in each part of the record, at places that no cycle lines up with.
    part, places = count // stretches, np.arange(stretches) * (5**0.5 - 1) / 2 % 1
    starts = np.arange(stretches) * part + (places * (part - _STRETCH)).astype(int)
    return timeline.order[np.add.outer(starts, np.arange(_STRETCH)).ravel()]


def out_of_fold_residuals(solver: GapSolver, responses: FloatArray, folds: IntArray) -> FloatArray:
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
