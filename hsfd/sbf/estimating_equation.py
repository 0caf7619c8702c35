"""The estimating equation, (2.4) of Jeon and Park (2020), as one linear system, and its solution.

The matrix depends on the predictors alone, so `System.inverse` serves every cell of the response.
A large one is written out only when the cells are many enough to repay that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.sbf import symmetric
from hsfd.sbf.basis import Basis
from hsfd.sbf.factored import Factored, Factors, compressed, joint_mixing
from hsfd.sbf.matrix_free import MatrixFree
from hsfd.sbf.tabulation import Design

MOST_COEFFICIENTS = 100_000
"""Beyond this a fit needs gigabytes."""

MOST_DENSE = 8000
"""Beyond this a matrix that is written out needs gigabytes and minutes."""

# Up to about here, working sample by sample beats summing over the nodes of a `Factored`.
_FEW_SAMPLES = 4000

# An iteration takes some 30 steps, whose multiplications are 15 times slower than dense ones.
_ITERATION_COST = 450
# What a sample costs a large system, in dense multiplications.
_SAMPLE_COST = 10_000


def spans(sizes: Sequence[int]) -> list[slice]:
    """Return the slices of consecutive parts with the given sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def height_rows(bases: Sequence[Basis]) -> IntArray:
    """Return where the terms' leading coefficients stand among all coefficients."""
    parts = spans([basis.size for basis in bases])
    return np.concatenate(
        [part.start + np.arange(basis.heights) for part, basis in zip(parts, bases, strict=True)]
    )


def require_dense(size: int) -> None:
    """Refuse to write out the matrix of so many coefficients."""
    if size > MOST_DENSE:
        raise ValueError(
            f"The model has {size:,} coefficients, and the limit is {MOST_DENSE:,} with cv=, "
            "solver='backfitting', loss='huber', predictors or weights by cell, or a rolling "
            "backtest. Do without these, or use coarser grids or fewer levels."
        )


class Products(NamedTuple):
    """What a system sums over its samples.

    Attributes
    ----------
    matrix
        M, ``(size, size)``.
    sums
        For each term, the weighted sums of its features.
    reach, overlap
        ``Phi' W E`` and ``E' W E``, where E evaluates the heights at the samples.
    """

    matrix: FloatArray
    sums: Sequence[FloatArray]
    reach: FloatArray = np.empty(0)
    overlap: FloatArray = np.empty(0)


