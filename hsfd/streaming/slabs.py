"""Functions of whole elements, worked through in slabs that fit the processor's cache.

All arrays of one call have the same number of axes and broadcast against one another. The last
`element_ndim` axes form an element, which kernels see flattened: ``(..., size)``. Within a slab,
temporaries and checks cost no further trips to memory.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hsfd.arrays import FloatArray
from hsfd.inputs.faults import magnitude

Slab: TypeAlias = tuple[slice, ...]

Position: TypeAlias = tuple[int, ...]

# Takes a slab (..., size) and the position of its first element in the whole array; may raise.
Check: TypeAlias = Callable[[FloatArray, Position], None]

_SLAB_VALUES = 2**18

# Rows this long are added faster by NumPy than by BLAS.
_LONG_ROW_BYTES = 512

# About the root of netCDF's fill value, which leaves room for a small weight or factor.
_SUSPICIOUS = 1e18


@dataclass(frozen=True, kw_only=True)
class _ElementTask:
    """Work on one block of several arrays.

    Attributes
    ----------
    checks : sequence
        One for each of the first arrays.
    faults_show : bool
        Whether an invalid value is sure to leave a huge or NaN result. If so, only the slabs
        with such a result are checked.
    """

    element_ndim: int
    checks: Sequence[Check] = ()
    faults_show: bool = False

    def _slabs(self, shape: tuple[int, ...], like: FloatArray) -> Iterator[Slab]:
        """Cut the leading axes into runs of about `_SLAB_VALUES` values, close in `like`."""
        if math.prod(shape) > _SLAB_VALUES:
            # glibc keeps freed memory only up to twice the largest array freed so far. Without
            # this one, each slab's temporaries are paged in afresh, at three times the cost.
            np.empty(8 * _SLAB_VALUES)
        split = len(shape) - self.element_ndim
        runs, values = {}, math.prod(shape[split:])
        for axis in sorted(range(split), key=lambda axis: (abs(like.strides[axis]), -axis)):
            step = max(1, _SLAB_VALUES // max(1, values))
            runs[axis] = [slice(start, start + step) for start in range(0, shape[axis], step)]
            values *= shape[axis]
        return itertools.product(*(runs[axis] for axis in range(split)))

    def _read(self, arrays: Sequence[FloatArray], slab: Slab) -> list[FloatArray]:
        parts = [flatten_elements(_cut(array, slab), self.element_ndim) for array in arrays]
        if self.element_ndim and not self.faults_show:
            # Several passes follow, which are slow over the short runs of a scattered slab.
            parts = [part if part.flags.forc else part.copy("K") for part in parts]
        return [part if part.dtype.char in "fd" else part.astype(np.float64) for part in parts]

    def _check(self, parts: Sequence[FloatArray], slab: Slab, origin: Position) -> None:
        start = tuple(first + run.start for first, run in zip(origin, slab, strict=False))
        for check, part in zip(self.checks, parts, strict=False):
            check(part, start)


@dataclass(frozen=True, kw_only=True)
class ElementMap(_ElementTask):
    """Fills an array of the broadcast shape by ``kernel(*elements, out=)``."""

    kernel: Callable[..., None]
    dtype: DTypeLike

    def __call__(self, arrays: Sequence[FloatArray], origin: Position) -> FloatArray:
        """Map one block, which starts at `origin`."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        # Follow the input's layout where the elements can be flattened without a copy.
        result = np.empty_like(
            arrays[0], self.dtype, "K" if self.element_ndim < 2 else "C", shape=shape
        )
        with np.errstate(invalid="ignore", divide="ignore"):  # the checks say it better
            for slab in self._slabs(shape, arrays[0]):
                parts = self._read(arrays, slab)
                out = flatten_elements(_cut(result, slab), self.element_ndim)
                if not self.faults_show:
                    self._check(parts, slab, origin)  # first, as it also fills the cache
                self.kernel(*parts, out=out)
                if self.faults_show and self.checks and not _is_modest(out):
                    self._check(parts, slab, origin)
        return result


