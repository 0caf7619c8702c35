"""Work that needs several arrays side by side: every sample of a cell, or a block of each.

Each array is ``(rows, *outer, *element)``, where any but the first may have length 1 along the
element's axes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, fit_box, split_evenly
from hsfd.streaming.scheduling import compute_if_local, progress_bar, single_threaded_blas

Box = tuple[slice, ...]


def map_records(
    function: Callable[..., FloatArray],
    arrays: Sequence[Any],
    *,
    element_ndim: int,
    rows: int,
    lazy: bool = False,
    progress: bool | None = None,
) -> Any:
    """Map the whole records ``(n, e, size or 1)`` of e elements at a time to ``(rows, e, size)``.

    Chunked arrays are read in sweeps, each of as much of the domain as memory allows.
    """
    first, tile = arrays[0], _Flat(function, element_ndim)
    shape = first.shape[1 : first.ndim - element_ndim]
    cost = sum(array.nbytes for array in arrays) // math.prod(shape) + 1
    in_sweeps = lazy or not all(isinstance(array, np.ndarray) for array in arrays)
    tile_size = budgets.TILE_BYTES // cost
    limit = budgets.SWEEP_BYTES // 2 // cost if in_sweeps else tile_size
    sides = list(map(split_evenly, shape, fit_box(shape, limit)))
    boxes = list(itertools.product(*sides))
    if lazy:
        import dask.array

        sweeps = np.empty((1, *map(len, sides), *[1] * element_ndim), object)
        for place, box in zip(np.ndindex(sweeps.shape), boxes, strict=True):
            sweeps[place] = _sweep(tile, arrays, box, tile_size, rows, apart=len(boxes) > 1)
        return dask.array.block(sweeps.tolist())
    result = np.empty((rows, *first.shape[1:]))
    with progress_bar(progress, len(boxes)) as bar:
        for box in boxes:
            if in_sweeps:
                result[:, *box] = compute_if_local(_sweep(tile, arrays, box, tile_size, rows))
            else:
                result[:, *box] = tile(*(array[:, *box] for array in arrays))
            bar.update()
    return result


def map_blocks(
    function: Callable[..., FloatArray],
    arrays: Sequence[Any],
    coefficients: Any,
    *,
    element_ndim: int,
) -> Any:
    """Map like blocks ``(m, e, size or 1)``, and their coefficients, to one like the first array's.

    The result is lazy if the first array is, and has its chunks.
    """
    first, block = arrays[0], _Flat(function, element_ndim)
    if isinstance(first, np.ndarray):
        return block(*arrays, coefficients)
    import dask.array

    outer = first.chunks[1 : first.ndim - element_ndim]
    alike = [_chunked(array, first.chunks[0], outer) for array in arrays]
    result = dask.array.map_blocks(
        block, *alike, _chunked(coefficients, -1, outer), chunks=alike[0].chunks, meta=first
    )
    return result.rechunk(first.chunks)


class _Flat:
    """A function of arrays with one axis for the elements and one within them."""

    def __init__(self, function: Callable[..., FloatArray], element_ndim: int) -> None:
        self._function, self._element_ndim = function, element_ndim

    def __call__(self, *arrays: np.ndarray) -> FloatArray:
        shape = arrays[0].shape[1:]
        count = math.prod(shape[: len(shape) - self._element_ndim])
        size = math.prod(shape[len(shape) - self._element_ndim :])
        flat = [a.reshape(len(a), count, size if a.shape[1:] == shape else 1) for a in arrays]
        with single_threaded_blas():
            result = self._function(*flat)
        return result.reshape(len(result), *shape)


def _chunked(array: Any, rows: Any, outer: Sequence[Any]) -> Any:
    import dask.array

    chunks = (rows, *outer, *[-1] * (array.ndim - 1 - len(outer)))
    if isinstance(array, np.ndarray):
        return dask.array.from_array(array, chunks, name=False)
    return array.rechunk(chunks, method="tasks")


def _sweep(
    tile: _Flat, arrays: Sequence[Any], box: Box, tile_size: int, rows: int, *, apart: bool = False
) -> Any:
    """Map one box lazily. If `apart`, it shares no chunk with another, which would be held."""
    import dask.array

    from hsfd.streaming.dask_chunks import read_part
    from hsfd.streaming.dask_internals import with_own_tasks

    sides = fit_box([side.stop - side.start for side in box], tile_size)
    parts = [_chunked(read_part(array, box), -1, sides) for array in arrays]
    parts = list(map(with_own_tasks, parts)) if apart else parts
    chunks, meta = ((rows,), *parts[0].chunks[1:]), np.empty((0,) * parts[0].ndim)
    return dask.array.map_blocks(tile, *parts, chunks=chunks, meta=meta)
