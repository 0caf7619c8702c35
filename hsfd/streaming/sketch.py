"""A few columns that stand in for many when only inner products between samples matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Sketch:
    """Signed sums of columns into `width` buckets, which keep inner products on average.

    A column's sign and bucket depend only on `seed` and its position, so the sketches of any
    partition of the columns add up to the sketch of the whole. Each run of `width` columns fills
    every bucket once, starting from a random one: a fixed start would put a whole meridian in one
    bucket on grids whose rows are a multiple of `width` long.

    Examples
    --------
    >>> row = np.array([[3.0, 4.0]])
    >>> float(np.linalg.norm(Sketch(8, seed=0).apply(row, np.arange(2), np.ones(2))))
    5.0
    """

    width: int
    seed: int

    def apply(self, values: FloatArray, positions: IntArray, scales: FloatArray) -> FloatArray:
        """Sketch the columns of ``values * scales``, (s, c), at `positions`, into (s, width)."""
        return (self.matrix(positions, scales).astype(values.dtype, copy=False) @ values.T).T

    def matrix(self, positions: IntArray, scales: FloatArray) -> Any:
        """Give the sparse (width, c) matrix that `apply` multiplies by."""
        from scipy.sparse import csc_array

        positions = positions.astype(np.uint64)
        starts = self._hash(2 * (positions // self.width)) >> 1
        buckets = ((positions + starts) % self.width).astype(np.int32)
        signed = np.where(self._hash(2 * positions + 1) >> 63, scales, -scales)
        pointers = np.arange(len(positions) + 1, dtype=np.int32)
        return csc_array((signed, buckets, pointers), shape=(self.width, len(positions)))

    def _hash(self, counters: np.ndarray) -> np.ndarray:
        """Give the SplitMix64 generator's outputs at `counters`, without those in between."""
        state = (counters + np.uint64((int(self.seed) * 2**40 + 1) % 2**64)) * 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        return state ^ (state >> 31)
