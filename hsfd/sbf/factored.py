"""A term's columns at many samples, held as a few numbers a sample and small tables.

This is the layout of Li and Wood (2020), except that no predictor is rounded: a sample's row is an
exact combination of a few rows of the tables.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.grids import row_products
from hsfd.sbf.tabulation import cross_tabulate

FEW_COLUMNS = 4
"""So few are held for each sample, which is quicker than finding the distinct rows."""

# With more to a sample, as in an interaction, a product of sparse matrices is slow.
_FEW_NODES = 16

# A table with more columns is mostly zeros, as a kernel is narrow on so fine a grid.
_DENSE_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class Factored:
    """The matrix ``mixing @ kron(*tables)``, with a row for each sample.

    Attributes
    ----------
    index, weight
        ``(n, m)``: the *nodes* that each sample is mixed from, which are the rows of that product.
    tables
        Dense or sparse, or a number for the identity of that size.
    """

    index: IntArray
    weight: FloatArray
    tables: tuple[Any, ...]

    @classmethod
    def dense(cls, columns: FloatArray) -> Self:
        """Hold a few columns as they are."""
        width = columns.shape[1]
        return cls(np.broadcast_to(np.arange(width), columns.shape), columns, (width,))

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """Those of the tables."""
        return [(table, table) if isinstance(table, int) else table.shape for table in self.tables]

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return prod(rows for rows, _ in self.shapes)

    @property
    def width(self) -> int:
        """The number of columns."""
        return prod(columns for _, columns in self.shapes)

    @cached_property
    def mixing(self) -> Any:
        """The sparse ``(n, nodes)``."""
        return mixing(self.index, self.weight, self.nodes)

    def times(self, other: "Factored") -> "Factored":
        """Return the `row_products` with another."""
        weight = row_products(self.weight, other.weight)
        index = self.index[:, :, None] * other.nodes + other.index[:, None, :]
        return Factored(index.reshape(weight.shape), weight, self.tables + other.tables)

    def scaled(self, factors: FloatArray) -> Self:
        """Multiply each sample's row by its own factor."""
        if (factors == 1).all():
            return self
        return replace(self, weight=self.weight * factors[:, None])

    def at_nodes(self, theta: FloatArray) -> FloatArray:
        """Multiply ``(width, r)`` by the tables."""
        return kron_times(self.tables, theta)

    def from_nodes(self, sums: FloatArray) -> FloatArray:
        """Multiply ``(nodes, r)`` by the transposed tables."""
        return kron_times(self._transposed, sums)

    @cached_property
    def _transposed(self) -> tuple[Any, ...]:
        return tuple(table if isinstance(table, int) else table.T for table in self.tables)

    def __matmul__(self, theta: FloatArray) -> FloatArray:
        """Multiply ``(width, r)`` by the matrix."""
        return np.asarray(self.mixing @ self.at_nodes(theta))

    def sums(self, rows: FloatArray) -> FloatArray:
        """Multiply ``(n, r)`` by the transposed matrix."""
        return self.from_nodes(self.mixing.T @ rows)

    @cached_property
    def table(self) -> Any:
        """The product of the tables, written out sparsely."""
        from scipy import sparse

        each = [
            sparse.eye_array(t) if isinstance(t, int) else sparse.coo_array(t) for t in self.tables
        ]
        return sparse.csr_array(reduce(partial(sparse.kron, format="csr"), each))

    def toarray(self) -> FloatArray:
        """Write the matrix out."""
        return self._times_table(self.mixing)

    def _times_table(self, matrix: Any) -> FloatArray:
        if all(isinstance(table, int) for table in self.tables):
            return _written_out(matrix)
        return _written_out(matrix @ (self.table if self.tables[1:] else self.tables[0]))

    @property
    def is_pooled(self) -> bool:
        """Whether many samples share each node, and none has more than two."""
        return self.index.shape[1] <= 2 and 4 * self.nodes <= len(self.index)

    def between_nodes(self, weights: FloatArray) -> Any:
        """Return the sparse ``mixing' W mixing``."""
        from scipy.sparse import coo_array

        if (count := self.index.shape[1]) <= _FEW_NODES:
            return self.scaled(weights).mixing.T @ self.mixing
        # Samples with the same first node share all, so each such run takes one dense product.
        order = np.argsort(self.index[:, 0], kind="stable")
        starts = np.unique(self.index[order, 0], return_index=True)[1]
        runs = np.split((self.weight * np.sqrt(weights)[:, None])[order], starts[1:])
        index = self.index[order[starts]]
        places = np.repeat(index, count), np.tile(index, count).ravel()
        products = np.ravel([run.T @ run for run in runs])
        return coo_array((products, places), shape=(self.nodes, self.nodes)).tocsr()

    def cross(self, other: "Factored", weights: FloatArray) -> FloatArray:
        """Return the weighted cross-product with another, ``(width, its width)``."""
        if other.width <= min(FEW_COLUMNS, self.width):
            return self.sums(other.toarray() * weights[:, None])
        if self.width <= FEW_COLUMNS or self.nodes * other.width > other.nodes * self.width:
            return other.cross(self, weights).T
        weighted = self.scaled(weights)
        if self.is_pooled and other.is_pooled:
            rows, columns = np.broadcast_arrays(self.index[:, :, None], other.index[:, None])
            products = row_products(weighted.weight, other.weight)
            shape = self.nodes, other.nodes
            shared = cross_tabulate(rows.ravel(), columns.ravel(), products.ravel(), shape)
            return self.from_nodes(other._times_table(shared))
        return self.from_nodes(other._times_table(weighted.mixing.T @ other.mixing))


