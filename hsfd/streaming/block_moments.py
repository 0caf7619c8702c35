"""The moments, products and gaps of one block, kept accurate in single precision."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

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
    def of(cls, coordinates: FloatArray, *, overwrite: bool = False) -> "Deviations":
        """Take coordinates of shape (s, e, size), in which a missing element is NaN."""
        if not np.isnan(coordinates[0, :, 0]).any():
            # Copying first brings the block into the cache, where the search is quick.
            values = coordinates if overwrite else coordinates.copy(order="K")
            if not np.isnan(values.max()):
                reference = values[0].copy()
                values -= reference
                return cls(np.ones(coordinates.shape[1], dtype=bool), reference, values, None)
        missing = np.isnan(coordinates[..., 0])
        present = np.asarray(~missing.all(axis=0))
        values = coordinates.compress(present, axis=1)
        if np.count_nonzero(missing) == len(missing) * np.count_nonzero(~present):
            reference = values[0].copy()
            values -= reference
            return cls(present, reference, values, None)
        gaps = missing.compress(present, axis=1)
        reference = values[gaps.argmin(axis=0), np.arange(gaps.shape[1])]
        values -= reference
        np.copyto(values, 0, where=gaps[..., None])
        return cls(present, reference, values, gaps)

    def products(self, columns: Any, *, fill_gaps: bool) -> FloatArray:
        """Compute ``columns.T @ coordinates`` in float64, shape (k, e, size).

        Missing values count as zero with `fill_gaps`, and otherwise make their element NaN.
        """
        samples, count, size = self.values.shape
        rows = columns.shape[1]
        flat = self.values.reshape(samples, count * size)
        if isinstance(columns, np.ndarray):
            varying = columns.astype(flat.dtype, copy=False).T @ flat
        else:
            varying = columns.T @ flat
        totals = (np.ones(samples) @ columns)[:, None, None]
        reference = self.reference.astype(np.float64)[None]
        if self.gaps is not None and fill_gaps:
            lost = columns.T @ self.gaps.astype(np.float64)
            totals = totals - lost[..., None]
        elif self.gaps is not None:
            reference[:, self.gaps.any(axis=0)] = np.nan
        products = totals * reference
        products += varying.reshape(rows, count, size)
        return self.spread(products, fill=0.0 if fill_gaps else np.nan)

    def spread(self, values: FloatArray, *, fill: float) -> FloatArray:
        """Widen (rows, p, any) to (rows, e, any), with `fill` in the absent elements."""
        if self.present.all():
            return values
        # Gathering is several times faster than assigning through a mask.
        filler = np.full((len(values), 1, values.shape[2]), fill, dtype=values.dtype)
        sources = np.cumsum(self.present) * self.present
        return np.concatenate([filler, values], axis=1).take(sources, axis=1, mode="clip")


def block_moments(deviations: Deviations, weights: FloatArray) -> FloatArray:
    """Stack the count, weight, mean and centred sum of squares of each cell: (4, e, size)."""
    samples, count, size = deviations.values.shape
    flat = deviations.values.reshape(samples, count * size)
    largest = weights.max()
    relative = (weights / largest).astype(flat.dtype)
    first = (relative @ flat).reshape(count, size) * largest
    even = relative.min() == 1
    squares = np.einsum("sc,sc->c", flat, flat) if even else relative @ np.square(flat)
    second = squares.reshape(count, size) * largest
    stack = np.empty((4, count, size))
    if deviations.gaps is None:
        stack[0], stack[1] = samples, weights.sum()
    else:
        observed = (~deviations.gaps).astype(np.float64)
        stack[:2] = (np.stack([np.ones(samples), weights]) @ observed)[..., None]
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


@dataclass(frozen=True, eq=False)
class BlockGaps:
    """Where a block is missing, for those of its elements that are missing anywhere.

    `bits` is the (samples, elements) mask, packed along elements, of those that are `present` in
    some sample. The others, such as land, are missing throughout and need no bits.
    """

    samples: IntArray
    elements: IntArray
    present: BoolArray
    bits: np.ndarray | None

    def unpack(self) -> BoolArray:
        """Give a mask that broadcasts to (samples, elements)."""
        if self.bits is None:
            return np.ones((len(self.samples), 1), dtype=bool)
        count = int(np.count_nonzero(self.present))
        gaps = np.unpackbits(self.bits, axis=1, count=count).view(bool)
        if self.present.all():
            return gaps
        return gaps.take(np.cumsum(self.present) - 1, axis=1, mode="clip") | ~self.present


def note_gaps(block: Block, deviations: Deviations) -> list[BlockGaps]:
    """Record where a block is missing: one note, or none if it is complete."""
    affected, gaps = ~deviations.present, deviations.gaps
    bits = None
    if gaps is not None:
        affected[deviations.present] = gappy = gaps.any(axis=0)
        bits = np.packbits(gaps if gappy.all() else gaps.compress(gappy, axis=1), axis=1)
    if not affected.any():
        return []
    # Land recurs in every slab, so its positions are stored as narrowly as they can be.
    positions = block.elements[affected].astype(np.min_scalar_type(block.elements[-1]))
    return [BlockGaps(block.samples, positions, deviations.present[affected], bits)]


def gap_patterns(notes: Iterable[BlockGaps], count: int, elements: IntArray) -> np.ndarray:
    """Give each element's missing samples as bits, shape (ceil(count / 8), elements)."""
    packed = np.zeros((-(-count // 8), len(elements)), dtype=np.uint8)
    for note in notes:
        first, last = note.samples[[0, -1]] // 8
        unpacked = note.unpack()
        mask = np.zeros((8 * (last + 1 - first), unpacked.shape[1]), dtype=bool)
        mask[note.samples - 8 * first] = unpacked
        packed[first : last + 1, np.searchsorted(elements, note.elements)] |= np.packbits(mask, 0)
    return packed
