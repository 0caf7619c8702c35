"""What the linear system needs from a term: its columns, its own block and its evaluation.

An own block is given as a `Form`, a compact description that can be written out or applied.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.factored import Factored, Factors, mixing, table_of
from hsfd.sbf.grids import Grid, interpolation, row_products
from hsfd.sbf.tabulation import pool

EMPTY = 1e-10
"""A kernel window with less weight than this, in samples, holds only rounding error."""

# With less weight than this in an unpenalised window, in samples, a system is nearly singular.
THIN = 1e-3

# So few columns are held for each sample, which is quicker than finding the distinct ones.
_FEW_COLUMNS = 4


class SparseBlock(NamedTuple):
    """The matrix ``banded + C' C``, whose constraints C are ``combinations @ sums``."""

    banded: Any
    combinations: Any
    sums: Any

    @classmethod
    def of(cls, banded: Any, constraints: FloatArray | None = None) -> "SparseBlock":
        """Take the few constraints of one system, if it has any."""
        rows = np.empty((0, banded.shape[0])) if constraints is None else constraints
        return cls(banded, np.eye(len(rows)), rows)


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
        return SparseBlock.of(banded, self._constraint)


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
        return SparseBlock.of(self.blocks[0])


@dataclass(frozen=True, eq=False)
class Interleaved:
    """A system of `inner` for each level of a factor as one, their coefficients taken in turn.

    It adds ``C' C``, with a constraint for each level: `own` on that level's coefficients, less a
    share of `common` on those of all levels. Both are ``(systems, inner size, levels)``, and the
    `shares` are ``(systems, levels)``.
    """

    inner: Diagonals
    own: FloatArray
    common: FloatArray
    shares: FloatArray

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
        """Return the matrix of the only system."""
        from scipy import sparse

        _, width, count = self.own.shape
        own = mixing(np.arange(width * count).reshape(width, count).T, self.own[0].T, width * count)
        sums = sparse.vstack([own, sparse.csr_array(self.common.reshape(1, -1))])
        combinations = sparse.hstack([sparse.eye_array(count), sparse.csr_array(-self.shares.T)])
        return SparseBlock(self.inner.sparse().banded, combinations, sums)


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
        return SparseBlock.of(self.inner.sparse().banded, self.rows[0])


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

    def sparse(self) -> SparseBlock:
        """Return the matrix of the only system."""
        from scipy.sparse import block_array, coo_array

        border = coo_array(self.margins * self.masses)
        return SparseBlock.of(block_array([[self.inner.sparse().banded, border.T], [border, None]]))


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

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold it compactly at `values` ``(n, k)``, summing under `weights` ``(groups, n)``."""
        if self.size <= _FEW_COLUMNS:
            columns, features = self.tabulate(values)
            both = Factored.dense(columns), Factored.dense(self.evaluation(values))
            return Factors(*both, weights @ np.asarray(features))
        nodes, index, weight = self.nodes(values)
        masses, sums = weights @ mixing(index, weight, len(nodes)), []
        masses = masses if isinstance(masses, np.ndarray) else masses.toarray()

        def tabulated(rows: slice) -> FloatArray:
            columns, features = self.tabulate(nodes[rows])
            sums.append(masses[:, rows] @ features)
            return columns

        phi = Factored(index, weight, (table_of(tabulated, len(nodes), self.size),))
        return Factors(phi, self.factored_evaluation(values, nodes, phi), np.sum(sums, axis=0))

    def nodes(self, values: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return where to tabulate it, and how to mix the samples' rows, as in `Factored`."""
        distinct, index = pool(values)
        return distinct, index[:, None], np.ones((len(index), 1))

    def factored_evaluation(self, values: FloatArray, nodes: FloatArray, phi: Factored) -> Factored:
        """Return E, given the columns at their `nodes`."""
        table = table_of(lambda rows: self.evaluation(nodes[rows]), len(nodes), self.heights)
        return Factored(phi.index, phi.weight, (table,))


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
