"""Observed minus predicted, in flat coordinates."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, split_evenly
from hsfd.problem import Problem, invalid_response
from hsfd.spaces.elements import apply, checked, weighted_sum
from hsfd.streaming.expansion import expand
from hsfd.streaming.first_pass import Fault
from hsfd.streaming.scheduling import compute_if_local

# In memory, the temporaries of this many values at a time stay in the processor's cache.
_STRIP_VALUES = 2**16


def residuals(problem: Problem, design: Any, coefficients: Any) -> Any:
    """Return the residuals as vectors of the space, ``(n, *shape)``; lazy for chunked data."""
    vectors = _map_residuals(problem.domain.geometry.decode, problem, design, coefficients)
    return compute_if_local(vectors.data)


def mean_squared_error(problem: Problem, design: Any, coefficients: Any) -> float:
    """Average each element's squared error over its observed samples, and then the elements."""
    domain = problem.domain
    squares = _map_residuals(domain.geometry.square, problem, design, coefficients, to_number=True)
    by_element = weighted_sum(squares, [], [problem.samples.dim], average=True)
    means = np.asarray(compute_if_local(by_element.data)).ravel()
    if not (extent := domain.extent(~np.isnan(means))):
        raise ValueError(
            "No sample has both a response and a prediction, so there is no error to average. "
            "Check the response and X for missing values."
        )
    return float(np.nansum(means * domain.measure)) / extent


def _map_residuals(
    function: Callable[[FloatArray], FloatArray],
    problem: Problem,
    design: Any,
    coefficients: Any,
    *,
    to_number: bool = False,
) -> xr.Variable:
    """Apply `function` to the flat coordinates of each residual, refusing invalid responses."""
    domain, samples, responses = problem.domain, problem.samples, problem.responses
    geometry, element_dims = domain.geometry, domain.space.element_dims

    def error(code: int, position: dict[Hashable, int]) -> ValueError:
        sample, *place = position.values()
        cell = int(np.ravel_multi_index(place, domain.shape)) if place else 0
        return invalid_response(domain, samples, Fault(sample, cell, code))

    def of_residuals(observed: FloatArray, fitted: FloatArray) -> FloatArray:
        result = np.empty((*fitted.shape[:-1], 1 if to_number else geometry.size))
        for rows in split_evenly(len(fitted), max(_STRIP_VALUES // fitted[0].size, 1)):
            flat = geometry.encode(observed[rows].astype(np.float64, copy=False))
            result[rows] = function(flat - geometry.as_predicted(fitted[rows]))
        return result

    dims = (samples.dim, *domain.dims)
    chunks = responses.data.chunks if responses.chunked else None
    fitted = expand(design, coefficients, element_ndim=responses.element_ndim, chunks=chunks)
    observed = checked(xr.Variable(dims, responses.data), element_dims, geometry.faults, error)
    arrays = observed, xr.Variable(dims, fitted)
    return apply(of_residuals, *arrays, element_dims=element_dims, to_number=to_number)
