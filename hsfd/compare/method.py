"""What every method of `cross_validate` is given, and what it gives back for a fold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Cells:
    """All samples of some cells.

    Attributes
    ----------
    values
        ``(n, t)`` flat coordinates; 0 in a gap and in a sample that is left out.
    missing_bits
        The gaps, packed along samples.
    """

    values: FloatArray
    missing_bits: np.ndarray

    @cached_property
    def missing(self) -> BoolArray:
        """``(n, t)``: the gaps."""
        return np.unpackbits(self.missing_bits, axis=0, count=len(self.values)).view(bool)

    @cached_property
    def incomplete(self) -> BoolArray:
        """``(t,)``: the cells with any gap."""
        return np.asarray(self.missing_bits.any(axis=0))

    def missing_bits_without(self, rows: IntArray) -> np.ndarray:
        """Return the packed gaps as a pass that ignores the samples at `rows` would."""
        kept = np.ones(len(self.values), bool)
        kept[rows] = False
        return np.asarray(self.missing_bits & np.packbits(kept)[:, None])


class FoldFit(Protocol):
    """A method trained without the samples at `held_out`."""

    @property
    def held_out(self) -> IntArray:
        """``(m,)``: positions among all samples."""

    def predict(self, cells: Cells) -> FloatArray:
        """Return the held-out samples' flat coordinates, ``(m, t)``."""


Trainer = Callable[[IntArray], FoldFit]
"""Tunes and trains a method without the given samples. It does not read the responses."""
