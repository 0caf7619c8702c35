"""What functions of whole arrays need from Dask beyond `xr.apply_ufunc`."""

import uuid
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray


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


def extremes(data: Any, axis: int | None = 0) -> Any:
    """Stack the least and the greatest value, skipping NaN without a warning; lazily if chunked."""
    if isinstance(data, np.ndarray):
        return np.stack([end.reduce(data, axis) for end in (np.fmin, np.fmax)])
    import dask.array

    ends = [partial(_reduce, end) for end in (np.fmin, np.fmax)]
    return np.stack([dask.array.reduction(data, end, end, axis, dtype=data.dtype) for end in ends])


def _reduce(ufunc: np.ufunc, values: np.ndarray, axis: Any, keepdims: bool) -> Any:
    # Dask reads its function's signature, which `ufunc.reduce` lacks before NumPy 2.4.
    return ufunc.reduce(values, axis, keepdims=keepdims)


def _rechunk(array: xr.Variable, chunks: dict[Hashable, int | str]) -> xr.Variable:
    by_axis = {array.dims.index(dim): size for dim, size in chunks.items()}
    limit = budgets.CHUNK_BYTES * array.dtype.itemsize // 8  # the work is in float64
    return xr.Variable(array.dims, array.data.rechunk(by_axis, block_size_limit=limit))
