"""What the Hilbert operations and scores need from Dask beyond `xr.apply_ufunc`."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, split_evenly


def with_whole_elements(array: xr.Variable, element_dims: Sequence[Hashable]) -> xr.Variable:
    """Join the chunks that split an element, and cut the other dimensions to make room."""
    if all(len(array.chunksizes.get(dim, ())) < 2 for dim in element_dims):
        return array
    return _rechunk(array, {dim: -1 if dim in element_dims else "auto" for dim in array.dims})


def positions_along(dim: Hashable, size: int, arrays: Sequence[xr.Variable]) -> xr.Variable:
    """Number the positions along a dimension, in the chunks of the first array that has any."""
    for array in arrays:
        if chunks := array.chunksizes.get(dim):
            import dask.array

            return xr.Variable([dim], dask.array.arange(size, chunks=(chunks,)))
    return xr.Variable([dim], np.arange(size))


def unhashed(function: Any) -> Any:
    """Give a function a token of its own. Dask would pickle it three times to make one."""
    function.__dask_tokenize__ = partial(str, uuid.uuid4())
    return function


def sum_by_block(
    function: Callable[..., FloatArray],
    arrays: Sequence[xr.Variable],
    dims: Sequence[Hashable],
    over: Sequence[Hashable],
) -> Sequence[np.ndarray]:
    """Add up ``function(*arrays)`` over the blocks along `over`, lazily.

    The function gives a stack of two partial sums along `dims`, each with length 1 along `over`.
    """
    import dask.array

    terms, *others = arrays
    if terms.chunks is not None:  # each small chunk would leave sums as large as itself
        terms = _rechunk(terms, dict.fromkeys(over, "auto"))
    indexed = [part for v in (terms, *others) for part in (dask.array.asarray(v.data), v.dims)]
    partial_sums = dask.array.blockwise(
        function,
        ("_pair", *dims),
        *indexed,
        new_axes={"_pair": 2},
        adjust_chunks=dict.fromkeys(over, 1),
        meta=np.empty((0,) * (1 + len(dims))),
    )
    return partial_sums.sum(axis=tuple(1 + dims.index(dim) for dim in over))


def sum_over_samples(function: Callable[..., FloatArray], *arrays: Any, rows: int) -> Any:
    """Add up ``function(*arrays)``, ``(rows, *shape)``, over runs of samples; lazily if they are.

    The first array is ``(n, *shape)``, and the others may also be ``(1, *shape)``.
    """
    if all(isinstance(array, np.ndarray) for array in arrays):
        length = max(budgets.STRIP_VALUES // arrays[0][0].size, 8 * rows)
        runs = split_evenly(len(arrays[0]), length)
        return sum(function(*(a[run] if len(a) > 1 else a for a in arrays)) for run in runs)
    import dask.array

    # Each small chunk would leave sums as large as itself.
    limit = budgets.CHUNK_BYTES * arrays[0].dtype.itemsize // 8
    first = dask.array.asarray(arrays[0]).rechunk({0: "auto"}, block_size_limit=limit)
    alike = [
        dask.array.asarray(a).rechunk((first.chunks[0] if len(a) > 1 else 1, *first.chunks[1:]))
        for a in arrays
    ]
    sums = dask.array.map_blocks(
        lambda *blocks: function(*blocks)[None],
        *alike,
        new_axis=1,
        chunks=((1,) * first.numblocks[0], (rows,), *first.chunks[1:]),
        meta=np.empty((0,) * (1 + first.ndim)),
    )
    return sums.sum(axis=0)


def _rechunk(array: xr.Variable, chunks: dict[Hashable, int | str]) -> xr.Variable:
    by_axis = {array.dims.index(dim): size for dim, size in chunks.items()}
    limit = budgets.CHUNK_BYTES * array.dtype.itemsize // 8  # the work is in float64
    return xr.Variable(array.dims, array.data.rechunk(by_axis, block_size_limit=limit))
