"""Every fold's predictions and errors, from reads of the responses that all folds share."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from hsfd.compare.method import FoldFit, Tile
from hsfd.core import reductions
from hsfd.core.arrays import FloatArray
from hsfd.core.geometry import Geometry
from hsfd.core.slabs import ElementSum
from hsfd.model.problem import Problem
from hsfd.passes import project, read_elements
from hsfd.passes.elements import sum_elements


def out_of_fold(problem: Problem, fits: Iterable[FoldFit]) -> tuple[Any, FloatArray]:
    """Return predictions ``(n, *shape)``, lazy for chunked data, and squared errors ``(n,)``."""
    responses, geometry = problem.responses, problem.domain.geometry
    if responses.chunked:
        fits = tuple(fits)
        prediction = _by_tile(problem, partial(_prediction, geometry, fits))
        return prediction, _errors(problem, _by_tile(problem, partial(_residual, geometry, fits)))
    # With a single tile each fit is used once, and thousands of folds need no more memory than one.
    tile = _whole_tile(problem)
    fitted = _fitted(fits, tile)
    errors = _errors(problem, _difference(geometry, tile, fitted).reshape(responses.data.shape))
    return geometry.project_cells(fitted).reshape(responses.data.shape), errors


def _whole_tile(problem: Problem) -> Tile:
    values = read_elements(problem.responses, np.arange(len(problem.domain.measure)))
    values = values.reshape(len(values), -1)
    values[problem.weights == 0] = 0
    missing = np.isnan(values)
    values[missing] = 0
    return Tile(values, np.packbits(missing, axis=0))


def _by_tile(problem: Problem, function: Callable[[Tile], FloatArray]) -> Any:
    from scipy.sparse import eye_array

    identity = eye_array(problem.samples.size, format="csc")
    finish = partial(_on_tile, function)
    return project(problem.responses, problem.weights, identity, finish=finish, lazy=True)


def _on_tile(
    function: Callable[[Tile], FloatArray], values: FloatArray, missing_bits: np.ndarray
) -> FloatArray:
    return function(Tile(values, missing_bits))


def _fitted(fits: Iterable[FoldFit], tile: Tile) -> FloatArray:
    fitted = np.full(tile.values.shape, np.nan)
    for fit in fits:
        fitted[fit.held_out] = fit.predict(tile)
    return fitted


def _prediction(geometry: Geometry, fits: Iterable[FoldFit], tile: Tile) -> FloatArray:
    return geometry.project_cells(_fitted(fits, tile))


def _residual(geometry: Geometry, fits: Iterable[FoldFit], tile: Tile) -> FloatArray:
    return _difference(geometry, tile, _fitted(fits, tile))


def _difference(geometry: Geometry, tile: Tile, fitted: FloatArray) -> FloatArray:
    difference = tile.values - geometry.as_predicted(fitted)
    difference[tile.missing] = np.nan
    return difference


def _errors(problem: Problem, residuals: Any) -> FloatArray:
    """Average each sample's squared residual over the elements where it is known."""
    domain, outer = problem.domain, problem.responses.outer_shape
    task = ElementSum(
        kernel=partial(_square, domain.geometry),
        count=1,
        shape=(),
        axes=tuple(range(1, 1 + len(outer))),
        element_ndim=domain.element_ndim,
    )
    measure = domain.measure.reshape(1, *outer, *[1] * domain.element_ndim)
    means = sum_elements(task, [residuals, measure], partial(reductions.average, Geometry()))
    return np.asarray(means) / domain.space.extent(domain.geometry)


def _square(geometry: Geometry, residuals: FloatArray) -> FloatArray:
    return geometry.dot(residuals, residuals)
