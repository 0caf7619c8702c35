"""The spread of new responses around a prediction, from out-of-fold residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.gaps import GapSolver
from hsfd.core.geometry import Geometry

_MOST_ERRORS = 1000
# In log-likelihood per cell: what a variance that follows a term must gain over a constant one.
_WORTHWHILE = 2.0
_SLAB_VALUES = 2**21
# In samples: how much a cell's overall variance counts in each bin of a fold.
_PRIOR_COUNT = 8.0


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
        levels = solver(columns.T @ np.where(hidden, 0, responses), np.packbits(hidden, axis=0))
        residuals[held] = responses[held] - evaluation[held] @ levels
    return residuals


def out_of_fold_variances(bins: FloatArray, residuals: FloatArray, folds: IntArray) -> FloatArray:
    """Predict each squared residual ``(n, t)`` from those of the other folds in its bins."""
    seen, squares = ~np.isnan(residuals), np.nan_to_num(residuals) ** 2
    overall = squares.sum(axis=0) / seen.sum(axis=0).clip(1)
    sums, counts = bins.T @ squares + _PRIOR_COUNT * overall, bins.T @ seen + _PRIOR_COUNT
    variances = np.empty_like(squares)
    for fold in range(folds.max() + 1):
        held = folds == fold
        own = bins[held]
        variances[held] = own @ ((sums - own.T @ squares[held]) / (counts - own.T @ seen[held]))
    return variances


def best_shape(residuals: FloatArray, shapes: Sequence[FloatArray]) -> int | None:
    """Pick the relative variances that suit residuals ``(n, t)``; None if a constant will do."""
    sizes = np.abs(residuals) / np.sqrt(np.nanmean(residuals**2, axis=0) / 2)
    # The Laplace likelihood, which one wild residual does not sway.
    gains = [np.nansum(sizes * (1 - shape**-0.5) - np.log(shape) / 2) for shape in shapes]
    return int(np.argmax(gains)) if max(gains) > _WORTHWHILE * residuals.shape[1] else None


def moderated(variances: FloatArray, counts: FloatArray, overall: FloatArray) -> FloatArray:
    """Draw the bins' variances towards the overall one, as `out_of_fold_variances` does."""
    return (variances * counts + _PRIOR_COUNT * overall) / (counts + _PRIOR_COUNT)


@dataclass(frozen=True, eq=False)
class Limit:
    """One end of a prediction band, as a function of predictions and their scales.

    Attributes
    ----------
    errors
        ``(count, size)``: standardised out-of-fold residuals of whole elements.
    """

    geometry: Geometry
    errors: FloatArray
    probability: float

    def __call__(self, predictions: FloatArray, scales: FloatArray) -> FloatArray:
        """Return the quantile of each value of the valid responses around ``(..., size)``."""
        size = self.geometry.size
        if size == 1:
            return predictions + scales * self._quantile(self.errors, 0)
        picks = np.linspace(0, len(self.errors) - 1, min(len(self.errors), _MOST_ERRORS))
        errors = self.errors[picks.astype(int)]
        centres, spreads = predictions.reshape(-1, 1, size), scales.reshape(-1, 1, size)
        limits = np.full((len(centres), size), np.nan)
        known = np.flatnonzero(~np.isnan(centres + spreads).any(axis=(1, 2)))
        step = max(_SLAB_VALUES // errors.size, 1)
        for start in range(0, len(known), step):
            rows = known[start : start + step]
            outcomes = self.geometry.project(centres[rows] + spreads[rows] * errors)
            limits[rows] = self._quantile(outcomes, 1)
        return limits.reshape(predictions.shape)

    def _quantile(self, values: FloatArray, axis: int) -> FloatArray:
        # With this plotting position, a new exchangeable value falls below with that probability.
        return np.asarray(np.quantile(values, self.probability, axis=axis, method="weibull"))
