"""What every method of `cross_validate` is given, and what it gives back for a fold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.problem.problem import Problem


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

    def missing_bits_in(self, rows: IntArray) -> np.ndarray:
        """Return the packed gaps as a pass over only the samples at `rows` would."""
        kept = np.zeros(len(self.values), bool)
        kept[rows] = True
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


def check_fold_count(problem: Problem, count: int) -> None:
    """Refuse more fits than a lazy result can keep."""
    samples = np.count_nonzero(problem.weights)
    if problem.responses.chunked and count > (limit := budgets.MOST_LAZY_WEIGHTS // samples):
        raise ValueError(
            f"{count:,} folds of {samples:,} samples are too many for chunked data, where the "
            f"limit is {limit:,}. Use fewer folds, or load the response."
        )
