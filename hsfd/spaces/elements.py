"""Mapping, checking and summing the elements of labelled arrays, lazily under any chunking.

An element lies along `element_dims`. Array functions see it flattened, as ``(..., size)``.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.inputs.validity import magnitude
from hsfd.streaming.blockwise import positions_along, sum_by_block, unhashed, with_whole_elements

# About the root of netCDF's fill value, which leaves room for a small weight or multiplier.
_SUSPICIOUS = 1e18
# A strip's sums can be as large as one of its rows.
_FEWEST_ROWS = 8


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
    operands = [with_whole_elements(array, element_dims) for array in arrays]
    # Each chunk is handed its own positions in the whole array, to name an invalid value by.
    operands += [positions_along(dim, sizes[dim], operands) for dim in outer if checks]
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
        unhashed(on_block),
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


def require_valid(
    arrays: Sequence[xr.Variable], element_dims: Sequence[Hashable], checks: Sequence[Check]
) -> None:
    """Raise for the first invalid value of some arrays in memory."""
    for array, check in zip(arrays, checks, strict=True):
        whole = array.transpose(..., *(dim for dim in element_dims if dim in array.dims))
        outer = {dim: np.arange(n) for dim, n in whole.sizes.items() if dim not in element_dims}
        values = _flattened(whole.to_numpy(), len(outer), whole.ndim - len(outer))
        _require_valid(check, values, whole.sizes, outer)


def is_ordinary(values: np.ndarray) -> bool:
    """Tell whether an array holds nothing huge or NaN."""
    return values.dtype.kind != "f" or magnitude(values) < _SUSPICIOUS


def weighted_sum(
    *arrays: xr.Variable,
    over: Sequence[Hashable],
    weights: Sequence[xr.Variable] = (),
    function: Callable[..., FloatArray] = np.asarray,
    verify: Callable[[], None] | None = None,
    average: bool = False,
    skip_missing: bool = True,
) -> xr.Variable:
    """Sum or average in float64, under the product of `weights`; NaN if no term has weight.

    This is ``function(*arrays).weighted(...).sum(over)`` for a function of single cells, in one
    read and with no array of that size formed. `verify` is called if a huge value may be in it.
    """
    operands = [*arrays, *weights]
    dims = list(dict.fromkeys(dim for array in arrays for dim in array.dims))
    places = [[dims.index(dim) for dim in operand.dims] for operand in operands]
    summed = tuple(map(dims.index, over))
    on_block = partial(_sums, function, len(arrays), places, summed, skip_missing)
    if any(operand.chunks is not None for operand in operands):
        if verify:
            verify()
        sums, weight = sum_by_block(on_block, operands, dims, over)
    else:
        both = on_block(*(operand.to_numpy() for operand in operands), verify=verify)
        sums, weight = both.squeeze(tuple(1 + axis for axis in summed))
    weight = np.where(weight > 0, weight if average else 1, np.nan)
    return xr.Variable([dim for dim in dims if dim not in over], sums / weight)


@np.errstate(invalid="ignore", over="ignore")
def _sums(
    function: Callable[..., FloatArray],
    count: int,
    places: list[list[int]],
    summed: tuple[int, ...],
    skip_missing: bool,
    *blocks: FloatArray,
    verify: Callable[[], None] | None = None,
) -> FloatArray:
    """Stack a block's weighted sums on the total weight of their terms, keeping every axis.

    The blocks are `count` arrays and then their weights, whose axes stand at `places`.
    """
    every = set().union(*places)
    whole = [
        np.expand_dims(np.transpose(block, np.argsort(own)), tuple(every - set(own)))
        for block, own in zip(blocks, places, strict=True)
    ]
    shape = np.broadcast_shapes(*(array.shape for array in whole))
    spanned = [n if axis in summed else 1 for axis, n in enumerate(shape)]
    weight = reduce(np.multiply, whole[count:], np.broadcast_to(1.0, spanned))
    result = np.zeros((2, *(1 if axis in summed else n for axis, n in enumerate(shape))))
    # With the axes in their order in memory, a strip of the first lies together.
    order = np.argsort(-np.abs(whole[0].strides) * np.greater(shape, 1), kind="stable")
    axes = tuple(i for i, axis in enumerate(order) if axis in summed)
    arrays = [result[0, ...], result[1, ...], weight, *whole[:count]]
    arrays = [array.transpose(order)[..., None] for array in arrays]
    for run in _strips(function, arrays[3:]):
        sums, total, weight, *parts = (a[run] if len(a) > 1 else a for a in arrays)
        terms = function(*(parts := list(map(_floats, parts))))
        found, counted = _contract(terms, weight, axes), weight.sum(axes, keepdims=True)
        # Two huge values may cancel, so a second array is looked at too.
        if verify and not all(map(is_ordinary, [found, *parts[1:]])) and any(map(_is_huge, parts)):
            verify()
        if skip_missing and np.isnan(found).any():
            present = terms == terms
            found = _contract(np.where(present, terms, 0), weight, axes)
            counted = _contract(present, weight, axes)
        sums += found
        total += counted
    return result


def _strips(function: Callable[..., FloatArray], arrays: Sequence[FloatArray]) -> list[slice]:
    """Cut the first axis to fit the cache, unless BLAS can sum the terms where they lie."""
    rows, *others = np.broadcast_shapes(*(array.shape for array in arrays))
    height = max(2 * budgets.STRIP_VALUES // max(math.prod(others), 1), _FEWEST_ROWS)
    if rows > height and arrays[0].dtype == np.float64:
        first = function(*(array[:1] for array in arrays))
        if np.may_share_memory(first, arrays[0]) and is_ordinary(first):
            height = rows
    return split_evenly(rows, height)


def _is_huge(values: FloatArray) -> bool:
    ends = (ufunc.reduce(values, None, initial=0) for ufunc in (np.fmin, np.fmax))
    return any(abs(end) >= _SUSPICIOUS for end in ends)


def _contract(values: np.ndarray, weight: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    """Sum the product along `axes`, which stay; by BLAS if the weight varies along no other."""
    if values.dtype == np.float64 and weight.size and not any(weight.strides):  # equal weights
        return np.asarray(values.sum(axes, keepdims=True) * weight.flat[0])
    lengths = [weight.shape[axis] for axis in axes]
    if weight.size != math.prod(lengths):
        return np.asarray((values * weight).sum(axes, keepdims=True))
    pairs = axes, range(len(axes))
    sums = np.tensordot(values.astype(np.float64, copy=False), weight.reshape(lengths), pairs)
    return sums.reshape([1 if axis in axes else n for axis, n in enumerate(values.shape)])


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
    for rows in split_evenly(shape[0], budgets.STRIP_VALUES // math.prod(shape[1:])):
        result[rows] = function(*(array[rows] if len(array) > 1 else array for array in arrays))
    return result


def _flattened(block: FloatArray, outer_ndim: int, element_ndim: int) -> FloatArray:
    """Give a block in floats, with `outer_ndim` axes and then one for the element."""
    block, split = np.asarray(block), np.ndim(block) - element_ndim
    outer = (1,) * (outer_ndim - split) + block.shape[:split]
    return _floats(block.reshape(*outer, math.prod(block.shape[split:])))


def _floats(values: np.ndarray) -> FloatArray:
    return values if values.dtype.char in "fd" else values.astype(np.float64)