@dataclass(frozen=True, eq=False)
class System:
    """``M theta = Phi' W Y`` for the given bases, of which the first is the intercept.

    Attributes
    ----------
    diagnostics
        Whether the `products` of a small one include their `reach` and `overlap`.
    known
        Those products, if they are summed already.
    """

    bases: Sequence[Basis]
    design: Design
    diagnostics: bool = False
    known: Products | None = None

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.parts[-1].stop

    @property
    def parameters(self) -> int:
        """The number of coefficients, less the constant that centring takes from each term."""
        return self.size - len(self.bases[1:])

    @cached_property
    def is_large(self) -> bool:
        """Whether to work from its `factors`, where a small one works from its `matrix`."""
        if self.size <= budgets.SMALL_COEFFICIENTS or self.known is not None:
            return False
        # Beside a very long record, whose pooled values make it cheap, the matrix is small still.
        is_long = self.size**3 <= _SAMPLE_COST * len(self.design.weights)
        return not (is_long and all(each.columns.is_pooled for each in self.factors))

    @property
    def is_short(self) -> bool:
        """Whether it has few enough samples to keep its `columns`."""
        count = len(self.design.weights)
        return count <= 2 * _FEW_SAMPLES and count * self.size <= budgets.KEPT_VALUES

    @cached_property
    def _tabulated(self) -> tuple[FloatArray, list[FloatArray]]:
        """Phi, and the sums of each term's features."""
        weights, sums = self.design.weights[None], []
        table = np.empty((weights.size, self.size))
        for basis, values, part in zip(self.bases, self.design.values, self.parts, strict=True):
            if weights.size * basis.size > budgets.STRIP_VALUES // 2 and basis.definite:
                columns, _, total = basis.factorise(values, weights)
                table[:, part] = columns.toarray()
            else:
                table[:, part], features = basis.tabulate(values)
                total = weights @ features
            sums.append(total[0])
        table.flags.writeable = False
        return table, sums

    @cached_property
    def factors(self) -> list[Factors]:
        """Each term at the samples."""
        pairs = zip(self.bases, self.design.values, strict=True)
        return [basis.factorise(values, self.design.weights[None]) for basis, values in pairs]

    @cached_property
    def matrix_free(self) -> MatrixFree:
        """M as an operator."""
        nodes = spans([each.columns.nodes for each in self.factors])
        return MatrixFree(self.bases, self.factors, self.design.weights, self.parts, nodes)

    @property
    def matrix(self) -> FloatArray:
        """M, ``(size, size)``."""
        return self.products.matrix

    @cached_property
    def sums(self) -> Sequence[FloatArray]:
        """For each term, the weighted sums of its features."""
        return self._feature_sums if self.known is None else self.known.sums

    @cached_property
    def column_sums(self) -> FloatArray:
        """The first row of M."""
        return self.matrix_free.column_sums[:, 0] if self.is_large else self.matrix[0]

    @cached_property
    def products(self) -> Products:
        """The sums over samples, written out, with each term's own block put in place."""
        require_dense(self.size)
        found = self.known or Products(self._gram(), self._feature_sums)
        if self.diagnostics and not (self.is_large or self.known):
            reach, overlap = self._with_evaluation(found.matrix)
            found = found._replace(reach=reach, overlap=overlap)
        for basis, part, totals in zip(self.bases, self.parts, found.sums, strict=True):
            found.matrix[part, part] = basis.block(totals[None], self.unit)[0]
        return found

    @property
    def _keeps_columns(self) -> bool:
        return self.is_short and not self.is_large

    @property
    def _feature_sums(self) -> list[FloatArray]:
        return self._tabulated[1] if self._keeps_columns else [f.sums[0] for f in self.factors]

    def _gram(self) -> FloatArray:
        """Return ``Phi' W Phi``."""
        if not self._keeps_columns:
            terms = [each.columns for each in self.factors]
            return self._crossed(terms, self.parts, terms, self.parts)
        columns, weights = self.columns(), self.design.weights[:, None]
        scaled = columns if (weights == 1).all() else columns * np.sqrt(weights)
        return scaled.T @ scaled

    def _with_evaluation(self, gram: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return ``Phi' W E`` and ``E' W E``."""
        if all(basis.is_symmetric for basis in self.bases):
            return gram[:, self.heights], gram[np.ix_(self.heights, self.heights)]
        if self._keeps_columns:
            evaluation = self.evaluation()
            adjoint = compressed(evaluation, self.design.weights[:, None]).T
            return (adjoint @ self.columns()).T, adjoint @ evaluation
        columns, evaluations, _ = zip(*self.factors, strict=True)
        heights = evaluations, spans([basis.heights for basis in self.bases])
        return self._crossed(columns, self.parts, *heights), self._crossed(*heights, *heights)

    def _crossed(
        self,
        left: Sequence[Factored],
        rows: Sequence[slice],
        right: Sequence[Factored],
        columns: Sequence[slice],
    ) -> FloatArray:
        """Put the weighted cross-products of all pairs in their places. Multipliers have none."""
        matrix, is_mirrored = np.zeros((rows[-1].stop, columns[-1].stop)), left is right
        for a, b in product(range(len(left)), repeat=2):
            if a == b and self.is_large:  # only diagnostics need more than the own block
                continue
            if is_mirrored and a > b:
                matrix[rows[a], columns[b]] = matrix[rows[b], columns[a]].T
            else:
                cross = left[a].cross(right[b], self.design.weights)
                matrix[rows[a], columns[b]][: len(cross), : cross.shape[1]] = cross
        return matrix

    @cached_property
    def parts(self) -> list[slice]:
        """Each term's place among the coefficients."""
        return spans([basis.size for basis in self.bases])

    @property
    def unit(self) -> FloatArray:
        """The mean weight of a sample, shaped as `Basis.block` takes it."""
        return self.design.weights.mean(keepdims=True)

    @cached_property
    def inverse(self) -> FloatArray:
        """The inverse of M."""
        return symmetric.inverse(self.matrix)

    @cached_property
    def substitution(self) -> Callable[[FloatArray], FloatArray]:
        """What applies that inverse to a few columns, at a third of its cost."""
        return symmetric.solver(self.matrix)

    def solve(self, moments: FloatArray, *, iterate: bool) -> FloatArray:
        """Return the coefficients for a few right-hand sides; by iteration, if that converges."""
        if iterate and "substitution" not in vars(self):
            try:
                return self.matrix_free.solve(moments)
            except np.linalg.LinAlgError:
                if self.size > MOST_DENSE:
                    raise
        return self.substitution(moments)

    def iterates_for(self, columns: int) -> bool:
        """Tell whether iterating for so many right-hand sides beats writing out the inverse."""
        if not self.is_large or "inverse" in vars(self):
            return False
        dense = self.size**2 * (self.size + min(len(self.design.weights), _FEW_SAMPLES))
        return self.size > MOST_DENSE or columns * self.matrix_free.work * _ITERATION_COST < dense

    def solution(self, columns: int) -> Any:
        """Return the map from ``Phi' W Y`` to the heights, for about so many columns of Y.

        It is an array or an `Implicit`.
        """
        if self.iterates_for(columns):
            return Implicit(self)
        if self.is_large and 4 * columns < self.size and "inverse" not in vars(self):
            return Implicit(self, substitutes=True)
        return self.inverse[self.heights]

    def components(self, solution: Any) -> Any:
        """Return a `solution` that goes on from the heights to the components."""
        if isinstance(solution, Implicit):
            return replace(solution, reads_out=True)
        return self.readout(solution.copy())

    @property
    def points(self) -> int:
        """The number of values of all components."""
        return sum(basis.points for basis in self.bases)

    def unsupported(self) -> list[int]:
        """Return the terms that have an empty kernel window and no penalty."""
        checks = zip(self.bases, self.sums, strict=True)
        return [j for j, (b, sums) in enumerate(checks) if not b.supported(sums[None], self.unit)]

    @cached_property
    def heights(self) -> IntArray:
        """Where the coefficients that determine the components stand among all."""
        return height_rows(self.bases)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Turn ``(heights, t)``, which it may overwrite, into components ``(points, t)``.

        Any further rows follow them unchanged.
        """
        parts = spans([basis.heights for basis in self.bases])
        places = spans([basis.points for basis in self.bases])
        # A large fit should be held once, so where the rows stay put they are overwritten.
        components = heights
        if parts != places:
            rest = heights[parts[-1].stop :]
            components = np.empty((places[-1].stop + len(rest), heights.shape[1]))
            components[places[-1].stop :] = rest
        for basis, part, place in zip(self.bases, parts, places, strict=True):
            components[place] = basis.readout(heights[part])
        return components

    def columns(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return Phi, ``(n, size)``, or some of its rows."""
        if self.is_short:
            return self._tabulated[0][rows]
        pairs = zip(self.bases, self.design.values, strict=True)
        return np.hstack([basis.tabulate(values[rows])[0] for basis, values in pairs])

    def evaluation(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return E, ``(n, heights)``, or some of its rows."""
        if self._keeps_columns and all(b.is_symmetric and b.definite for b in self.bases):
            return self._tabulated[0][rows]
        pairs = zip(self.bases, self.design.values, strict=True)
        return np.hstack([basis.evaluation(values[rows]) for basis, values in pairs])

    def sample_weights(self, solution: FloatArray | None) -> FloatArray:
        """Return ``solution @ Phi' W``: with rows of the inverse, the weights of (2.8)."""
        if solution is None and self.is_short:
            return self.columns().T * self.design.weights
        height = self.size if solution is None else len(solution)
        weights = np.empty((height, len(self.design.weights)))
        for rows in split_evenly(weights.shape[1], budgets.TABLE_VALUES // (4 * self.size)):
            columns = self.columns(rows).T
            weights[:, rows] = columns if solution is None else solution @ columns
        weights *= self.design.weights
        return weights

    @cached_property
    def pooled_columns(self) -> tuple[Any, Any]:
        """``Phi' W`` as a product of two sparse matrices, for when n is too large to form it."""
        from scipy import sparse

        weights, terms = self.design.weights, [each.columns for each in self.factors]
        pairs = zip(self.bases, terms, strict=True)
        tables = [sparse.eye_array(basis.size, term.width) @ term.table.T for basis, term in pairs]
        summed = joint_mixing(terms)
        summed.data.reshape(len(weights), -1)[:] *= weights[:, None]
        most = max(_FEW_SAMPLES, min(len(weights) / 4, budgets.SUMMED_NODES))
        if all(term.nodes <= most for term in terms):
            return sparse.block_diag(tables, format="csr"), summed.T
        # A term with too many nodes to sum over meets its table first.
        outer = [t if t.shape[1] <= most else sparse.eye_array(t.shape[0]) for t in tables]
        inner = [sparse.eye_array(t.shape[1]) if t.shape[1] <= most else t for t in tables]
        return sparse.block_diag(outer, "csr"), sparse.block_diag(inner, "csc") @ summed.T

    def moments(self, responses: FloatArray) -> FloatArray:
        """Return ``Phi' W Y`` for responses ``(n, t)`` in memory."""
        weights = self.design.weights
        if self._keeps_columns:
            return self.columns().T @ (responses * weights[:, None])
        moments = np.zeros((self.size, responses.shape[1]))
        for part, (columns, *_) in zip(self.parts, self.factors, strict=True):
            moments[part][: columns.width] = columns.scaled(weights).sums(responses)
        return moments

    def evaluate(self, heights: FloatArray) -> FloatArray:
        """Return the fitted values ``(n, t)`` that belong to `heights`."""
        if self._keeps_columns:
            return self.evaluation() @ heights
        parts = zip(self.factors, spans([basis.heights for basis in self.bases]), strict=True)
        return np.asarray(sum(each.evaluation @ heights[part] for each, part in parts))


@dataclass(frozen=True, eq=False)
class Implicit:
    """The rows of a large system's inverse that give the heights, which are never written out.

    Attributes
    ----------
    before
        A sparse matrix to apply first, if any.
    reads_out
        Whether the heights are then turned into components.
    substitutes
        Whether the matrix is small enough for its factorisation to beat the iteration.
    """

    system: System
    before: Any = None
    reads_out: bool = False
    substitutes: bool = False

    def __matmul__(self, sums: FloatArray) -> FloatArray:
        """Apply it to ``(k, t)``."""
        moments = sums if self.before is None else self.before @ sums
        heights = self.system.solve(moments, iterate=not self.substitutes)[self.system.heights]
        return self.system.readout(heights) if self.reads_out else heights
