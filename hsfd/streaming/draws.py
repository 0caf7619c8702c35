"""Forecasts and draws, in memory or in chunks: columns of a history, and rows taken at random."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, as_run, split_evenly
from hsfd.streaming.expansion import Finish, expand, resolve_chunks

ByCell: TypeAlias = Callable[[FloatArray, IntArray], FloatArray]
Choose: TypeAlias = Callable[[IntArray, IntArray], IntArray]

# Draws that share a chunk share the work on its rows; more would make one draw slow to compute.
_DRAWS_TOGETHER = 16


def read_cells(sources: Sequence[Any], cells: IntArray) -> list[FloatArray]:
    """Read some flat positions ``(n, m)`` of several arrays ``(n, *shape)``, at once."""
    arrays = [_take_cells(values, cells) for values in sources]
    if lazy := [array for array in arrays if not isinstance(array, np.ndarray)]:
        import dask

        from hsfd.streaming.dask_internals import scheduler_for

        arrays = list(dask.compute(*arrays, scheduler=scheduler_for(*lazy)))
    return arrays


def _take_cells(values: Any, cells: IntArray) -> Any:
    if values.ndim == 1:
        return values[:, None]
    places: Any = np.unravel_index(cells, values.shape[1:])
    return values[:, *places] if isinstance(values, np.ndarray) else values.vindex[:, *places].T


def add_by_cell(total: Any, rows: IntArray, function: ByCell, values: Any) -> Any:
    """Add ``function(values, cells)``, which maps ``(n, t)`` to ``(r, t)``, to `rows` of `total`.

    A `total` in memory is changed in place. Chunks of `values` are joined along their rows.
    """
    shape, apply = values.shape[1:], partial(_by_cell, function)
    cells = np.arange(math.prod(shape)).reshape(shape)
    if isinstance(values, np.ndarray):
        added = apply(values, cells)
    else:
        import dask.array

        sizes = (-1, *["auto"] * len(shape))
        tiles = values.rechunk(sizes, block_size_limit=budgets.CHUNK_BYTES)
        cells = dask.array.from_array(cells, tiles.chunks[1:])
        chunks = ((len(rows),), *tiles.chunks[1:])
        added = dask.array.map_blocks(apply, tiles, cells, chunks=chunks, meta=tiles._meta)
    if isinstance(total, np.ndarray) and isinstance(added, np.ndarray):
        total[as_run(rows)] += added
        return total
    from scipy.sparse import csr_array

    places = csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (len(total), len(rows)))
    return total + expand(places, added, chunks=getattr(total, "chunks", None))


def _by_cell(function: ByCell, values: FloatArray, cells: IntArray) -> FloatArray:
    return function(values.reshape(len(values), -1), cells.ravel()).reshape(-1, *cells.shape)


def rows_in_a_chunk(draws: int, cells: int) -> int:
    """Return how many rows a chunk of lazy draws has."""
    return max(budgets.CHUNK_BYTES // (8 * cells * min(draws, _DRAWS_TOGETHER)), 1)


def draw(
    centres: Any,
    scales: Any,
    shapes: FloatArray,
    choose: Choose,
    finish: Finish,
    draws: int,
    together: Any = None,
) -> Any:
    """Compute ``finish(centres + scales * shapes[choose(draws, rows)])``, ``(draws, m, *shape)``.

    Parameters
    ----------
    centres, scales : NumPy or Dask arrays, shape (m, *shape)
        With whole elements in their chunks, which the result keeps.
    shapes : ndarray, shape (u, *shape)
    together
        The chunks along the draws, if they are lazy.
    """
    function = partial(_draw, choose, finish)
    if isinstance(centres, np.ndarray):
        return function(np.arange(draws), np.arange(len(centres)), centres, scales, shapes)
    import dask.array

    fitting = max(budgets.CHUNK_BYTES // (8 * max(math.prod(centres.chunksize), 1)), 1)
    sizes = resolve_chunks((fitting if together in (None, "auto") else together,), (draws,))
    tiles = dask.array.from_array(shapes, (-1, *centres.chunks[1:]), name=False)
    return dask.array.map_blocks(
        partial(_draw_chunk, function),
        centres,
        scales,
        tiles,
        new_axis=0,
        chunks=(*sizes, *centres.chunks),
        name=f"draw-{uuid.uuid4().hex}",
        meta=np.empty((0,) * (1 + centres.ndim)),
    )


def _draw_chunk(function: Callable[..., FloatArray], *arrays: Any, block_info: Any) -> FloatArray:
    draws, rows = (np.arange(*ends) for ends in block_info[None]["array-location"][:2])
    return function(draws, rows, *arrays)


def _draw(
    choose: Choose,
    finish: Finish,
    draws: IntArray,
    rows: IntArray,
    centres: FloatArray,
    scales: FloatArray,
    shapes: FloatArray,
) -> FloatArray:
    result = np.empty((len(draws), *centres.shape))
    height = max(budgets.STRIP_VALUES // shapes[0].size, 1)
    for run in split_evenly(len(rows), height):
        for some in split_evenly(len(draws), height // len(rows[run])):
            part = result[some, run]
            np.multiply(shapes[choose(draws[some], rows[run])], scales[run], out=part)
            part += centres[run]
            part[...] = finish(part)
    return result
