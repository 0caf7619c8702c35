"""Mapping, checking and summing the elements of labelled arrays, lazily under any chunking.

An element lies along `element_dims`. Array functions see it flattened, as ``(..., size)``.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.streaming.blockwise import sum_by_block, with_whole_elements


def apply(
    function: Callable[..., FloatArray],
    *arrays: xr.Variable,
    element_dims: Sequence[Hashable],
    to_number: bool = False,
    dtype: type = np.float64,
) -> xr.Variable:
    """Map elements to elements, or with `to_number` to ``(..., 1)``, which loses `element_dims`.

    An array without `element_dims` holds one number for each element.
    """
    cores = [[dim for dim in element_dims if dim in array.dims] for array in arrays]
    shape = () if to_number else tuple(arrays[0].sizes[dim] for dim in element_dims)

    def on_block(*blocks: FloatArray) -> FloatArray:
        flat = (_flattened(block, len(core)) for block, core in zip(blocks, cores, strict=True))
        with np.errstate(invalid="ignore", divide="ignore"):  # `checked` says it better
            result = function(*flat)
        return result.reshape((*result.shape[:-1], *shape))

    result: xr.Variable = xr.apply_ufunc(
        on_block,
        *(with_whole_elements(array, element_dims) for array in arrays),
        input_core_dims=cores,
        output_core_dims=[() if to_number else element_dims],
        keep_attrs=False,
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"allow_rechunk": True},
    )
    return result


def map_elements(function: Callable[..., FloatArray], *arrays: Any, element_ndim: int) -> Any:
    """`apply` for bare NumPy or Dask arrays of one shape, whose last axes form an element."""
    dims = [f"axis_{axis}" for axis in range(arrays[0].ndim)]
    variables = (xr.Variable(dims, array) for array in arrays)
    return apply(function, *variables, element_dims=dims[len(dims) - element_ndim :]).data


def checked(
    array: xr.Variable,
    element_dims: Sequence[Hashable],
    faults: Callable[[FloatArray], IntArray],
    error: Callable[[int, dict[Hashable, int]], ValueError],
) -> xr.Variable:
    """Return `array`, raising ``error(code, position)`` for the first value that `faults` marks.

    A lazy array raises when it is computed, for the first such value of a chunk.
    """
    outer = [dim for dim in array.dims if dim not in element_dims]
    element_shape = [array.sizes[dim] for dim in element_dims]

    def check(values: FloatArray, *positions: FloatArray) -> FloatArray:
        if np.count_nonzero(codes := faults(values)):
            *row, part = np.unravel_index(np.argmax(codes != 0), codes.shape)
            place = [along.flat[i] for along, i in zip(positions, row, strict=True)]
            place += np.unravel_index(part, element_shape) if element_dims else ()
            position = dict(zip((*outer, *element_dims), map(int, place), strict=True))
            raise error(int(codes[(*row, part)]), position)
        return values

    # Each chunk is handed its own positions in the whole array.
    positions = (xr.Variable([dim], np.arange(float(array.sizes[dim]))) for dim in outer)
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return apply(check, array, *positions, element_dims=element_dims, dtype=dtype)


def weighted_sum(
    terms: xr.Variable,
    weights: Sequence[xr.Variable],
    over: Sequence[Hashable],
    *,
    average: bool = False,
    skip_missing: bool = True,
) -> xr.Variable:
    """Sum or average `terms` in float64, under the product of `weights`; NaN if none has weight.

    This is ``terms.weighted(...).sum(over)``, but the product is never formed, and complete data
    cost one matrix product.
    """
    spanned = {dim for weight in weights for dim in weight.dims}
    weights = [
        *weights,
        *(xr.Variable([d], np.ones(terms.sizes[d])) for d in over if d not in spanned),
    ]
    subscripts = [list(terms.get_axis_num(array.dims)) for array in (terms, *weights)]
    summed = terms.get_axis_num(tuple(over))
    function = partial(_sums, subscripts, summed, skip_missing)
    if any(array.chunks is not None for array in (terms, *weights)):
        sums, weight = sum_by_block(function, terms, weights, over)
    else:
        both = function(*(array.to_numpy() for array in (terms, *weights)))
        sums, weight = both.squeeze(tuple(1 + axis for axis in summed))
    weight = np.where(weight > 0, weight if average else 1, np.nan)
    return xr.Variable([dim for dim in terms.dims if dim not in over], sums / weight)


def _sums(
    subscripts: list[list[int]],
    summed: tuple[int, ...],
    skip_missing: bool,
    terms: FloatArray,
    *weights: FloatArray,
) -> FloatArray:
    """Stack a block's weighted sums on the total weight of their terms, keeping every axis."""
    own, *others = subscripts
    weighting = [part for pair in zip(weights, others, strict=True) for part in pair]

    def contract(values: np.ndarray, axes: list[int]) -> FloatArray:
        kept = [axis for axis in sorted(set(axes).union(*others)) if axis not in summed]
        # BLAS would need a float64 copy of anything narrower.
        blas = values.dtype == np.float64
        result = np.einsum(values, axes, *weighting, kept, optimize=blas, dtype=np.float64)
        return np.reshape(result, [terms.shape[axis] if axis in kept else 1 for axis in own])

    with np.errstate(invalid="ignore"):
        sums, weight = contract(terms, own), contract(np.ones(()), [])
        if skip_missing and np.isnan(sums).any():
            present = terms == terms
            sums, weight = contract(np.where(present, terms, 0), own), contract(present, own)
    return np.stack(np.broadcast_arrays(sums, weight))


def _flattened(block: FloatArray, element_ndim: int) -> FloatArray:
    block, split = np.asarray(block), np.ndim(block) - element_ndim
    flat = block.reshape(*block.shape[:split], math.prod(block.shape[split:]))
    return flat if flat.dtype.char in "fd" else flat.astype(np.float64)
