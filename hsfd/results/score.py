"""How well a fit does in each cell, from sums over the samples."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray
from hsfd.problem import Problem
from hsfd.results.function import AdditiveFunction
from hsfd.results.labelling import along, label_flat
from hsfd.results.residuals import flat_responses
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.elements import map_elements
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
    responses = flat_responses(problem)
    chunks = getattr(responses, "chunks", None)
    errors = map_elements(
        lambda flat, fitted: flat - domain.geometry.as_predicted(fitted),
        responses,
        fit._flat(samples, extrapolate, chunks, observed=True),
        element_ndim=domain.element_ndim,
    )
    missing = np.isnan(errors)

    def sums(first: Any, second: Any) -> Any:
        return sum_over_samples(_sums, missing, first, second, rows=3)

    # The responses less the intercept, lest a large mean cost their variance its digits.
    found = [sums(errors, 0 * fit.coefficients[:1]), sums(responses, -fit.coefficients[:1])]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # they have been given
        parts = (fit._only(effects) for effects in terms.values())
        found += [sums(errors, part._flat(samples, extrapolate, chunks)) for part in parts]
    counts, totals, squares = compute_if_local(np.stack(found, axis=1))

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


def _sums(missing: BoolArray, first: FloatArray, second: FloatArray) -> FloatArray:
    """Count, sum and square ``first + second`` over the samples that are not `missing`."""
    values, sums = first + second, np.empty((3, *missing.shape[1:]))
    sums[0] = len(missing)
    if missing.any():
        np.copyto(values, 0, where=missing)
        sums[0] -= missing.sum(axis=0, dtype=np.int32)
    sums[1], sums[2] = np.einsum("i...->...", values), np.einsum("i...,i...->...", values, values)
    return sums
