"""What the linear system needs from a term: its columns, its own block and its evaluation.

An own block is given as a `Form`, a compact description that can be written out or applied.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Protocol

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.grids import Grid, interpolation, row_products

EMPTY = 1e-10
"""A kernel window with less weight than this, in samples, holds only rounding error."""

# With less weight than this in an unpenalised window, in samples, a system is nearly singular.
THIN = 1e-3


class Form(Protocol):
    """One symmetric matrix for each of several systems."""

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""


@dataclass(frozen=True, eq=False)
class Diagonals:
    """Diagonals that couple the coefficients at each point, plus a penalty and the centring.

    Attributes
    ----------
    moments
        ``(systems, 2 k - 1, points)``, for k coefficients a point. Coefficients a and b of a
        point meet in moment ``a + b``.
    penalty
        Its multiple in each system, and its matrix ``(size, size)``.
    centring
        The column sums c and the total weight n. Adding ``c c' / n`` imposes (2.5) on a term
        whose columns span the constant.
    """

    moments: FloatArray
    penalty: tuple[FloatArray, FloatArray] | None = None
    centring: tuple[FloatArray, FloatArray] | None = None

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        systems, count, points = self.moments.shape
        return systems, (count + 1) // 2, points

    @cached_property
    def _constraint(self) -> FloatArray | None:
        if self.centring is None:
            return None
        sums, total = self.centring
        return sums / np.sqrt(np.maximum(total, EMPTY))[:, None]

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        systems, order, points = self._shape
        size = order * points
        if self.penalty is None:
            blocks = np.zeros((systems, size, size))
        else:
            blocks = self.penalty[0][:, None, None] * self.penalty[1]
        if (constraint := self._constraint) is not None:
            blocks += constraint[:, :, None] * constraint[:, None, :]
        point = np.arange(points)
        for a, b in product(range(order), repeat=2):
            blocks[:, a * points + point, b * points + point] += self.moments[:, a + b]
        return blocks

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        _, order, _ = self._shape
        split = vectors.reshape(self._shape)
        result = self.moments[:, :order] * split[:, :1]
        for b in range(1, order):
            result += self.moments[:, b : b + order] * split[:, b : b + 1]
        result = result.reshape(vectors.shape)
        if self.penalty is not None:
            result += self.penalty[0][:, None] * (vectors @ self.penalty[1])
        if (constraint := self._constraint) is not None:
            result += constraint * np.vecdot(constraint, vectors)[:, None]
        return result


@dataclass(frozen=True, eq=False)
class Dense:
    """Matrices ``(systems, size, size)`` that are written out already."""

    blocks: FloatArray

    def dense(self) -> FloatArray:
        """Return a copy."""
        return self.blocks.copy()

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        return (self.blocks @ vectors[..., None])[..., 0]


@dataclass(frozen=True, eq=False)
class Interleaved:
    """Each run of `count` systems of `inner` as one, their coefficients taken in turn."""

    inner: Form
    count: int

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        inner, count = self.inner.dense(), self.count
        width = inner.shape[1]
        blocks = np.zeros((len(inner) // count, width, count, width, count))
        level = np.arange(count)
        blocks[:, :, level, :, level] = inner.reshape(-1, count, width, width).swapaxes(0, 1)
        return blocks.reshape(-1, width * count, width * count)

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        split = vectors.reshape(len(vectors), -1, self.count).swapaxes(1, 2)
        result = self.inner.apply(split.reshape(-1, split.shape[2]))
        return result.reshape(split.shape).swapaxes(1, 2).reshape(vectors.shape)


@dataclass(frozen=True, eq=False)
class Constrained:
    """`inner` plus ``C' C``, which of all equally good solutions picks that with ``C theta = 0``.

    `rows` is C, ``(systems, constraints, size)``.
    """

    inner: Form
    rows: FloatArray

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        return self.inner.dense() + self.rows.mT @ self.rows

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        violations = self.rows @ vectors[..., None]
        return self.inner.apply(vectors) + (violations.mT @ self.rows)[:, 0]


@dataclass(frozen=True, eq=False)
class Bordered:
    """`inner` with a Lagrange multiplier for each row of `margins`, weighted by `masses`."""

    inner: Form
    margins: FloatArray
    masses: FloatArray

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        count, points = self.margins.shape
        constraints = self.margins * self.masses[:, None, :]
        blocks = np.zeros((len(constraints), points + count, points + count))
        blocks[:, :points, :points] = self.inner.dense()
        blocks[:, points:, :points] = constraints
        blocks[:, :points, points:] = constraints.swapaxes(1, 2)
        return blocks

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        values, multipliers = np.hsplit(vectors, [self.margins.shape[1]])
        forces = self.inner.apply(values) + self.masses * (multipliers @ self.margins)
        return np.hstack([forces, (self.masses * values) @ self.margins.T])


@dataclass(frozen=True, eq=False)
class Products:
    """Features that are all products of two `columns`, too many to write out for their sums."""

    columns: FloatArray

    __array_ufunc__ = None  # so that NumPy leaves `weights @ features` to this class

    @property
    def size(self) -> int:
        """The number of values held."""
        return self.columns.size

    def __array__(self, *_: Any, **__: Any) -> FloatArray:
        """Write them out."""
        return row_products(self.columns, self.columns)

    def __rmatmul__(self, weights: FloatArray) -> FloatArray:
        """Sum them under each row of `weights`."""
        columns = self.columns[..., None, :, :]
        sums = (columns * weights[..., None]).mT @ columns
        return sums.reshape(*sums.shape[:-2], -1)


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
    def heights(self) -> int:
        """How many leading coefficients are heights of the component; slopes come after."""
        return self.points

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.heights

    @property
    def definite(self) -> bool:
        """Whether the own block is positive definite, having no Lagrange multipliers."""
        return True

    @property
    def is_symmetric(self) -> bool:
        """Whether its columns are its `evaluation` too."""
        return False

    def widened(self, factor: float) -> "Basis":
        """Return it on the same grid, with any bandwidth multiplied by `factor`."""
        return self

    @abstractmethod
    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns ``(..., size)`` and the features ``(..., f)``."""

    @abstractmethod
    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Define the own block of each system, penalty and centring included.

        `sums` is ``(systems, f)``; `unit` is ``(systems,)``, the mean weight of a sample.
        """

    def block(self, sums: FloatArray, unit: FloatArray) -> FloatArray:
        """Write out the own blocks, ``(systems, size, size)``."""
        return self.form(sums, unit).dense()

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Tell for each system whether it has the samples that the kernel windows need."""
        return np.ones(len(sums), bool)

    def well_supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Tell where the windows have samples to spare, so that an iteration can be trusted."""
        return self.supported(sums, unit * (THIN / EMPTY))

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the matrix ``(..., heights)`` that gives the term's effect at `values`."""
        return interpolation(self.grids, values)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Turn the leading coefficients ``(heights, t)`` into the component ``(points, t)``."""
        return heights


@dataclass(frozen=True, eq=False)
class Constant(Basis):
    """The intercept."""

    @property
    def grids(self) -> tuple[Grid, ...]:
        """No axes."""
        return ()

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a column of ones, twice."""
        return self.evaluation(values), self.evaluation(values)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the total weight."""
        return Diagonals(sums[:, None])

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return a column of ones."""
        return np.ones((*values.shape[:-1], 1))
