"""Prediction bands, calibrated on the out-of-fold residuals of a sample of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.dependence import DEFAULT_FOLDS
from hsfd.geometry import Geometry
from hsfd.inference.errors import Bins, Errors
from hsfd.inference.record import encode
from hsfd.inputs.predictors import Predictor
from hsfd.results.effects import design_matrix
from hsfd.results.fit import Fit
from hsfd.results.labelling import label_along_samples
from hsfd.sbf.cells import GapSolver
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.elements import map_elements
from hsfd.streaming.expansion import expand
from hsfd.streaming.scheduling import single_threaded_blas
from hsfd.terms.model import Model

_MOST_ERRORS = 1000

# In log-likelihood per cell: what a variance that follows a term must gain over a constant one.
_WORTHWHILE = 2.0


# In samples: how much a cell's overall variance counts in each bin of a fold.
_PRIOR_COUNT = 8.0


@dataclass(frozen=True, eq=False)
class Picked:
    """The m cells of some whole elements, with their responses and series residuals ``(n, m)``."""

    cells: IntArray
    responses: FloatArray
    residuals: FloatArray


@dataclass(frozen=True, eq=False)
class Forecaster:
    """What prediction bands need.

    Attributes
    ----------
    predictors, weights
        Of the samples in use.
    block
        The length of the folds' blocks, or None to follow the residuals.
    """

    fit: Fit
    predictors: dict[str, Predictor]
    weights: FloatArray
    binnings: Sequence[Bins]
    errors: Errors
    picked: Picked
    block: int | None
    seed: int

    def band(self, X: Any, level: float, extrapolate: Extrapolation) -> xr.Dataset:
        """Return the prediction and its limits for each row of `X`."""
        from scipy.sparse import csr_array

        fit, domain = self.fit, self.fit.domain
        samples, (term, errors) = fit._read(X), self._calibration
        shares: FloatArray
        if term is None:
            shares, variances = np.ones((samples.size, 1)), self.errors.overall[None]
        else:
            shares = self.binnings[term].at(encode(fit.effects[term], samples.predictors))
            variances = moderated(self.errors, term)
        ndim = domain.element_ndim
        design = design_matrix(fit.effects, samples.predictors, extrapolate, fit.coefficients)
        centres = expand(design, fit.coefficients, element_ndim=ndim, lazy=fit.training.chunked)
        layout: Any = {"element_ndim": ndim, "chunks": getattr(centres, "chunks", None)}
        inside = expand(csr_array(shares), variances.reshape(-1, *domain.shape), **layout)
        scales = np.sqrt(inside * expand(design.inflation_by_cell(), fit.coefficients, **layout))
        results = {"estimate": map_elements(domain.geometry.project, centres, element_ndim=ndim)}
        for name, probability in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
            limit = Limit(domain.geometry, errors, probability)
            results[name] = map_elements(limit, centres, scales, element_ndim=ndim)
        words = {"estimate": "prediction", "lower": "lower limit", "upper": "upper limit"}
        variables = {
            name: label_along_samples(domain, values, samples, name=name, long_name=words[name])
            for name, values in results.items()
        }
        return xr.Dataset(variables, attrs={"level": level})

    @cached_property
    def _calibration(self) -> tuple[int | None, FloatArray]:
        """Return the term that the spread follows, if any, and the standardised errors."""
        residuals, labels = self._residuals()
        cells, size = self.picked.cells, self.fit.domain.geometry.size
        noisy = self.errors.noisy[cells]
        variances = np.tile(self.errors.overall[cells], (len(labels), 1))
        term = None
        if noisy.any():
            own = self.picked.residuals[:, noisy]
            shapes = [
                out_of_fold_variances(bins, own, labels) / np.nanmean(own**2, axis=0)
                for bins in self.errors.bins
            ]
            term = best_shape(own, shapes)
            variances[:, noisy] *= 1.0 if term is None else shapes[term]
        elements = (residuals / np.sqrt(variances)).reshape(len(labels), -1, size)
        # Constant cells would only pull the quantiles of the others towards zero.
        errors = elements[:, noisy.reshape(-1, size).any(axis=1) | ~noisy.any()].reshape(-1, size)
        return term, errors[~np.isnan(errors).any(axis=1)]

    def _residuals(self) -> tuple[FloatArray, IntArray]:
        """Refit the picked cells at the fit's bandwidths, without each of ten folds of blocks."""
        fit, units, serial = self.fit, self.errors.units, self.errors.serial
        length = self.block or (units.block_length(serial.persistence) if serial else 1)
        labels = units.folds(max(min(length, units.count // DEFAULT_FOLDS), 1), self.seed)
        with single_threaded_blas():
            model = Model.bind(fit.terms, self.predictors, self.weights, fit.domain)
            solver = GapSolver(model.system(), model.null_space, model.rows)
            residuals = out_of_fold_residuals(solver, self.picked.responses, labels)
        if np.isnan(residuals).all():
            raise ValueError(
                "No fold can be predicted from the others, so a prediction band cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        return residuals, labels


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


def moderated(errors: Errors, term: int) -> FloatArray:
    """Draw the bins' variances towards the overall one, as `out_of_fold_variances` does."""
    variances, counts = errors.variances[term], errors.counts[term]
    return (variances * counts + _PRIOR_COUNT * errors.overall) / (counts + _PRIOR_COUNT)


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
        if size == 1:  # an increasing map of a quantile is the quantile of the map
            return self.geometry.project(predictions + scales * self._quantile(self.errors, 0))
        picks = np.linspace(0, len(self.errors) - 1, min(len(self.errors), _MOST_ERRORS))
        errors = self.errors[picks.astype(int)]
        centres, spreads = predictions.reshape(-1, 1, size), scales.reshape(-1, 1, size)
        limits = np.full((len(centres), size), np.nan)
        known = np.flatnonzero(~np.isnan(centres + spreads).any(axis=(1, 2)))
        step = max(budgets.BATCH_VALUES // errors.size, 1)
        for start in range(0, len(known), step):
            rows = known[start : start + step]
            outcomes = self.geometry.project(centres[rows] + spreads[rows] * errors)
            limits[rows] = self._quantile(outcomes, 1)
        return limits.reshape(predictions.shape)

    def _quantile(self, values: FloatArray, axis: int) -> FloatArray:
        # With this plotting position, a new exchangeable value falls below with that probability.
        return np.asarray(np.quantile(values, self.probability, axis=axis, method="weibull"))
