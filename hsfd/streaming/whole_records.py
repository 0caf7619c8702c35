"""Work that needs every sample of a cell at once, from several arrays side by side.

Each array is ``(rows, *outer, *element)``, where any but the first may have length 1 along the
element's axes.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, fit_box, split_evenly
from hsfd.streaming.blocks import Box
from hsfd.streaming.scheduling import compute_if_local, progress_bar, single_threaded_blas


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
    first, tile = arrays[0], partial(_on_tile, function, element_ndim)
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


def _on_tile(function: Callable[..., FloatArray], element_ndim: int, *arrays: Any) -> FloatArray:
    """Give the function arrays with one axis for the elements and one within them."""
    shape = arrays[0].shape[1:]
    count = math.prod(shape[: len(shape) - element_ndim])
    with single_threaded_blas():
        result = function(*(array.reshape(len(array), count, -1) for array in arrays))
    return result.reshape(len(result), *shape)


def _sweep(
    tile: Any, arrays: Sequence[Any], box: Box, tile_size: int, rows: int, *, apart: bool = False
) -> Any:
    """Map one box lazily. If `apart`, it shares no chunk with another, which would be held."""
    import dask.array

    from hsfd.streaming.dask_chunks import in_chunks, read_part
    from hsfd.streaming.dask_internals import with_own_tasks

    def part(array: Any) -> Any:
        if isinstance(array, np.ndarray) or not box:
            return array[:, *box]
        return read_part(array, 1, box[0])[:, :, *box[1:]]

    sides = fit_box([side.stop - side.start for side in box], tile_size)
    chunks = (-1, *sides, *[-1] * (arrays[0].ndim - 1 - len(sides)))
    parts = [in_chunks(part(array), chunks) for array in arrays]
    parts = list(map(with_own_tasks, parts)) if apart else parts
    meta = np.empty((0,) * len(chunks))
    return dask.array.map_blocks(tile, *parts, chunks=((rows,), *parts[0].chunks[1:]), meta=meta)
