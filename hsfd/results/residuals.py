"""Observed minus predicted, in flat coordinates."""

from functools import partial
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs.alignment import Samples
from hsfd.problem import Problem, invalid_response
from hsfd.spaces import Domain, reductions
from hsfd.streaming.elements import fill_elements, sum_elements
from hsfd.streaming.expansion import expand
from hsfd.streaming.first_pass import Fault
from hsfd.streaming.scheduling import compute_if_local
from hsfd.streaming.slabs import ElementMap, ElementSum


def residuals(problem: Problem, design: Any, coefficients: Any) -> Any:
    """Return the residuals as vectors of the space, ``(n, *shape)``; lazy for chunked data."""
    domain = problem.domain
    task = ElementMap(
        kernel=partial(_write_vector, domain.geometry),
        dtype=np.float64,
        element_ndim=domain.element_ndim,
        checks=[partial(_check, domain, problem.samples)],
    )
    arrays = _observed_and_fitted(problem, design, coefficients)
    return compute_if_local(fill_elements(task, arrays))


def mean_squared_error(problem: Problem, design: Any, coefficients: Any) -> float:
    """Average each element's squared error over its observed samples, and then the elements."""
    domain = problem.domain
    task = ElementSum(
        kernel=partial(_square, domain.geometry),
        count=2,
        shape=(),
        axes=(0,),
        element_ndim=domain.element_ndim,
        checks=[partial(_check, domain, problem.samples)],
    )
    equally = np.ones((1,) * (1 + len(domain.shape)))
    arrays = [*_observed_and_fitted(problem, design, coefficients), equally]
    means = np.asarray(sum_elements(task, arrays, partial(reductions.average, Geometry()))).ravel()
    if not (extent := domain.extent(~np.isnan(means))):
        raise ValueError(
            "No sample has both a response and a prediction, so there is no error to average. "
            "Check the response and X for missing values."
        )
    return float(np.nansum(means * domain.measure)) / extent


def _observed_and_fitted(problem: Problem, design: Any, coefficients: Any) -> list[Any]:
    responses = problem.responses
    chunks = responses.data.chunks if responses.chunked else None
    fitted = expand(design, coefficients, element_ndim=responses.element_ndim, chunks=chunks)
    return [responses.data, fitted]


def _difference(geometry: Geometry, observed: FloatArray, fitted: FloatArray) -> FloatArray:
    return geometry.encode(observed.astype(np.float64, copy=False)) - geometry.as_predicted(fitted)


def _write_vector(
    geometry: Geometry, observed: FloatArray, fitted: FloatArray, *, out: FloatArray
) -> None:
    out[...] = geometry.decode(_difference(geometry, observed, fitted))


def _square(geometry: Geometry, observed: FloatArray, fitted: FloatArray) -> FloatArray:
    difference = _difference(geometry, observed, fitted)
    return geometry.dot(difference, difference)


def _check(domain: Domain, samples: Samples, values: FloatArray, origin: tuple[int, ...]) -> None:
    if (codes := domain.geometry.faults(values)).any():
        *place, part = np.unravel_index(np.argmax(codes != 0), codes.shape)
        sample, *outer = np.add(place, origin)
        element = np.ravel_multi_index(outer, domain.shape[: len(outer)]) if outer else 0
        cell = int(element * domain.geometry.size + part)
        raise invalid_response(
            domain, samples, Fault(int(sample), cell, int(codes[(*place, part)]))
        )
