"""Matrices in which each level of a factor has columns of its own.

The levels share no sample, so their inner products are block diagonal, and are eliminated level by
level. Time and memory are then linear in their number. A vector lists the shared entries first,
and then each level's. A model without such a factor has one level with no columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, batches_by_size


@dataclass(frozen=True, eq=False)
class Blocks:
    """A matrix ``(n, count * q)`` whose rows hold their q `values` in the block of their label."""

    values: FloatArray
    labels: IntArray
    count: int

    @cached_property
    def sparse(self) -> Any:
        """The same as a CSR array."""
        from scipy.sparse import csr_array

        n, q = self.values.shape
        places = (q * self.labels[:, None] + np.arange(q)).ravel()
        return csr_array((self.values.ravel(), places, q * np.arange(n + 1)), (n, self.count * q))

    def _batches(self, width: int) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield a few labels of one size at a time, and their rows ``(labels, size)``."""
        order = np.argsort(self.labels.astype(np.min_scalar_type(self.count)), kind="stable")
        most = budgets.STRIP_VALUES // max(width + self.values.shape[1], 1)
        return batches_by_size(order, np.bincount(self.labels), lambda size: most // size)

    def holding(self, values: FloatArray) -> "Blocks":
        """Put other values under the same labels."""
        return Blocks(values, self.labels, self.count)

    def times(self, matrices: FloatArray) -> FloatArray:
        """Multiply each row by its label's matrix: ``(count, q, k)`` gives ``(n, k)``."""
        result = np.empty((len(self.labels), matrices.shape[2]), matrices.dtype)
        for labels, rows in self._batches(matrices.shape[2]):
            result[rows] = self.values[rows] @ matrices[labels]
        return result

    def products(self, other: FloatArray) -> FloatArray:
        """Return the inner products with columns ``(n, k)`` by label, ``(count, q, k)``."""
        shape = self.count, self.values.shape[1], other.shape[1]
        result = np.zeros(shape, np.result_type(self.values, other))
        for labels, rows in self._batches(other.shape[1]) if self.values.size else ():
            result[labels] = self.values[rows].mT @ other[rows]
        return result


@dataclass(frozen=True, eq=False)
class Columns:
    """Columns ``(n, p)`` that all samples share, beside those of each level."""

    shared: FloatArray
    local: Blocks

    @classmethod
    def of(cls, shared: FloatArray) -> Self:
        """Take columns without levels."""
        return cls(shared, Blocks(shared[:, :0], np.zeros(len(shared), np.intp), 1))

    def __len__(self) -> int:
        """Count the samples."""
        return len(self.shared)

    def __getitem__(self, rows: Any) -> Self:
        """Take some samples."""
        local = Blocks(self.local.values[rows], self.local.labels[rows], self.local.count)
        return type(self)(self.shared[rows], local)

    def __matmul__(self, coefficients: FloatArray) -> FloatArray:
        """Combine the columns: ``(width, k)`` gives ``(n, k)``."""
        shared, local = split(coefficients, self.shared.shape[1], self.local.count)
        result = self.shared @ shared
        if local.size:
            result += self.local.times(local)
        return result

    @property
    def width(self) -> int:
        """The number of all columns."""
        return int(self.shared.shape[1] + self.local.count * self.local.values.shape[1])

    @cached_property
    def norms(self) -> FloatArray:
        """``(n,)``: each row's sum of squares."""
        return (squared_norms(self.shared) + squared_norms(self.local.values)).astype(float)

    def gram(self, sets: int | None = None) -> "Arrow":
        """Return the inner products of all rows, or of so many `sets` of consecutive rows."""
        lead, (n, p), local = (sets,) if sets else (), self.shared.shape, self.local
        if sets:
            labels = np.arange(sets).repeat(n // sets) * local.count + local.labels
            local = replace(local, labels=labels, count=sets * local.count)
        shared = self.shared.reshape(*lead, -1, p)
        cross, own = (
            each.reshape(*lead, self.local.count, *each.shape[1:])
            for each in map(local.products, (self.shared, local.values))
        )
        return Arrow(shared.mT @ shared, cross, own)


@dataclass(frozen=True, eq=False)
class Arrow:
    """The inner products of `Columns`, or of several along a leading axis.

    Attributes
    ----------
    shared, cross, own
        ``(p, p)``, ``(levels, q, p)`` and ``(levels, q, q)``.
    """

    shared: FloatArray
    cross: FloatArray
    own: FloatArray

    @classmethod
    def of(cls, shared: FloatArray) -> Self:
        """Take a matrix without levels."""
        cross = shared[..., None, :0, :]
        return cls(shared, cross, cross[..., :0])

    def __sub__(self, other: Self) -> Self:
        """Subtract another."""
        return type(self)(
            self.shared - other.shared, self.cross - other.cross, self.own - other.own
        )

    def plus(self, diagonal: FloatArray | float) -> Self:
        """Add ``(width, 1)`` to the diagonal, or nothing for a plain 0."""
        if not isinstance(diagonal, np.ndarray):
            return self
        matrices = self.shared.copy(), self.own.copy()
        for matrix, added in zip(matrices, self.split(diagonal), strict=True):
            np.einsum("...ii->...i", matrix)[:] += added[..., 0]
        return replace(self, shared=matrices[0], own=matrices[1])

    def mapped(self, shared: FloatArray, local: FloatArray) -> Self:
        """Return those of the shared columns times a matrix, and of each level's times another."""
        local = local[..., None, :, :]
        cross = local.mT @ self.cross @ shared[..., None, :, :]
        return type(self)(shared.mT @ self.shared @ shared, cross, local.mT @ self.own @ local)

    def split(self, vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Cut ``(width, k)`` into ``(p, k)`` and ``(levels, q, k)``."""
        return split(vectors, self.shared.shape[-1], self.own.shape[-3])

    def squares(self, vectors: FloatArray) -> FloatArray:
        """Return the quadratic form in each of k vectors, for a single matrix."""
        shared, local = self.split(vectors)
        in_levels = np.sum(local * (self.own @ local + 2 * self.cross @ shared), axis=(0, 1))
        return np.asarray(np.sum(shared * (self.shared @ shared), axis=0) + in_levels)

    @cached_property
    def own_root(self) -> FloatArray:
        """The Cholesky factor of each level's block."""
        return np.linalg.cholesky(self.own)

    @cached_property
    def reach(self) -> FloatArray:
        """``(levels, q, p)``: the shared columns' coordinates on each level's orthonormal ones."""
        return np.linalg.solve(self.own_root, self.cross)

    @cached_property
    def complement(self) -> FloatArray:
        """The inner products of what the levels leave of the shared columns (Schur's)."""
        reach = _stacked(self.reach)
        return self.shared - reach.mT @ reach if reach.size else self.shared

    @cached_property
    def root(self) -> FloatArray:
        """The Cholesky factor of `complement`."""
        return np.linalg.cholesky(self.complement)

    def solve(self, vectors: FloatArray) -> FloatArray:
        """Multiply ``(width, k)`` by the inverse."""
        if not self.own.size:
            return self._solve_shared(vectors)
        shared, local = self.split(vectors)
        local = np.linalg.solve(self.own_root, local)
        shared = self._solve_shared(shared - _stacked(self.reach).mT @ _stacked(local))
        local = np.linalg.solve(self.own_root.mT, local - self.reach @ shared[..., None, :, :])
        return joined(shared, local)

    def _solve_shared(self, vectors: FloatArray) -> FloatArray:
        from scipy.linalg import cho_solve

        if self.shared.ndim > 2:
            return np.linalg.solve(self.complement, vectors)
        flat = np.hstack(list(vectors)) if vectors.ndim > 2 else vectors
        solved = cho_solve((self.root.T, False), flat, check_finite=False)
        return np.array(np.hsplit(solved, len(vectors))) if vectors.ndim > 2 else solved

    def factor(self, vectors: FloatArray) -> FloatArray:
        """Map ``(width, k)`` to vectors whose plain inner products are theirs under the matrix."""
        shared, local = self.split(vectors)
        local = self.own_root.mT @ local + self.reach @ shared[..., None, :, :]
        return joined(self.root.mT @ shared, local)


def split(vectors: FloatArray, shared: int, levels: int) -> tuple[FloatArray, FloatArray]:
    """Cut ``(..., width, k)`` into ``(..., shared, k)`` and ``(..., levels, q, k)``."""
    *lead, width, count = vectors.shape
    local = vectors[..., shared:, :].reshape(*lead, levels, (width - shared) // levels, count)
    return vectors[..., :shared, :], local


def joined(shared: FloatArray, local: FloatArray) -> FloatArray:
    """Undo `split`."""
    return np.concatenate([shared, _stacked(local)], axis=-2) if local.size else shared


def _stacked(local: FloatArray) -> FloatArray:
    *lead, levels, each, count = local.shape
    return local.reshape(*lead, levels * each, count)


def squared_norms(rows: FloatArray) -> FloatArray:
    """Return each row's sum of squares."""
    return np.einsum("ij,ij->i", rows, rows)
