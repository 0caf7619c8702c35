"""Mapping, checking and summing the elements of labelled arrays, lazily under any chunking.

An element lies along `element_dims`. Array functions see it flattened, as ``(..., size)``.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.streaming.blockwise import sum_by_block, with_whole_elements


class Check(NamedTuple):
    """How to mark the invalid values of an array, and the error for a code at a position."""

    faults: Callable[[FloatArray], IntArray]
    error: Callable[[int, dict[Hashable, int]], ValueError]


def apply(
    function: Callable[..., FloatArray],
    *arrays: xr.Variable,
    element_dims: Sequence[Hashable],
    checks: Sequence[Check] = (),
    to_number: bool = False,
    dtype: type = np.float64,
) -> xr.Variable:
    """Map elements to elements, or with `to_number` to ``(..., 1)``, which loses `element_dims`.

    An array without `element_dims` holds one number for each element. `checks` belong to the
    first arrays. A lazy array raises when it is computed, for the first invalid value of a chunk.
    """
    outer = list(dict.fromkeys(d for array in arrays for d in array.dims if d not in element_dims))
    sizes = {dim: size for array in arrays for dim, size in array.sizes.items()}
    shape = () if to_number else tuple(sizes[dim] for dim in element_dims)
    # Each chunk is handed its own positions in the whole array, to name an invalid value by.
    positions = [xr.Variable([dim], np.arange(sizes[dim])) for dim in outer if checks]
    operands = [*(with_whole_elements(array, element_dims) for array in arrays), *positions]
    cores = [[dim for dim in element_dims if dim in array.dims] for array in operands]
    layouts = [{d: sizes[d] for d in (*outer, *element_dims) if d in a.dims} for a in arrays]

    count = len(arrays)  # Dask pickles these functions, so they must not hold the arrays

    def on_strip(*parts: FloatArray) -> FloatArray:
        values, places = parts[:count], dict(zip(outer, parts[count:], strict=False))
        for check, part, layout in zip(checks, values, layouts, strict=False):
            _require_valid(check, part, layout, places)
        return function(*values)

    def on_block(*blocks: FloatArray) -> FloatArray:
        flat = [_flattened(b, len(outer), len(core)) for b, core in zip(blocks, cores, strict=True)]
        with np.errstate(invalid="ignore", divide="ignore"):  # the checks say it better
            result = (
                _in_strips(on_strip, flat, math.prod(shape), dtype) if checks else function(*flat)
            )
        return result.reshape((*result.shape[:-1], *shape))

    result: xr.Variable = xr.apply_ufunc(
        on_block,
        *operands,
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


def require_valid(array: xr.Variable, element_dims: Sequence[Hashable], check: Check) -> None:
    """Raise for the first invalid value of an array in memory."""
    whole = array.transpose(..., *(dim for dim in element_dims if dim in array.dims))
    outer = [dim for dim in whole.dims if dim not in element_dims]
    values = _flattened(whole.to_numpy(), len(outer), whole.ndim - len(outer))
    _require_valid(check, values, whole.sizes, {dim: np.arange(whole.sizes[dim]) for dim in outer})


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
    if weights:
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
        if not weights:
            count = 1 if axes else math.prod(terms.shape[axis] for axis in summed)
            return count * values.sum(summed if axes else None, np.float64, keepdims=True)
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


def _require_valid(
    check: Check,
    values: FloatArray,
    sizes: Mapping[Hashable, int],
    places: Mapping[Hashable, np.ndarray],
) -> None:
    """Check a part of an array of `sizes`, which lies at `places` along the outer dimensions."""
    if not np.count_nonzero(codes := check.faults(values)):
        return
    *row, part = np.unravel_index(np.argmax(codes != 0), codes.shape)
    position = {dim: places[dim].flat[i] for dim, i in zip(places, row, strict=True)}
    if own := {dim: size for dim, size in sizes.items() if dim not in places}:
        position |= zip(own, np.unravel_index(part, tuple(own.values())), strict=True)
    raise check.error(int(codes[(*row, part)]), {dim: int(position[dim]) for dim in sizes})


def _in_strips(
    function: Callable[..., FloatArray], arrays: Sequence[FloatArray], size: int, dtype: type
) -> FloatArray:
    """Give ``function(*arrays)`` a few rows at a time, if the rows lie one after another."""
    shape, first = np.broadcast_shapes(*(array.shape for array in arrays)), arrays[0]
    if (
        first.ndim < 2
        or first.size <= budgets.STRIP_VALUES
        or first.strides[0] < max(first.strides)
    ):
        return function(*arrays)
    result: FloatArray = np.empty((*shape[:-1], size), dtype)
    for rows in split_evenly(shape[0], max(budgets.STRIP_VALUES // math.prod(shape[1:]), 1)):
        result[rows] = function(*(array[rows] if len(array) > 1 else array for array in arrays))
    return result


def _flattened(block: FloatArray, outer_ndim: int, element_ndim: int) -> FloatArray:
    """Give a block in floats, with `outer_ndim` axes and then one for the element."""
    block, split = np.asarray(block), np.ndim(block) - element_ndim
    outer = (1,) * (outer_ndim - split) + block.shape[:split]
    flat = block.reshape(*outer, math.prod(block.shape[split:]))
    return flat if flat.dtype.char in "fd" else flat.astype(np.float64)
