"""How well a fit does in each cell, from sums over the samples."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.problem.problem import Problem
from hsfd.results.function import AdditiveFunction
from hsfd.results.labelling import along, label_flat
from hsfd.results.residuals import flat_residuals
from hsfd.sbf.evaluation import Extrapolation
from hsfd.streaming.blockwise import sum_over_samples
from hsfd.streaming.scheduling import compute_if_local

_LONG_NAMES = {
    "count": "number of samples with a response and a prediction",
    "bias": "mean of predicted minus observed",
    "rmse": "root mean squared error",
    "r2": "coefficient of determination",
    "explained": "share of the variance that the other terms leave",
}
_UNITS = {"count": "1", "r2": "1", "explained": "1"}
# A variance below this share of the mean square is rounding error.
_ROUNDING = 1e-12


def score(fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation) -> xr.Dataset:
    """Compare the responses with their predictions, whole and without each term."""
    domain, samples, terms = fit.domain, problem.samples, fit._groups()
    if "term" in domain.dims:
        raise ValueError("'term' names a dimension of the response. Rename it and refit.")
    if not samples.size:
        raise ValueError("The response has no samples to score. Check the selection.")
    errors = flat_residuals(fit, problem, extrapolate)
    chunks, centred = getattr(errors, "chunks", None), partial(_with_responses, domain.geometry)
    found = [
        sum_over_samples(centred, errors, problem.responses.data, fit.coefficients[:1], rows=6)
    ]
    effect = None
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they have been given
        for effects in terms.values():
            effect = fit._only(effects)._flat(samples, extrapolate, chunks, out=effect)
            found.append(sum_over_samples(_without_term, errors, effect, rows=3))
    sums = compute_if_local(np.concatenate(found))
    counts, totals, squares = sums[0::3], sums[1::3], sums[2::3]

    known = np.where(counts > 0, counts, np.nan)
    means, squares = totals / known, squares / known
    variances = squares - means**2
    # Of a response that never varies, there is nothing to explain.
    varies = variances > _ROUNDING * squares
    to_explain = np.where(varies & varies[1], variances, np.nan)
    values = {
        "count": counts[0].astype(np.int64),
        "bias": -means[0],
        "rmse": np.sqrt(squares[0]),
        "r2": 1 - squares[0] / to_explain[1],
    }
    explained = {"explained": 1 - variances[0] / to_explain[2:]}
    by_term = along({"term": xr.Variable("term", list(terms))})
    scores = label_flat(domain, values, along({}), _LONG_NAMES, _UNITS)
    return scores.assign(label_flat(domain, explained, by_term, _LONG_NAMES, _UNITS))


def _with_responses(
    geometry: Geometry, errors: FloatArray, responses: FloatArray, intercept: FloatArray
) -> FloatArray:
    """Give the `_sums` of the errors, and of the responses where they have one."""
    with np.errstate(all="ignore"):  # the errors have refused any invalid response
        flat = geometry.encode(responses.astype(np.float64, copy=False).reshape(-1, geometry.size))
    # Less the intercept, lest a large mean cost their variance its digits.
    centred, own = flat.reshape(errors.shape) - intercept, _sums(errors)
    if own[0].min(initial=len(errors)) < len(errors):
        centred[np.isnan(errors)] = np.nan
    return np.concatenate([own, _sums(centred)])


def _without_term(errors: FloatArray, effect: FloatArray) -> FloatArray:
    return _sums(errors + effect)


def _sums(values: FloatArray) -> FloatArray:
    """Count, sum and square the values that are not NaN, over the samples."""
    sums = np.empty((3, *values.shape[1:]))
    sums[0], sums[1] = len(values), np.einsum("i...->...", values)
    if np.isnan(sums[1]).any():
        missing = np.isnan(values)
        values = np.where(missing, 0, values)
        sums[0] -= missing.sum(axis=0, dtype=np.int32)
        sums[1] = np.einsum("i...->...", values)
    sums[2] = np.einsum("i...,i...->...", values, values)
    return sums
