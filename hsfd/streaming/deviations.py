"""Arithmetic on one block that keeps its digits in float32, and the record of its gaps."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.streaming.blocks import Block


@dataclass(frozen=True, eq=False)
class Deviations:
    """A block of coordinates as differences from one of its own samples.

    Products of pressures near 101,325 that vary by 1 keep no digits in float32; products of their
    differences do. Elements that are missing throughout the block are left out, and cost nothing.

    Attributes
    ----------
    present : ndarray of bool, shape (e,)
        The p elements that are observed at least once.
    reference : ndarray, shape (p, size)
    values : ndarray, shape (s, p, size)
        Coordinates minus `reference`; zero where missing.
    gaps : ndarray of bool, shape (s, p), or None if there are none
    """

    present: BoolArray
    reference: FloatArray
    values: FloatArray
    gaps: BoolArray | None

    @classmethod
    def of(cls, values: FloatArray) -> Self:
        """Write over coordinates of shape (s, e, size), in which a missing element is NaN."""
        present = ~np.isnan(values[0, :, 0])
        if not present.all():
            present = ~np.isnan(np.fmax.reduce(values[..., 0]))
            values = values.take(np.flatnonzero(present), axis=1, mode="wrap")
        reference, gaps = values[0].copy(), None
        if np.isnan(values.max(initial=0)):
            gaps = np.isnan(values[..., 0])
            late = np.flatnonzero(gaps[0])
            reference[late] = values[gaps[:, late].argmin(axis=0), late]
        values -= reference
        if gaps is not None:
            np.copyto(values, 0, where=gaps[..., None])
        return cls(present, reference, values, gaps)

    def products(self, columns: Any, *, fill_gaps: bool) -> FloatArray:
        """Compute ``columns.T @ coordinates`` in float64, shape (k, e, size).

        Missing values count as zero with `fill_gaps`, and otherwise make their element NaN.
        """
        totals = (np.ones(len(self.values)) @ columns)[:, None, None]
        products = totals * self.reference.astype(np.float64)
        products += multiply(columns, self.values)
        if self.gaps is not None and fill_gaps:
            gappy = np.flatnonzero(self.gaps.any(axis=0))
            lost = multiply(columns, self.gaps.take(gappy, axis=1)[..., None] * 1.0)
            products[:, gappy] -= lost * self.reference[gappy]
        elif self.gaps is not None:
            products[:, self.gaps.any(axis=0)] = np.nan
        return self.spread(products, fill=0.0 if fill_gaps else np.nan)

    def spread(self, values: FloatArray, *, fill: float) -> FloatArray:
        """Widen (rows, p, any) to (rows, e, any), with `fill` in the absent elements."""
        if self.present.all():
            return values
        # Gathering is several times faster than assigning through a mask.
        filler = np.full((len(values), 1, values.shape[2]), fill, dtype=values.dtype)
        sources = np.cumsum(self.present) * self.present
        return np.concatenate([filler, values], axis=1).take(sources, axis=1, mode="clip")

    def note_gaps(self, block: Block) -> list["BlockGaps"]:
        """Record where the block is missing: one note, or none if it is complete."""
        affected, bits, reference = ~self.present, None, self.reference[:0].copy()
        if self.gaps is not None:
            affected[self.present] = gappy = self.gaps.any(axis=0)
            bits = np.packbits(self.gaps if gappy.all() else self.gaps.compress(gappy, 1), axis=1)
            reference = self.reference[gappy]
        if not affected.any():
            return []
        # Land recurs in every slab, so its positions are stored as narrowly as they can be.
        positions = block.elements[affected].astype(np.min_scalar_type(block.elements[-1]))
        return [BlockGaps(block.samples, positions, self.present[affected], bits, reference)]


@dataclass(frozen=True, eq=False)
class BlockGaps:
    """Where a block is missing, for those of its elements that are missing anywhere.

    `bits` is the (samples, elements) mask, packed along elements, of those that are `present` in
    some sample, and `reference` is their `Deviations.reference`. The others, such as land, are
    missing throughout and need neither.
    """

    samples: IntArray
    elements: IntArray
    present: BoolArray
    bits: np.ndarray | None
    reference: FloatArray

    def unpack(self) -> BoolArray:
        """Give a mask that broadcasts to (samples, elements)."""
        if self.bits is None:
            return np.ones((len(self.samples), 1), dtype=bool)
        count = int(np.count_nonzero(self.present))
        gaps = np.unpackbits(self.bits, axis=1, count=count).view(bool)
        if self.present.all():
            return gaps
        return gaps.take(np.cumsum(self.present) - 1, axis=1, mode="clip") | ~self.present


def gap_patterns(notes: Iterable[BlockGaps], count: int, elements: IntArray) -> np.ndarray:
    """Give each element's missing samples as bits, shape (ceil(count / 8), elements)."""
    packed = np.zeros((-(-count // 8), len(elements)), dtype=np.uint8)
    for note in notes:
        first, last = note.samples[[0, -1]] // 8
        unpacked = note.unpack()
        mask = np.zeros((8 * (last + 1 - first), unpacked.shape[1]), dtype=bool)
        mask[note.samples - 8 * first] = unpacked
        # This is `np.packbits` along the first axis, several times as fast.
        octets = mask.view(np.uint8).reshape(-1, 8, mask.shape[1])
        bits = np.einsum("b,obe->oe", 128 >> np.arange(8, dtype=np.uint8), octets)
        packed[first : last + 1, np.searchsorted(elements, note.elements)] |= bits
    return packed


def block_moments(deviations: Deviations, weights: FloatArray) -> FloatArray:
    """Stack the count, weight, mean and centred sum of squares of each cell: (4, e, size)."""
    samples, count, size = deviations.values.shape
    flat, largest = deviations.values.reshape(samples, count * size), weights.max()
    relative = (weights / largest).astype(flat.dtype)
    even = relative.min() == 1
    squares = np.einsum("sc,sc->c", flat, flat) if even else relative @ np.square(flat)
    first, second = (sums.reshape(count, size) * largest for sums in (relative @ flat, squares))
    stack = np.empty((4, count, size))
    if deviations.gaps is None:
        stack[0], stack[1] = samples, weights.sum()
    else:
        stack[0] = samples - deviations.gaps.sum(axis=0, dtype=np.int32)[:, None]
        stack[1] = stack[0] * largest if even else (weights @ ~deviations.gaps)[:, None]
    shift = first / stack[1]
    stack[2] = deviations.reference + shift
    stack[3] = np.maximum(second - first * shift, 0)
    return deviations.spread(stack, fill=0.0)


def merge_moments(earlier: FloatArray, later: FloatArray) -> FloatArray:
    """Merge two results of `block_moments` without cancellation, by the pairwise update.

    Chan, Golub and LeVeque (1983), "Algorithms for computing the sample variance".
    """
    merged = earlier + later
    share = later[1] / np.where(merged[1] > 0, merged[1], 1)
    step = later[2] - earlier[2]
    merged[2] = earlier[2] + share * step
    merged[3] += earlier[1] * share * step**2
    return merged


def own(values: FloatArray) -> FloatArray:
    """Give a block's values to write over. A compact copy also brings them into the cache."""
    return values if values.flags.writeable else values.copy(order="K")


def multiply(columns: Any, values: FloatArray) -> FloatArray:
    """Compute ``columns.T @ values``, for values (s, e, size), in their own precision."""
    if isinstance(columns, np.ndarray):
        columns = columns.astype(values.dtype, copy=False)
    products: FloatArray = columns.T @ values.reshape(len(values), -1)
    return products.reshape(columns.shape[1], *values.shape[1:])
