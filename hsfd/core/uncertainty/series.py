"""Least squares on the terms' modes, for each cell on the samples observed in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray, IntArray
from hsfd.core.system import spans
from hsfd.core.uncertainty.modes import TermModes

# Per sample. It keeps undetermined modes solvable, and gives them a vast variance.
_RIDGE = 1e-10


@dataclass(frozen=True, eq=False)
class Gaps:
    """Which samples each cell lacks.

    Attributes
    ----------
    bits
        ``(patterns, ceil(n / 8))``: the distinct patterns of missing samples, packed.
    pattern_of
        ``(cells,)``; -1 for a cell without a fit.
    rows
        Where the samples in use stand in a pattern.
    """

    bits: np.ndarray
    pattern_of: IntArray
    rows: IntArray

    def __iter__(self) -> Iterator[tuple[BoolArray, IntArray]]:
        """Yield the missing samples and the cells of each pattern."""
        order = np.argsort(self.pattern_of, kind="stable")
        starts = np.searchsorted(self.pattern_of[order], np.arange(len(self.bits)))
        for bits, cells in zip(self.bits, np.split(order, starts)[1:], strict=True):
            if len(cells):
                yield np.unpackbits(bits)[self.rows] == 1, cells


@dataclass(frozen=True, eq=False)
class Solver:
    """The normal equations of one set of samples.

    Attributes
    ----------
    gram
        Of the free modes, each centred over these samples.
    completion
        ``(modes, free)``: adds to free coefficients the anchors that centre them.
    ridge
        ``(free,)``.
    """

    gram: FloatArray
    completion: FloatArray
    ridge: FloatArray

    def solve(self, moments: FloatArray, penalty: FloatArray | float = 0.0) -> FloatArray:
        """Solve the penalised equations for the free coefficients ``(free, t)``."""
        return np.linalg.solve(self.gram + np.diag(self.ridge + penalty), moments)


@dataclass(frozen=True, eq=False)
class Series:
    """The intercept and all terms' modes at the samples.

    Attributes
    ----------
    columns
        ``(n, modes)``, each row times the root of its sample's weight.
    """

    terms: Sequence[TermModes]
    columns: FloatArray

    @classmethod
    def of(
        cls, terms: Sequence[TermModes], values: Sequence[FloatArray], weights: FloatArray
    ) -> Self:
        """Evaluate the modes at each term's values."""
        columns = [term.columns(x) for term, x in zip(terms, values, strict=True)]
        return cls(
            terms, np.column_stack([np.ones(len(weights)), *columns]) * weights[:, None] ** 0.5
        )

    @cached_property
    def parts(self) -> list[slice]:
        """Each term's place among the modes."""
        return spans([1, *(term.size for term in self.terms)])[1:]

    @cached_property
    def free(self) -> IntArray:
        """The modes that are not anchors."""
        return np.flatnonzero(np.concatenate([[True], *(~term.anchors for term in self.terms)]))

    @cached_property
    def roughness(self) -> FloatArray:
        """``(modes,)``: the terms' roughness."""
        return np.concatenate([[0], *(term.roughness for term in self.terms)])

    @cached_property
    def gram(self) -> FloatArray:
        """The inner products of all modes."""
        return self.columns.T @ self.columns

    @cached_property
    def whole(self) -> Solver:
        """The equations of a cell without gaps."""
        return self._solver(self.gram)

    @cached_property
    def covariance_root(self) -> FloatArray:
        """R, where R'R is the unpenalised free coefficients' covariance under white noise."""
        return np.linalg.inv(np.linalg.cholesky(self.whole.gram + np.diag(self.whole.ridge)))

    @cached_property
    def span(self) -> FloatArray:
        """``(n, rank)``: orthonormal columns for all that the series can fit."""
        variances, vectors = np.linalg.eigh(self.whole.gram)
        kept = variances > _RIDGE * len(self.columns)
        return self.columns @ (self.whole.completion @ vectors[:, kept] / np.sqrt(variances[kept]))

    def without(self, missing: BoolArray) -> Solver:
        """Return the equations of the samples that are not `missing`."""
        if not missing.any():
            return self.whole
        removed = self.columns[missing]
        return self._solver(self.gram - removed.T @ removed)

    def solve(self, moments: FloatArray, gaps: Gaps) -> FloatArray:
        """Turn ``columns.T @ Y``, ``(modes, cells)``, into unpenalised coefficients."""
        coefficients = np.full_like(moments, np.nan)
        for missing, cells in gaps:
            solver = self.without(missing)
            free = solver.solve(solver.completion.T @ moments[:, cells])
            coefficients[:, cells] = solver.completion @ free
        return coefficients

    def _solver(self, gram: FloatArray) -> Solver:
        ridge = _RIDGE * len(self.columns)
        completion = np.eye(len(gram))
        for term, part in zip(self.terms, self.parts, strict=True):
            anchors = part.start + np.flatnonzero(term.anchors)
            among = gram[np.ix_(anchors, anchors)] + ridge * np.eye(len(anchors))
            completion[anchors, part] = -np.linalg.solve(among, gram[anchors, part])
        completion = completion[:, self.free]
        ridges = ridge * np.sum(completion[1:] ** 2, axis=0)  # none on the intercept
        return Solver(completion.T @ gram @ completion, completion, ridges)
