"""Prediction bands, calibrated on the out-of-fold residuals of a sample of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from hsfd.core import folds
from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.gaps import GapSolver
from hsfd.core.uncertainty import outcomes
from hsfd.core.uncertainty.modes import Bins
from hsfd.core.uncertainty.noise import Noise
from hsfd.inference.record import encode
from hsfd.inputs import Predictor
from hsfd.model.binding import Model
from hsfd.model.effects import Extrapolation, design_matrix
from hsfd.model.fit import Fit
from hsfd.passes import expand, map_elements, single_threaded_blas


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
        Of the samples in use, in time order.
    block
        The length of the folds' blocks, or None to follow the residuals.
    """

    fit: Fit
    predictors: dict[str, Predictor]
    weights: FloatArray
    binnings: Sequence[Bins]
    noise: Noise
    picked: Picked
    block: int | None
    seed: int

    def band(self, X: Any, level: float, extrapolate: Extrapolation) -> xr.Dataset:
        """Return the prediction and its limits for each row of `X`."""
        from scipy.sparse import csr_array

        fit, domain = self.fit, self.fit.domain
        samples, (term, errors) = fit.read(X), self._calibration
        shares: FloatArray
        if term is None:
            shares, variances = np.ones((samples.size, 1)), self.noise.overall[None]
        else:
            shares = self.binnings[term].at(encode(fit.effects[term], samples.predictors))
            noise = self.noise
            variances = outcomes.moderated(noise.variances[term], noise.counts[term], noise.overall)
        ndim = domain.element_ndim
        design = design_matrix(fit.effects, samples.predictors, extrapolate)
        centres = expand(design, fit.coefficients, element_ndim=ndim, lazy=fit.training.chunked)
        scales = expand(
            csr_array(shares),
            variances.reshape(-1, *domain.shape),
            finish=np.sqrt,
            element_ndim=ndim,
            chunks=getattr(centres, "chunks", None),
        )
        results = {"estimate": map_elements(domain.geometry.project, centres, element_ndim=ndim)}
        for name, probability in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
            limit = outcomes.Limit(domain.geometry, errors, probability)
            results[name] = map_elements(limit, centres, scales, element_ndim=ndim)
        units = {} if domain.units is None else {"units": domain.units}
        words = {"estimate": "prediction", "lower": "lower limit", "upper": "upper limit"}
        variables = {
            name: domain.label(
                values,
                {samples.dim: None},
                name=name,
                attrs={"long_name": words[name], **units},
                coords=samples.coords,
            )
            for name, values in results.items()
        }
        return xr.Dataset(variables, attrs={"level": level})

    @cached_property
    def _calibration(self) -> tuple[int | None, FloatArray]:
        """Return the term that the spread follows, if any, and the standardised errors."""
        residuals, labels = self._residuals()
        cells, size = self.picked.cells, self.fit.domain.geometry.size
        noisy = self.noise.noisy[cells]
        variances = np.tile(self.noise.overall[cells], (len(labels), 1))
        term = None
        if noisy.any():
            own = self.picked.residuals[:, noisy]
            shapes = [
                outcomes.out_of_fold_variances(bins, own, labels) / np.nanmean(own**2, axis=0)
                for bins in self.noise.bins
            ]
            term = outcomes.best_shape(own, shapes)
            variances[:, noisy] *= 1.0 if term is None else shapes[term]
        elements = (residuals / np.sqrt(variances)).reshape(len(labels), -1, size)
        # Constant cells would only pull the quantiles of the others towards zero.
        errors = elements[:, noisy.reshape(-1, size).any(axis=1) | ~noisy.any()].reshape(-1, size)
        return term, errors[~np.isnan(errors).any(axis=1)]

    def _residuals(self) -> tuple[FloatArray, IntArray]:
        """Refit the picked cells at the fit's bandwidths, without each of ten folds of blocks."""
        fit, count = self.fit, len(self.weights)
        rho = max(self.noise.memory.typical, 0)
        length = self.block or round(1 + 12 * rho / (1 - rho))
        length = max(min(length, count // folds.DEFAULT_FOLDS), 1)
        labels = folds.dealt_blocks(count, length, self.seed)
        with single_threaded_blas():
            model = Model.bind(fit.terms, self.predictors, self.weights, fit.domain)
            solver = GapSolver(model.system(), model.skeleton, model.rows)
            residuals = outcomes.out_of_fold_residuals(solver, self.picked.responses, labels)
        if np.isnan(residuals).all():
            raise ValueError(
                "No fold can be predicted from the others, so a prediction band cannot be "
                "calibrated. Merge the rarest levels, leave the penalty on, or give more samples."
            )
        return residuals, labels
