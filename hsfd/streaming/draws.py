"""Forecasts and draws, in memory or in chunks: columns of a history, and rows taken at random."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, as_run, fit_box, split_evenly
from hsfd.streaming.expansion import Finish, resolve_chunks
from hsfd.streaming.scheduling import compute_if_local

ByCell: TypeAlias = Callable[[FloatArray, IntArray], FloatArray]
Choose: TypeAlias = Callable[[IntArray, IntArray], IntArray]

# Draws that share a chunk share the work on its rows; more would make one draw slow to compute.
_DRAWS_TOGETHER = 16

# NumPy is slow on the rows of a narrower strip. One that leaves the cache anyway is better wide.
_NARROW, _WIDE = 128, 512


def strips(values: FloatArray) -> list[slice]:
    """Cut the cells of ``(n, cells)`` into runs that suit the cache."""
    count, cells = values.shape
    width = max(budgets.CACHE_VALUES // max(4 * count, 1), _NARROW)
    return split_evenly(cells, width if count * width <= budgets.WORK_VALUES else _WIDE)


def read_cells(values: Any, cells: IntArray) -> FloatArray:
    """Read some flat positions ``(n, m)`` of an array ``(n, *shape)``."""
    if isinstance(values, np.ndarray):
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        return flat if len(cells) == flat.shape[1] else flat.take(cells, axis=1)
    if values.ndim > 1:
        values = values.vindex[:, *np.unravel_index(cells, values.shape[1:])].T
    return np.asarray(compute_if_local(values)).reshape(-1, len(cells))


def add_by_cell(total: Any, rows: IntArray, function: ByCell, values: Any, known: IntArray) -> Any:
    """Add ``function(values - total[known], cells)``, ``(r, t)`` for t cells, to `rows` of `total`.

    A `total` in memory is changed in place. Otherwise `values` take its chunks, which must be those
    of `whole_columns`.
    """
    cells = np.arange(math.prod(total.shape[1:])).reshape(total.shape[1:])
    add = partial(_add_by_cell, as_run(rows), as_run(known), function)
    if isinstance(total, np.ndarray):
        return add(np.ascontiguousarray(total), values, cells)
    import dask.array

    return dask.array.map_blocks(
        lambda total, *others: add(total.copy(), *others),
        total,
        dask.array.asarray(values).rechunk((-1, *total.chunks[1:])),
        dask.array.from_array(cells, total.chunks[1:]),
        chunks=total.chunks,
        name=f"forecast-{uuid.uuid4().hex}",
        meta=total._meta,
    )


def _add_by_cell(
    rows: Any, known: Any, function: ByCell, total: FloatArray, values: FloatArray, cells: IntArray
) -> FloatArray:
    flat, sums = values.reshape(len(values), -1), total.reshape(len(total), -1)
    for cut in strips(flat):
        sums[rows, cut] += function(flat[:, cut] - sums[known, cut], cells.ravel()[cut])
    return total


def whole_columns(shape: tuple[int, ...]) -> dict[int, int]:
    """Return chunks for ``(m, *shape)`` that hold all rows of some cells."""
    return dict(enumerate((-1, *fit_box(shape[1:], budgets.CHUNK_BYTES // (8 * shape[0] or 1)))))


def rows_in_a_chunk(draws: int, cells: int) -> int:
    """Return how many rows a chunk of lazy draws has."""
    return max(budgets.CHUNK_BYTES // (8 * cells * min(draws, _DRAWS_TOGETHER)), 1)


def draw(
    centres: Any,
    scales: Any,
    shapes: Sequence[FloatArray],
    kinds: IntArray,
    choose: Choose,
    finish: Finish | None,
    *,
    draws: int,
    together: Any,
    element_ndim: int,
) -> Any:
    """Compute ``finish(centres + scales * shapes[kinds, choose(draws, rows)])``.

    Parameters
    ----------
    centres, scales : NumPy or Dask arrays, shape (m, *shape)
        The result is ``(draws, m, *shape)``, in their chunks but with whole elements.
    shapes, kinds
        Arrays ``(u, *shape)``, and ``(m,)`` the one that each row draws from.
    together
        The chunks along the draws, if they are lazy.
    """
    function = partial(_draw, kinds, choose, finish)
    if isinstance(centres, np.ndarray):
        return function(np.arange(draws), np.arange(len(centres)), centres, scales, *shapes)
    import dask.array

    centres = centres.rechunk(dict.fromkeys(range(centres.ndim - element_ndim, centres.ndim), -1))
    fitting = max(budgets.CHUNK_BYTES // (8 * max(math.prod(centres.chunksize), 1)), 1)
    sizes = resolve_chunks((fitting if together in (None, "auto") else together,), (draws,))
    return dask.array.map_blocks(
        partial(_draw_chunk, function),
        centres,
        scales.rechunk(centres.chunks),
        *(dask.array.from_array(own, (-1, *centres.chunks[1:]), name=False) for own in shapes),
        new_axis=0,
        chunks=(*sizes, *centres.chunks),
        name=f"draw-{uuid.uuid4().hex}",
        meta=np.empty((0,) * (1 + centres.ndim)),
    )


def _draw_chunk(function: Callable[..., FloatArray], *arrays: Any, block_info: Any) -> FloatArray:
    draws, rows = (np.arange(*ends) for ends in block_info[None]["array-location"][:2])
    return function(draws, rows, *arrays)


def _draw(
    kinds: IntArray,
    choose: Choose,
    finish: Finish | None,
    draws: IntArray,
    rows: IntArray,
    centres: FloatArray,
    scales: FloatArray,
    *shapes: FloatArray,
) -> FloatArray:
    result = np.empty((len(draws), *centres.shape))
    height = max(budgets.STRIP_VALUES // (2 * shapes[0][0].size), 1)
    for run in split_evenly(len(rows), height):
        own, chosen = kinds[rows[run]], choose(draws, rows[run])
        others = [
            (shapes[kind], np.flatnonzero(own == kind)) for kind in np.unique(own[own != own[-1]])
        ]
        for some in split_evenly(len(draws), height // len(own)):
            part = result[some, run]
            part[...] = shapes[own[-1]].take(chosen[some], axis=0)
            for other, places in others:
                part[:, places] = other[chosen[some, places]]
            part *= scales[run]
            part += centres[run]
            if finish:
                part[...] = finish(part)
    return result