@dataclass(frozen=True, kw_only=True)
class ElementSum(_ElementTask):
    """Sums ``kernel(*elements)`` over `axes`, weighted by the product of the further arrays.

    Attributes
    ----------
    kernel : callable or None
        Takes the first `count` arrays and gives elements of `shape`. None sums the first as it is.
    skip_missing : bool
        Whether to leave NaN terms out, or let them spread.
    """

    kernel: Callable[..., FloatArray] | None
    count: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    skip_missing: bool = True

    def __call__(self, arrays: Sequence[FloatArray], origin: Position) -> FloatArray:
        """Give a block's float64 sums and, as one more value, their weight.

        The result has the shape ``(*leading, size + 1)``, with length 1 along `axes`.
        """
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        leading = shape[: len(shape) - self.element_ndim]
        kept = [1 if axis in self.axes else n for axis, n in enumerate(leading)]
        result = np.moveaxis(np.zeros((math.prod(self.shape) + 1, *kept)), 0, -1)
        with np.errstate(invalid="ignore", divide="ignore"):  # the checks say it better
            if self.kernel is None and arrays[0].dtype == np.float64 and arrays[0].size:
                # With no temporaries to keep small, one matrix product beats any slabs.
                _, sums, weight = self._sum_slab(arrays, (), skip_missing=False)
                if _is_modest(sums):
                    result[..., :-1], result[..., -1:] = sums, weight
                    return result
            for slab in self._slabs(shape, arrays[0]):
                parts, sums, weight = self._sum_slab(arrays, slab, skip_missing=False)
                if not (self.faults_show and _is_modest(sums)):
                    self._check(parts, slab, origin)
                if self.skip_missing and np.isnan(sums).any():
                    _, sums, weight = self._sum_slab(arrays, slab, skip_missing=True)
                out = _cut(result, slab)
                out[..., :-1] += sums
                out[..., -1:] += weight
        return result

    def _sum_slab(
        self, arrays: Sequence[FloatArray], slab: Slab, *, skip_missing: bool
    ) -> tuple[list[FloatArray], FloatArray, FloatArray]:
        """Give a slab's elements, their sums, and the weight of those."""
        parts = self._read(arrays, slab)
        elements, weights = parts[: self.count], reduce(np.multiply, parts[self.count :])
        terms = elements[0] if self.kernel is None else self.kernel(*elements)
        if skip_missing:
            missing = np.isnan(terms)
            terms = np.where(missing, 0, terms)
            weight = _contract(1.0 - missing[..., :1], weights, self.axes)
        else:
            repeats = math.prod(terms.shape[axis] // weights.shape[axis] for axis in self.axes)
            weight = weights.sum(axis=self.axes, keepdims=True) * repeats
        return elements, _contract(terms, weights, self.axes), weight


def flatten_elements(array: FloatArray, element_ndim: int) -> FloatArray:
    """Merge the last `element_ndim` axes into one."""
    split = array.ndim - element_ndim
    return array.reshape(*array.shape[:split], math.prod(array.shape[split:]))


def _is_modest(result: FloatArray) -> bool:
    return magnitude(result) < _SUSPICIOUS


def _cut(array: FloatArray, slab: Slab) -> FloatArray:
    """Take a view of a slab, leaving alone the axes along which the array broadcasts."""
    return array[
        (*[s if n > 1 else slice(1) for s, n in zip(slab, array.shape, strict=False)], ...)
    ]


def _contract(values: FloatArray, weights: FloatArray, axes: tuple[int, ...]) -> FloatArray:
    """Take the weighted sum over `axes`, which keep length 1."""
    summed = [values.shape[axis] for axis in axes]
    if weights.size == 1 and all(abs(values.strides[axis]) >= _LONG_ROW_BYTES for axis in axes):
        return values.sum(axis=axes, keepdims=True, dtype=np.float64) * weights
    if not axes or weights.size != math.prod(weights.shape[axis] for axis in axes):
        return (values * weights).sum(axis=axes, keepdims=True)
    # The same weights apply to every other position, so this is a matrix product.
    others = [axis for axis in range(values.ndim) if axis not in axes]
    if weights.size != math.prod(summed):
        weights = np.broadcast_to(weights.transpose(*others, *axes), [1] * len(others) + summed)
    matrix = values.transpose(*axes, *others).reshape(weights.size, -1)
    kept = [1 if axis in axes else n for axis, n in enumerate(values.shape)]
    return (weights.ravel() @ matrix.astype(np.float64, copy=False)).reshape(kept)
