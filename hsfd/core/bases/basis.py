"""What the linear system needs from a term: its columns, its own block and its evaluation."""

from abc import ABC, abstractmethod
from math import prod

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.core.grids import Grid, interpolation


class Basis(ABC):
    """One term at a fixed tuning.

    ``values`` is always ``(..., k)``: a row for each sample and a column for each of the term's
    predictors. The own block depends on the samples only through weighted sums of their
    *features*, so the block of a fold or of a cell with gaps comes from a difference of sums.
    """

    @property
    @abstractmethod
    def grids(self) -> tuple[Grid, ...]:
        """The axes of the component."""

    @property
    def points(self) -> int:
        """The number of values of the component."""
        return prod(grid.size for grid in self.grids)

    @property
    def levels(self) -> int:
        """The number of leading coefficients that determine the component."""
        return self.points

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.levels

    @property
    def definite(self) -> bool:
        """Whether the own block is positive definite, having no Lagrange multipliers."""
        return True

    @abstractmethod
    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns ``(..., size)`` and the features ``(..., f)``."""

    @abstractmethod
    def block(self, sums: FloatArray, unit: FloatArray) -> FloatArray:
        """Return own blocks ``(systems, size, size)``, penalty and centring included.

        `sums` is ``(systems, f)``; `unit` is ``(systems,)``, the mean weight of a sample.
        """

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Tell for each system whether it has the samples that the kernel windows need."""
        return np.ones(len(sums), bool)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the matrix ``(..., levels)`` that gives the term's effect at `values`."""
        return interpolation(self.grids, values)

    def readout(self, levels: FloatArray) -> FloatArray:
        """Turn the leading coefficients ``(levels, t)`` into the component ``(points, t)``."""
        return levels


EMPTY = 1e-10
"""A kernel window with less weight than this, in samples, holds only rounding error."""


def diagonal_blocks(diagonals: FloatArray) -> FloatArray:
    """Return a diagonal matrix for each row."""
    systems, size = diagonals.shape
    blocks = np.zeros((systems, size * size))
    blocks[:, :: size + 1] = diagonals
    return blocks.reshape(systems, size, size)


def centring(column_sums: FloatArray, total: FloatArray) -> FloatArray:
    """Return ``c c' / n``, which imposes (2.5) on a term whose columns span the constant."""
    scaled = column_sums / np.maximum(total, EMPTY)[:, None]
    return column_sums[:, :, None] * scaled[:, None, :]
