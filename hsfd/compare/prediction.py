"""Every fold's predictions and errors, from reads of the responses that all folds share."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.compare.method import Cells, FoldFit
from hsfd.geometry import Geometry
from hsfd.problem.problem import Problem
from hsfd.spaces.elements import apply, weighted_sum
from hsfd.streaming.passes import apply_operator, read_elements
from hsfd.streaming.scheduling import compute_if_local


def out_of_fold(problem: Problem, fits: Iterable[FoldFit]) -> tuple[Any, FloatArray]:
    """Return predictions ``(n, *shape)``, lazy for chunked data, and squared errors ``(n,)``."""
    responses, geometry = problem.responses, problem.domain.geometry
    if responses.chunked:
        fits = tuple(fits)
        prediction = _by_tile(problem, partial(_prediction, geometry, fits))
        return prediction, errors_of(problem, _by_tile(problem, partial(_residual, geometry, fits)))
    # Each fit is used once, so thousands of folds need no more memory than one.
    cells = _all_cells(problem)
    fitted = _fitted(fits, cells)
    errors = errors_of(problem, _difference(geometry, cells, fitted).reshape(responses.data.shape))
    return geometry.project_cells(fitted).reshape(responses.data.shape), errors


def _all_cells(problem: Problem) -> Cells:
    values = read_elements(problem.responses, np.arange(len(problem.domain.measure)))
    values = values.reshape(len(values), -1)
    values[problem.weights == 0] = 0
    missing = np.isnan(values)
    values[missing] = 0
    return Cells(values, np.packbits(missing, axis=0))


def _by_tile(problem: Problem, function: Callable[[Cells], FloatArray]) -> Any:
    from scipy.sparse import eye_array

    identity = eye_array(problem.samples.size, format="csc")
    finish = partial(_on_tile, function)
    return apply_operator(problem.responses, problem.weights, identity, finish=finish, lazy=True)


def _on_tile(
    function: Callable[[Cells], FloatArray], values: FloatArray, missing_bits: np.ndarray
) -> FloatArray:
    return function(Cells(values, missing_bits))


def _fitted(fits: Iterable[FoldFit], cells: Cells) -> FloatArray:
    fitted = np.full(cells.values.shape, np.nan)
    for fit in fits:
        fitted[fit.held_out] = fit.predict(cells)
    return fitted


def _prediction(geometry: Geometry, fits: Iterable[FoldFit], cells: Cells) -> FloatArray:
    return geometry.project_cells(_fitted(fits, cells))


def _residual(geometry: Geometry, fits: Iterable[FoldFit], cells: Cells) -> FloatArray:
    return _difference(geometry, cells, _fitted(fits, cells))


def _difference(geometry: Geometry, cells: Cells, fitted: FloatArray) -> FloatArray:
    difference = cells.values - geometry.as_predicted(fitted)
    difference[cells.missing] = np.nan
    return difference


def errors_of(problem: Problem, residuals: Any) -> FloatArray:
    """Average each sample's squared residual over the elements where it is known."""
    domain, shape = problem.domain, problem.responses.outer_shape
    outer, element_dims = domain.dims[: len(shape)], domain.space.element_dims
    flat = xr.Variable((problem.samples.dims[0], *domain.dims), residuals)
    squares = apply(domain.geometry.square, flat, element_dims=element_dims, to_number=True)
    measure = xr.Variable(outer, domain.measure.reshape(shape))
    means = weighted_sum(squares, over=outer, weights=[measure], average=True)
    return np.asarray(compute_if_local(means.data)) / domain.space.extent(domain.geometry)
