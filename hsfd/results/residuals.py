"""Observed minus predicted, in flat coordinates."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.problem.problem import Problem, invalid_response
from hsfd.results.function import AdditiveFunction
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.elements import Check, apply, weighted_sum
from hsfd.streaming.first_pass import Fault
from hsfd.streaming.scheduling import compute_if_local


def residuals(fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation) -> Any:
    """Return the residuals as vectors of the space, ``(n, *shape)``; lazy for chunked data."""
    vectors = _map_residuals(problem.domain.geometry.decode, fit, problem, extrapolate)
    return compute_if_local(vectors.data)


def remainder(fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation) -> Any:
    """Return the responses less some effects, which unlike predictions may be any vectors."""
    decode, fitted = problem.domain.geometry.decode, _fitted(fit, problem, extrapolate)
    vectors = _map_responses(lambda flat, effect: decode(flat - effect), problem, fitted)
    return compute_if_local(vectors.data)


def flat_residuals(fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation) -> Any:
    """Return the residuals in flat coordinates, ``(n, *shape)``."""
    return _map_residuals(np.asarray, fit, problem, extrapolate).data


def flat_responses(problem: Problem) -> Any:
    """Return the responses in flat coordinates, ``(n, *shape)``, refusing invalid ones."""
    return _map_responses(lambda flat: flat, problem).data


def mean_squared_error(
    fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation
) -> float:
    """Average each element's squared error over its observed samples, and then the elements."""
    domain = problem.domain
    squares = _map_residuals(domain.geometry.square, fit, problem, extrapolate, to_number=True)
    by_element = weighted_sum(squares, over=problem.samples.dims[:1], average=True)
    means = np.asarray(compute_if_local(by_element.data)).ravel()
    if not (extent := domain.extent(~np.isnan(means))):
        raise ValueError(
            "No sample has both a response and a prediction, so there is no error to average. "
            "Check the response and X for missing values."
        )
    return float(np.nansum(means * domain.measure)) / extent


def _fitted(fit: AdditiveFunction, problem: Problem, extrapolate: Extrapolation) -> Any:
    """Return the flat predictions ``(n, *shape)``, in any chunks that the responses have."""
    chunks = getattr(problem.responses.data, "chunks", None)
    return fit._flat(problem.samples, extrapolate, chunks, observed=True)


def _map_residuals(
    function: Callable[[FloatArray], FloatArray],
    fit: AdditiveFunction,
    problem: Problem,
    extrapolate: Extrapolation,
    *,
    to_number: bool = False,
) -> xr.Variable:
    """Apply `function` to the flat coordinates of each residual."""
    geometry, fitted = problem.domain.geometry, _fitted(fit, problem, extrapolate)

    def of_residuals(flat: FloatArray, fitted: FloatArray) -> FloatArray:
        return function(flat - geometry.as_predicted(fitted))

    return _map_responses(of_residuals, problem, fitted, to_number=to_number)


def _map_responses(
    function: Callable[..., FloatArray], problem: Problem, *others: Any, to_number: bool = False
) -> xr.Variable:
    """Apply `function` to each response's flat coordinates and `others`, refusing invalid ones."""
    domain, samples = problem.domain, problem.samples
    geometry, element_dims = domain.geometry, domain.space.element_dims

    def error(code: int, position: dict[Hashable, int]) -> ValueError:
        sample, *place = position.values()
        cell = int(np.ravel_multi_index(place, domain.shape)) if place else 0
        return invalid_response(domain, samples, Fault(sample, cell, code))

    def of_responses(observed: FloatArray, *others: FloatArray) -> FloatArray:
        return function(geometry.encode(observed.astype(np.float64, copy=False)), *others)

    dims = (samples.dims[0], *domain.dims)
    arrays = (xr.Variable(dims, array) for array in (problem.responses.data, *others))
    checks = [Check(geometry.faults, error)]
    return apply(
        of_responses, *arrays, element_dims=element_dims, checks=checks, to_number=to_number
    )
