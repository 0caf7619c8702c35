"""The estimating equation, (2.4) of Jeon and Park (2020), as one linear system, and its solution.

The matrix depends on the predictors alone, so `System.inverse` serves every cell of the response.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.tabulation import BySample, ByValue, Design, Tabulation, pool, summation

MOST_COEFFICIENTS = 8000
"""Beyond this the system needs gigabytes and minutes."""

_FEW_SAMPLES = 4000

_FEW_COLUMNS = 16


def spans(sizes: Sequence[int]) -> list[slice]:
    """Return the slices of consecutive parts with the given sizes."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def height_rows(bases: Sequence[Basis]) -> IntArray:
    """Return where the terms' leading coefficients stand among all coefficients."""
    parts = spans([basis.size for basis in bases])
    return np.concatenate(
        [part.start + np.arange(basis.heights) for part, basis in zip(parts, bases, strict=True)]
    )


@dataclass(frozen=True, eq=False)
class System:
    """``M theta = Phi' W Y`` for the given bases, of which the first is the intercept.

    Attributes
    ----------
    matrix
        M, ``(size, size)``.
    sums
        For each term, the weighted sums of its features.
    reach, overlap
        ``Phi' W E`` and ``E' W E``, where E evaluates the heights at the samples.
    """

    bases: Sequence[Basis]
    design: Design
    matrix: FloatArray
    sums: Sequence[FloatArray]
    reach: FloatArray
    overlap: FloatArray

    @classmethod
    def build(cls, bases: Sequence[Basis], design: Design, *, diagnostics: bool = False) -> Self:
        """Tabulate the samples; `reach` and `overlap` are empty unless for `diagnostics`."""
        widths = [basis.size + diagnostics * basis.heights for basis in bases]
        gram = np.zeros((sum(widths), sum(widths)))
        sums: list[Any] = [0.0] * len(bases)
        for slab in _slabs(bases, design):
            tables = []
            for term, basis in enumerate(bases):
                columns, features = basis.tabulate(slab.rows(term))
                sums[term] += slab.sums(term, features)[0]
                evaluation = [basis.evaluation(slab.rows(term))] if diagnostics else []
                tables.append(np.concatenate([columns, *evaluation], axis=-1))
            gram += slab.gram(tables)
        is_column = np.concatenate(
            [np.arange(w) < b.size for w, b in zip(widths, bases, strict=True)]
        )
        by_column, by_height = gram[is_column], gram[~is_column]
        matrix = by_column[:, is_column]
        system = cls(
            bases, design, matrix, sums, by_column[:, ~is_column], by_height[:, ~is_column]
        )
        for basis, part, totals in zip(bases, system.parts, sums, strict=True):
            matrix[part, part] = basis.block(totals[None], system.unit)[0]
        return system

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
        return np.linalg.inv(self.matrix)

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

    def columns(self, rows: slice = slice(None)) -> FloatArray:
        """Return Phi, ``(n, size)``, or some of its rows."""
        pairs = zip(self.bases, self.design.values, strict=True)
        return np.hstack([basis.tabulate(values[rows])[0] for basis, values in pairs])

    def evaluation(self, rows: IntArray | slice = slice(None)) -> FloatArray:
        """Return E, ``(n, heights)``, or some of its rows."""
        pairs = zip(self.bases, self.design.values, strict=True)
        return np.hstack([basis.evaluation(values[rows]) for basis, values in pairs])

    def _row_slabs(self) -> list[slice]:
        step = max(budgets.TABLE_VALUES // (4 * len(self.matrix)), 1)
        return [slice(start, start + step) for start in range(0, len(self.design.weights), step)]

    def sample_weights(self, solution: FloatArray) -> FloatArray:
        """Return ``solution @ Phi' W``: with rows of the inverse, the weights of (2.8)."""
        weights = np.empty((len(solution), len(self.design.weights)))
        for rows in self._row_slabs():
            weights[:, rows] = solution @ self.columns(rows).T
        weights *= self.design.weights
        return weights

    @cached_property
    def pooled_columns(self) -> tuple[Any, Any]:
        """``Phi' W`` as a product of two sparse matrices, for when n is too large to form it."""
        from scipy import sparse

        outer, inner = [], []
        for basis, values in zip(self.bases, self.design.values, strict=True):
            distinct, index = pool(values)
            step = max(budgets.TABLE_VALUES // (4 * basis.size), 1)
            slabs = np.split(distinct, range(step, len(distinct), step))
            table = sparse.vstack([sparse.csr_array(basis.tabulate(slab)[0]) for slab in slabs]).T
            summed = summation(index, self.design.weights, len(distinct))
            few = len(distinct) <= _FEW_SAMPLES
            outer.append(table if few else sparse.eye_array(basis.size))
            inner.append(summed if few else table @ summed)
        return sparse.block_diag(outer, format="csr"), sparse.vstack(inner, format="csc")

    def moments(self, responses: FloatArray) -> FloatArray:
        """Return ``Phi' W Y`` for responses ``(n, t)`` in memory."""
        if len(responses) <= _FEW_SAMPLES:
            return self.columns().T @ (responses * self.design.weights[:, None])
        outer, inner = self.pooled_columns
        return np.asarray(outer @ (inner @ responses))

    def solve(self, responses: FloatArray) -> FloatArray:
        """Return the heights ``(heights, t)`` for responses ``(n, t)`` in memory."""
        return np.linalg.solve(self.matrix, self.moments(responses))[self.heights]

    def evaluate(self, heights: FloatArray) -> FloatArray:
        """Return the fitted values ``(n, t)`` that belong to `heights`."""
        return np.vstack([self.evaluation(rows) @ heights for rows in self._row_slabs()])


def _slabs(bases: Sequence[Basis], design: Design) -> Iterator[Tabulation]:
    """Tabulate the samples in as few pieces as memory allows."""
    count = len(design.weights)

    def arguments(rows: slice) -> tuple[Design, IntArray, FloatArray]:
        part = design.take(rows)
        return part, np.zeros(len(part.weights), np.intp), np.empty((len(part.weights), 0))

    if count > _FEW_SAMPLES and max(basis.size for basis in bases) > _FEW_COLUMNS:
        pooled = ByValue(*arguments(slice(None)))
        values = sum(pooled.rows(term).shape[1] * basis.size for term, basis in enumerate(bases))
        if values <= min(budgets.TABLE_VALUES, count * sum(basis.size for basis in bases) / 2):
            yield pooled
            return
    step = max(budgets.TABLE_VALUES // (4 * sum(basis.size for basis in bases)), 2048)
    for start in range(0, count, step):
        yield BySample(*arguments(slice(start, start + step)))
