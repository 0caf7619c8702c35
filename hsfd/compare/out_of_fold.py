"""Every fold's predictions and errors, from reads of the responses that all folds share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Self

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.geometry import Geometry
from hsfd.problem import Problem
from hsfd.results.residuals import flat_responses
from hsfd.spaces.elements import apply, map_elements, weighted_sum
from hsfd.streaming.passes import apply_operator
from hsfd.streaming.scheduling import compute_if_local


@dataclass(frozen=True, eq=False)
class Cells:
    """All samples of some cells.

    Attributes
    ----------
    values
        ``(n, t)`` flat coordinates; 0 in a gap and in a sample that is left out.
    missing_bits
        The gaps, packed along samples.
    """

    values: FloatArray
    missing_bits: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Take all cells of responses in memory."""
        geometry, data = problem.domain.geometry, problem.responses.data
        with np.errstate(all="ignore"):  # a sample that is left out may be invalid
            values = geometry.encode(np.asarray(data, np.float64).reshape(-1, geometry.size))
        values, unused = values.reshape(len(data), -1), (problem.weights == 0)[:, None]
        if not (unused.any() or np.isnan(values).any()):
            return cls(values, np.zeros((-(-len(data) // 8), values.shape[1]), np.uint8))
        missing = np.isnan(values) & ~unused
        return cls(np.where(missing | unused, 0, values), np.packbits(missing, axis=0))

    @cached_property
    def missing(self) -> BoolArray:
        """``(n, t)``: the gaps."""
        return np.unpackbits(self.missing_bits, axis=0, count=len(self.values)).view(bool)

    @cached_property
    def incomplete(self) -> BoolArray:
        """``(t,)``: the cells with any gap."""
        return np.asarray(self.missing_bits.any(axis=0))

    def missing_bits_in(self, rows: IntArray) -> np.ndarray:
        """Return the packed gaps as a pass over only the samples at `rows` would."""
        kept = np.zeros(len(self.values), bool)
        kept[rows] = True
        return np.asarray(self.missing_bits & np.packbits(kept)[:, None])


class FoldFit(Protocol):
    """A method trained without the samples at `held_out`."""

    @property
    def held_out(self) -> IntArray:
        """``(m,)``: positions among all samples."""

    def predict(self, cells: Cells) -> FloatArray:
        """Return the held-out samples' flat coordinates, ``(m, t)``."""


@dataclass(frozen=True, eq=False)
class Predicted:
    """A fold that has its flat predictions ``(m, *shape)`` from reads of its own."""

    held_out: IntArray
    flat: Any

    def predict(self, cells: Cells) -> FloatArray:
        """Return those of all cells."""
        return np.asarray(self.flat).reshape(len(self.flat), -1)


Trainer = Callable[[IntArray], FoldFit]
"""Tunes and trains a method without the given samples. It does not read the responses."""


def check_fold_count(problem: Problem, count: int) -> None:
    """Refuse more fits than a lazy result can keep."""
    samples = np.count_nonzero(problem.weights)
    if problem.responses.chunked and count > (limit := budgets.MOST_LAZY_WEIGHTS // samples):
        raise ValueError(
            f"{count:,} folds of {samples:,} samples are too many for chunked data, where the "
            f"limit is {limit:,}. Use fewer folds, or load the response."
        )


@contextmanager
def blaming(words: Callable[[], str]) -> Iterator[None]:
    """Say in which fit an error arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{words()}: {error}") from error


def is_chunked(problem: Problem) -> bool:
    """Tell whether the responses, or any predictors or weights by cell, are in chunks."""
    return problem.responses.chunked or any(own.values.chunked for own in problem.arrays_by_cell)


def out_of_fold(problem: Problem, fits: Iterable[Any]) -> tuple[Any, FloatArray]:
    """Return predictions ``(n, *shape)``, lazy for chunked data, and squared errors ``(n,)``.

    The `fits` are `FoldFit`. For chunked data by cell, they must be `Predicted`.
    """
    geometry, shape = problem.domain.geometry, problem.responses.data.shape
    if not is_chunked(problem):
        # Each fit is used once, so thousands of folds need no more memory than one.
        fitted = _fitted(fits, cells := Cells.of(problem))
        residuals, prediction = _residuals(geometry, cells, fitted), geometry.project_cells(fitted)
        return prediction.reshape(shape), _errors(problem, residuals.reshape(shape))
    fits = tuple(fits)
    if problem.is_by_cell:
        rows, places = np.concatenate([fit.held_out for fit in fits]), np.full(shape[0], -1)
        places[rows] = np.arange(len(rows))
        flat = np.concatenate([*(fit.flat for fit in fits), np.full((1, *shape[1:]), np.nan)])[
            places
        ]
        each = partial(map_elements, element_ndim=problem.domain.element_ndim)
        residuals = flat_responses(problem) - each(geometry.as_predicted, flat)
        return each(geometry.project, flat), _errors(problem, residuals)
    from scipy.sparse import eye_array

    identity = eye_array(shape[0], format="csc")
    prediction, residuals = (
        apply_operator(problem.responses, problem.weights, identity, finish=finish, lazy=True)
        for finish in (partial(_on_tile, geometry, fits, subtract) for subtract in (False, True))
    )
    return prediction, _errors(problem, residuals)


def _on_tile(
    geometry: Geometry,
    fits: Iterable[FoldFit],
    subtract: bool,
    values: FloatArray,
    bits: np.ndarray,
) -> FloatArray:
    fitted = _fitted(fits, cells := Cells(values, bits))
    return _residuals(geometry, cells, fitted) if subtract else geometry.project_cells(fitted)


def _fitted(fits: Iterable[FoldFit], cells: Cells) -> FloatArray:
    fitted = np.full(cells.values.shape, np.nan)
    for fit in fits:
        fitted[fit.held_out] = fit.predict(cells)
    return fitted


def _residuals(geometry: Geometry, cells: Cells, fitted: FloatArray) -> FloatArray:
    residuals = cells.values - geometry.as_predicted(fitted)
    if cells.incomplete.any():
        residuals[cells.missing] = np.nan
    return residuals


def _errors(problem: Problem, residuals: Any) -> FloatArray:
    """Average each sample's squared residual over the elements where it is known."""
    domain, shape = problem.domain, problem.responses.outer_shape
    outer, element_dims = domain.dims[: len(shape)], domain.space.element_dims
    flat = xr.Variable((problem.samples.dims[0], *domain.dims), residuals)
    squares = apply(domain.geometry.square, flat, element_dims=element_dims, to_number=True)
    measure = xr.Variable(outer, domain.measure.reshape(shape))
    means = weighted_sum(squares, over=outer, weights=[measure], average=True)
    return np.asarray(compute_if_local(means.data)) / domain.space.extent(domain.geometry)
