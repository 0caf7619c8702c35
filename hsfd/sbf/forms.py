"""A term's own block in compact form, which can be written out or applied to vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.factored import mixing
from hsfd.sbf.grids import row_products

EMPTY = 1e-10
"""A kernel window with less weight than this, in samples, holds only rounding error."""


class SparseBlock(NamedTuple):
    """The matrix ``banded + C' C``, for any rows of `constraints` C.

    If those only stand in for the true ones, `shift` then moves a solution onto these.
    """

    banded: Any
    constraints: Any = None
    shift: Callable[[FloatArray], FloatArray] | None = None


class Form(Protocol):
    """One symmetric matrix for each of several systems."""

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system."""


@dataclass(frozen=True, eq=False)
class Diagonals:
    """Diagonals that couple the coefficients at each point, plus a penalty and the centring.

    Attributes
    ----------
    moments
        ``(systems, 2 k - 1, points)``, for k coefficients a point. Coefficients a and b of a
        point meet in moment ``a + b``.
    penalty
        Its multiple in each system, and its matrix ``(size, size)``, dense or sparse.
    centring
        The column sums c and the total weight n. Adding ``c c' / n`` imposes (2.5) on a term
        whose columns span the constant.
    """

    moments: FloatArray
    penalty: tuple[FloatArray, Any] | None = None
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
        blocks: FloatArray
        if self.penalty is None:
            blocks = np.zeros((systems, size, size))
        else:
            multiples, matrix = self.penalty
            matrix = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
            blocks = multiples[:, None, None] * matrix
        if (constraint := self._constraint) is not None:
            blocks += constraint[:, :, None] * constraint[:, None, :]
        diagonals = np.einsum("saibi->sabi", blocks.reshape(systems, order, points, order, points))
        for a in range(order):
            diagonals[:, a] += self.moments[:, a : a + order]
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

    def sparse(self) -> SparseBlock:
        """Return all systems as one, their coefficients taken in turn."""
        from scipy.sparse import coo_array

        systems, order, points = self._shape
        a, b, point = np.indices((order, order, points)).reshape(3, -1)
        places = np.array([a, b]) * points + point
        values = self.moments[:, a + b, point]
        if self.penalty is not None:
            multiples, matrix = self.penalty
            tied = matrix.nonzero()
            places = np.hstack([places, tied])
            values = np.hstack([values, np.outer(multiples, matrix[tied])])
        places = places[:, None] * systems + np.arange(systems)[:, None]
        shape = (systems * order * points,) * 2
        banded = coo_array((values.ravel(), tuple(places.reshape(2, -1))), shape=shape)
        return SparseBlock(banded, self._constraint)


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

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system."""
        return SparseBlock(self.blocks[0])


@dataclass(frozen=True, eq=False)
class Interleaved:
    """A system of `inner` for each level of a factor as one, their coefficients taken in turn.

    It adds ``C' C``, with a constraint for each level: `own` on that level's coefficients, less a
    share of `common` on those of all levels. Both are ``(systems, inner size, levels)``, and the
    `shares` are ``(systems, levels)``. The inner coefficients `constant` give the function 1.
    """

    inner: Diagonals
    own: FloatArray
    common: FloatArray
    shares: FloatArray
    constant: FloatArray

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        systems, width, count = self.own.shape
        rows = self.own[:, None] * np.eye(count)[:, None]
        rows -= self.shares[..., None, None] * self.common[:, None]
        rows = rows.reshape(systems, count, -1)
        blocks, level = (rows.mT @ rows).reshape(systems, width, count, width, count), range(count)
        inner = self.inner.dense().reshape(systems, count, width, width)
        blocks[:, :, level, :, level] += inner.swapaxes(0, 1)
        return blocks.reshape(systems, width * count, -1)

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        split = vectors.reshape(self.own.shape)
        systems, width, count = self.own.shape
        result = self.inner.apply(split.mT.reshape(-1, width)).reshape(systems, count, width).mT
        overall = np.sum(self.common * split, axis=(1, 2))
        violations = np.sum(self.own * split, axis=1) - self.shares * overall[:, None]
        result += self.own * violations[:, None]
        result -= self.common * np.vecdot(self.shares, violations)[:, None, None]
        return result.reshape(vectors.shape)

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system, with each curve centred on its own samples.

        The true constraints reach where a level has none, which would stall an iteration.
        """
        _, width, count = self.own.shape
        sums = self.inner.apply(np.tile(self.constant, (count, 1)))
        rows = sums / np.sqrt(np.maximum(sums @ self.constant, EMPTY))[:, None]
        centring = mixing(np.arange(width * count).reshape(width, count).T, rows, width * count)
        return SparseBlock(self.inner.sparse().banded, centring, self._standardised)

    def _standardised(self, theta: FloatArray) -> FloatArray:
        """Shift each level's curve in ``(size, r)`` to meet the only system's constraints."""
        (own,), (common,), (shares,) = self.own, self.common, self.shares
        split = theta.reshape(*own.shape, -1)
        violations = np.einsum("il,ilr->lr", own, split)
        violations -= np.outer(shares, np.tensordot(common, split))
        shifts = violations / np.maximum(self.constant @ own, EMPTY)[:, None]
        return np.reshape(split - self.constant[:, None, None] * shifts, theta.shape)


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

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system."""
        return SparseBlock(self.inner.sparse().banded, self.rows[0])


@dataclass(frozen=True, eq=False)
class Entries:
    """Sparse matrices with `values` ``(systems, entries)`` in the same places, where they add."""

    rows: IntArray
    columns: IntArray
    values: FloatArray
    size: int

    def _added(self, places: IntArray, values: FloatArray, count: int) -> FloatArray:
        places = places + count * np.arange(len(values))[:, None]
        return np.asarray(np.bincount(places.ravel(), values.ravel(), count * len(values)), float)

    def dense(self) -> FloatArray:
        """Return the matrices, ``(systems, size, size)``."""
        blocks = self._added(self.rows * self.size + self.columns, self.values, self.size**2)
        return blocks.reshape(-1, self.size, self.size)

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row of ``(systems, size)`` by its own matrix."""
        products = self.values * vectors[:, self.columns]
        return self._added(self.rows, products, self.size).reshape(vectors.shape)

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system."""
        from scipy.sparse import coo_array

        return SparseBlock(coo_array((self.values[0], (self.rows, self.columns)), (self.size,) * 2))


@dataclass(frozen=True, eq=False)
class PairProducts:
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