class Factors(NamedTuple):
    """A basis at the samples: Phi, E, and the sums of its features ``(groups, f)``."""

    columns: Factored
    evaluation: Factored
    sums: FloatArray


def mixing(index: IntArray, weight: FloatArray, nodes: int) -> Any:
    """Return the sparse matrix with each row's `weight` at its `index`."""
    from scipy.sparse import csr_array

    starts = np.arange(0, index.size + 1, index.shape[1])
    return csr_array((weight.ravel(), index.ravel(), starts), shape=(len(index), nodes))


def summed(weights: Any, index: IntArray, weight: FloatArray, nodes: int) -> FloatArray:
    """Multiply the `mixing` by dense or sparse `weights` ``(groups, n)``."""
    return _written_out(weights @ mixing(index, weight, nodes))


def _written_out(matrix: Any) -> FloatArray:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def joint_mixing(parts: Sequence[Factored]) -> Any:
    """Return the `Factored.mixing` of several side by side, without building each."""
    nodes, widths = np.array([(part.nodes, part.index.shape[1]) for part in parts]).T
    index = np.hstack([part.index for part in parts])
    index += np.repeat(nodes.cumsum() - nodes, widths)
    return mixing(index, np.hstack([part.weight for part in parts]), int(nodes.sum()))


def compressed(matrix: FloatArray, weights: FloatArray) -> Any:
    """Return a matrix times its rows' `weights` ``(n, 1)``, sparse if it is mostly zeros."""
    from scipy.sparse import csr_array

    entries = np.flatnonzero(matrix != 0)
    if len(entries) > matrix.size / 8:
        return matrix * weights
    rows, columns = np.divmod(entries, matrix.shape[1])
    starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return csr_array((matrix.take(entries) * weights.take(rows), columns, starts), matrix.shape)


def table_of(function: Callable[[slice], FloatArray], count: int, width: int) -> Any:
    """Return a table ``(count, width)`` from a function that gives some of its rows."""
    from scipy import sparse

    step = max(budgets.WORK_VALUES // width, 1)
    slabs = (function(slice(start, start + step)) for start in range(0, count, step))
    if width <= _DENSE_COLUMNS:
        return np.vstack(list(slabs))
    return sparse.vstack(list(map(sparse.csr_array, slabs)), format="csr")


def kron_times(tables: tuple[Any, ...], vectors: FloatArray) -> FloatArray:
    """Multiply by a Kronecker product of one or two tables, one axis at a time."""
    count, (first, *rest) = vectors.shape[1], tables
    if not isinstance(first, int):
        vectors = first @ vectors.reshape(first.shape[1], -1)
    for second in (table for table in rest if not isinstance(table, int)):
        split = vectors.reshape(-1, second.shape[1], count).swapaxes(0, 1)
        vectors = second @ split.reshape(second.shape[1], -1)
        vectors = vectors.reshape(second.shape[0], -1, count).swapaxes(0, 1)
    return vectors.reshape(-1, count)
