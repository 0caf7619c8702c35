"""What the Hilbert operations need from Dask beyond `xr.apply_ufunc`."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray


def with_whole_elements(array: xr.Variable, element_dims: Sequence[Hashable]) -> xr.Variable:
    """Join the chunks that split an element, and cut the other dimensions to make room."""
    if all(len(array.chunksizes.get(dim, ())) < 2 for dim in element_dims):
        return array
    return _rechunk(array, {dim: -1 if dim in element_dims else "auto" for dim in array.dims})


def sum_by_block(
    function: Callable[..., FloatArray],
    terms: xr.Variable,
    weights: Sequence[xr.Variable],
    over: Sequence[Hashable],
) -> Sequence[np.ndarray]:
    """Add up ``function(terms, *weights)`` over the blocks along `over`, lazily.

    The function gives a stack of two partial sums, each with length 1 along `over`.
    """
    import dask.array

    if terms.chunks is not None:  # each small chunk would leave sums as large as itself
        terms = _rechunk(terms, dict.fromkeys(over, "auto"))
    indexed = [part for v in (terms, *weights) for part in (dask.array.asarray(v.data), v.dims)]
    partial_sums = dask.array.blockwise(
        function,
        ("_pair", *terms.dims),
        *indexed,
        new_axes={"_pair": 2},
        adjust_chunks=dict.fromkeys(over, 1),
        meta=np.empty((0,) * (1 + terms.ndim)),
    )
    return partial_sums.sum(axis=tuple(1 + axis for axis in terms.get_axis_num(over)))


def _rechunk(array: xr.Variable, chunks: dict[Hashable, int | str]) -> xr.Variable:
    by_axis = {array.dims.index(dim): size for dim, size in chunks.items()}
    limit = budgets.CHUNK_BYTES * array.dtype.itemsize // 8  # the work is in float64
    return xr.Variable(array.dims, array.data.rechunk(by_axis, block_size_limit=limit))
