"""Mapping, checking and summing the elements of labelled arrays, lazily under any chunking.

An element lies along `element_dims`. Array functions see it flattened, as ``(..., size)``.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, split_evenly
from hsfd.geometry import Geometry
from hsfd.inputs.faults import largest, magnitude
from hsfd.inputs.labels import labels_of, name_position
from hsfd.streaming.blockwise import positions_along, sum_by_block, unhashed, with_whole_elements
from hsfd.streaming.scheduling import compute_if_local

# About the root of netCDF's fill value, which leaves room for a small weight or multiplier.
_SUSPICIOUS = 1e18
# A strip's sums can be as large as one of its rows.
_FEWEST_ROWS = 8

_Function: TypeAlias = Callable[..., FloatArray]
_Verify: TypeAlias = Callable[[Sequence[FloatArray]], None]  # raises if any value is invalid


class Check(NamedTuple):
    """The geometry in which an array must be valid, and what errors call it and its positions."""

    geometry: Geometry
    name: str
    labels: Mapping[Hashable, pd.Index]


@dataclass(frozen=True, eq=False)
class Operands:
    """The arrays of an operation, by their names in messages. Invalid elements are refused.

    One called ``c`` holds multipliers, which are plain numbers in any geometry.
    """

    arrays: Mapping[str, xr.DataArray]
    geometry: Geometry
    element_dims: Sequence[Hashable]

    def combine(self, function: _Function, ufunc: np.ufunc) -> xr.Variable:
        """Apply a `function` of the geometry, or the `ufunc` that it comes to in a linear one."""
        dtype = result_dtype(self.geometry, *self.arrays.values())
        if self.element_dims or not self.geometry.is_linear:
            return self._map(ufunc if self.geometry.is_linear else function, dtype=dtype)
        # Cell by cell, a bad value stays visible where it is, as in NumPy.
        return apply(ufunc, *self._variables, element_dims=(), dtype=dtype)

    def reduce(
        self, function: _Function, over: Sequence[Hashable], weights: Sequence[xr.Variable]
    ) -> xr.Variable:
        """Map each element to a number. If they are single cells, sum those under `weights`."""
        if self.element_dims:
            return _computed_if_local(self._map(function, to_number=True))
        return _computed_if_local(self._sum(function, weights, over=over))

    def sum(
        self, over: Sequence[Hashable], weights: Sequence[xr.Variable], **options: bool
    ) -> xr.Variable:
        """Take the `weighted_sum` of elements in flat coordinates, and map it back."""
        lift = np.asarray if self.geometry.is_linear else self.geometry.lift
        flat = self._sum(lift, weights, over=over, **options)
        return _computed_if_local(apply(self.geometry.decode, flat, element_dims=self.element_dims))

    @property
    def _variables(self) -> list[xr.Variable]:
        return [array.variable for array in self.arrays.values()]

    def _map(self, function: _Function, **options: Any) -> xr.Variable:
        checks = []
        for name, array in self.arrays.items():
            title = name if array.name is None else f"{name} ({array.name!r})"
            geometry = Geometry() if name == "c" else self.geometry
            checks.append(Check(geometry, title, labels_of(array)))
        dims = self.element_dims
        return apply(function, *self._variables, element_dims=dims, checks=checks, **options)

    def _sum(
        self, function: _Function, weights: Sequence[xr.Variable], **options: Any
    ) -> xr.Variable:
        geometry, variables = self.geometry, self._variables
        total = partial(weighted_sum, weights=weights, **options)
        if any(variable.chunks for variable in (*variables, *weights)):
            dtype = result_dtype(geometry, *variables) if function is np.asarray else np.float64
            return total(self._map(function, dtype=dtype))
        # An invalid value leaves a huge or NaN sum, so ordinary ones spare a read for the checks.
        check = cache(partial(self._map, _first_values, to_number=True))

        def verify(suspects: Sequence[FloatArray]) -> None:
            # Among plain cells, NaN is just land.
            if not geometry.is_plain or any(largest(each) >= _SUSPICIOUS for each in suspects):
                check()

        if geometry.is_linear:
            return total(*variables, function=function, verify=verify)
        if not all(_is_ordinary(variable.to_numpy()) for variable in variables):
            check()  # the log of a fill value looks ordinary
        return total(apply(function, *variables, element_dims=self.element_dims), verify=verify)


def result_dtype(geometry: Geometry, *arrays: xr.DataArray | xr.Variable) -> type:
    """Keep float32 only for plain arithmetic: a small share would underflow in it."""
    single = geometry.is_linear and all(array.dtype == np.float32 for array in arrays)
    return np.float32 if single else np.float64


def _first_values(*arrays: FloatArray) -> FloatArray:
    """The cheapest map to a number, for a pass that only checks."""
    return np.broadcast_arrays(*arrays)[0][..., :1]


def _computed_if_local(result: xr.Variable) -> xr.Variable:
    return xr.Variable(result.dims, compute_if_local(result.data))


def apply(
    function: _Function,
    *arrays: xr.Variable,
    element_dims: Sequence[Hashable],
    checks: Sequence[Check] = (),
    to_number: bool = False,
    dtype: type = np.float64,
) -> xr.Variable:
    """Map elements to elements, or with `to_number` to ``(..., 1)``, which loses `element_dims`.

    An array without `element_dims` holds one number for each element. With `checks`, one for
    each array, a lazy array raises when it is computed, for the first invalid value of a chunk.
    """
    outer = list(dict.fromkeys(d for array in arrays for d in array.dims if d not in element_dims))
    sizes = {dim: size for array in arrays for dim, size in array.sizes.items()}
    shape = () if to_number else tuple(sizes[dim] for dim in element_dims)
    layouts = [{d: sizes[d] for d in (*outer, *element_dims) if d in a.dims} for a in arrays]
    operands, cut = list(arrays), []
    if any(array.chunks for array in arrays):
        operands = [with_whole_elements(array, element_dims) for array in arrays]
        # Each chunk is handed its own positions in the whole array, to name an invalid value by.
        cut = outer if checks else []
        operands += [positions_along(dim, sizes[dim], operands) for dim in cut]
    cores = [[dim for dim in element_dims if dim in array.dims] for array in operands]

    def on_block(*blocks: FloatArray) -> FloatArray:  # Dask pickles it, so it must hold no array
        flat = [_flattened(b, len(outer), len(core)) for b, core in zip(blocks, cores, strict=True)]
        values, places = flat[: len(layouts)], dict(zip(cut, flat[len(layouts) :], strict=True))

        def verify(parts: Sequence[FloatArray]) -> None:
            for check, part, whole, layout in zip(checks, parts, values, layouts, strict=True):
                if np.count_nonzero(check.geometry.vector_faults(part)):
                    raise _first_error(check, whole, layout, outer, places)

        with np.errstate(invalid="ignore", divide="ignore"):  # the checks say it better
            if checks:
                result = _in_strips(function, verify, values, math.prod(shape), dtype)
            else:
                result = function(*values)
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


def map_elements(function: _Function, *arrays: Any, element_ndim: int) -> Any:
    """`apply` for bare NumPy or Dask arrays of one shape, whose last axes form an element."""
    dims = [f"axis_{axis}" for axis in range(arrays[0].ndim)]
    variables = (xr.Variable(dims, array) for array in arrays)
    return apply(function, *variables, element_dims=dims[len(dims) - element_ndim :]).data


def _is_ordinary(values: np.ndarray) -> bool:
    """Tell whether an array holds nothing huge or NaN."""
    return values.dtype.kind != "f" or magnitude(values) < _SUSPICIOUS


def weighted_sum(
    *arrays: xr.Variable,
    over: Sequence[Hashable],
    weights: Sequence[xr.Variable] = (),
    function: _Function = np.asarray,
    verify: _Verify | None = None,
    average: bool = False,
    skip_missing: bool = True,
) -> xr.Variable:
    """Sum or average in float64, under the product of `weights`; NaN if no term has weight.

    This is ``function(*arrays).weighted(...).sum(over)`` for a function of single cells, in one
    read and with no array of that size formed. In memory, `verify` is shown any values that
    gave a sum that is not ordinary.
    """
    dims = list(dict.fromkeys(dim for array in arrays for dim in array.dims))
    operands = [operand.set_dims(dims) for operand in (*arrays, *weights)]
    summed = tuple(map(dims.index, over))
    on_block = partial(_sums, function, len(arrays), summed, skip_missing)
    if any(operand.chunks is not None for operand in operands):
        sums, weight = sum_by_block(on_block, operands, dims, over)
    else:
        both = on_block(*(operand.to_numpy() for operand in operands), verify=verify)
        sums, weight = both.squeeze(tuple(1 + axis for axis in summed))
    weight = np.where(weight > 0, weight if average else 1, np.nan)
    return xr.Variable([dim for dim in dims if dim not in over], sums / weight)


@np.errstate(invalid="ignore", over="ignore")
def _sums(
    function: _Function,
    count: int,
    summed: tuple[int, ...],
    skip_missing: bool,
    *blocks: FloatArray,
    verify: _Verify | None = None,
) -> FloatArray:
    """Stack a block's weighted sums on the total weight of their terms, keeping every axis.

    The blocks are `count` arrays and then their weights, all with the same axes.
    """
    shape = np.broadcast_shapes(*(block.shape for block in blocks))
    spanned = [n if axis in summed else 1 for axis, n in enumerate(shape)]
    weight = reduce(np.multiply, blocks[count:], np.broadcast_to(1.0, spanned))
    result = np.zeros((2, *(1 if axis in summed else n for axis, n in enumerate(shape))))
    # With the axes in their order in memory, a strip of the first lies together.
    order = np.argsort(-np.abs(blocks[0].strides) * np.greater(shape, 1), kind="stable")
    axes = tuple(i for i, axis in enumerate(order) if axis in summed)
    arrays = [result[0, ...], result[1, ...], weight, *blocks[:count]]
    arrays = [array.transpose(order)[..., None] for array in arrays]
    rows, *others = (*(shape[axis] for axis in order), 1)
    height = max(2 * budgets.STRIP_VALUES // max(math.prod(others), 1), _FEWEST_ROWS)
    is_given = function is np.asarray and blocks[0].dtype == np.float64
    if is_given and (not skip_missing or _is_ordinary(arrays[3][:1])):
        height = rows  # BLAS can sum the terms where they lie
    for run in split_evenly(rows, height):
        sums, total, weight, *parts = (a[run] if len(a) > 1 else a for a in arrays)
        terms = function(*(parts := list(map(_floats, parts))))
        found, counted = _contract(terms, weight, axes), weight.sum(axes, keepdims=True)
        # Two fill values may cancel, so a second array is looked at too.
        highest = (float(np.fmax.reduce(part, None, initial=0)) for part in parts[1:])
        if verify and (not _is_ordinary(found) or max(highest, default=0) >= _SUSPICIOUS):
            verify(parts if skip_missing else [found])
        if skip_missing and np.isnan(found).any():
            present = terms == terms
            found = _contract(np.where(present, terms, 0), weight, axes)
            counted = _contract(present, weight, axes)
        sums += found
        total += counted
    return result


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


def _first_error(
    check: Check,
    values: FloatArray,
    sizes: Mapping[Hashable, int],
    outer: Sequence[Hashable],
    places: Mapping[Hashable, np.ndarray],
) -> ValueError:
    """The error for a block of an array of `sizes`. A chunk lies at `places` along `outer`."""
    codes = check.geometry.vector_faults(values)
    *row, part = np.unravel_index(np.argmax(codes != 0), codes.shape)
    position = {d: places[d].flat[i] if places else i for d, i in zip(outer, row, strict=True)}
    if own := {dim: size for dim, size in sizes.items() if dim not in outer}:
        position |= zip(own, np.unravel_index(part, tuple(own.values())), strict=True)
    place = name_position({d: int(position[d]) for d in sizes}, check.labels) or "its only value"
    return ValueError(check.geometry.explain(int(codes[(*row, part)]), check.name, place))


def _in_strips(
    function: _Function,
    verify: _Verify,
    arrays: Sequence[FloatArray],
    size: int,
    dtype: type,
) -> FloatArray:
    """Verify and map a few rows at a time, while they are in the cache, if they lie in order."""
    shape, first = np.broadcast_shapes(*(array.shape for array in arrays)), arrays[0]
    # Plain arithmetic needs no working arrays, and an ordinary result vouches for its operands.
    is_ufunc = isinstance(function, np.ufunc)
    limit = budgets.CACHE_VALUES if is_ufunc else budgets.STRIP_VALUES
    if first.ndim < 2 or first.size <= limit or first.strides[0] < max(first.strides):
        verify(arrays)
        return function(*arrays)
    result: FloatArray = np.empty((*shape[:-1], size), dtype)
    for rows in split_evenly(shape[0], limit // math.prod(shape[1:])):
        parts = [array[rows] if len(array) > 1 else array for array in arrays]
        if not is_ufunc:
            verify(parts)
            result[rows] = function(*parts)
        elif not _is_ordinary(function(*parts, out=result[rows])):
            verify(parts)
    return result


def _flattened(block: FloatArray, outer_ndim: int, element_ndim: int) -> FloatArray:
    """Give a block in floats, with `outer_ndim` axes and then one for the element."""
    block, split = np.asarray(block), np.ndim(block) - element_ndim
    outer = (1,) * (outer_ndim - split) + block.shape[:split]
    return _floats(block.reshape(*outer, math.prod(block.shape[split:])))


def _floats(values: np.ndarray) -> FloatArray:
    return values if values.dtype.char in "fd" else values.astype(np.float64)
