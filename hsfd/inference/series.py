"""Least squares on the terms' modes, for each cell on the samples observed in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, split_evenly
from hsfd.sbf.estimating_equation import MOST_DENSE, spans
from hsfd.sbf.grids import Levels
from hsfd.terms.series import TermSeries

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

    def batches(self, values_each: int = 0) -> Iterator[tuple[BoolArray, IntArray]]:
        """Yield the missing samples ``(p, n)`` and the cells ``(p, c)`` of p patterns at a time.

        `values_each` is the size of the caller's arrays for one pattern, which limits p.
        """
        order = np.argsort(self.pattern_of, kind="stable")
        starts = np.searchsorted(self.pattern_of[order], np.arange(len(self.bits) + 1))
        sizes = np.diff(starts)
        for size in np.unique(sizes[sizes > 0]):
            alike = np.flatnonzero(sizes == size)
            step = max(budgets.CACHE_VALUES // max(values_each, len(self.rows)), 1)
            for patterns in np.split(alike, range(step, len(alike), step)):
                missing = np.unpackbits(self.bits[patterns], axis=1)[:, self.rows] == 1
                yield missing, order[starts[patterns, None] + np.arange(size)]

    def totals(self, values: FloatArray) -> FloatArray:
        """Sum ``(n, k)`` over each cell's samples, to ``(k, cells)``; NaN without a fit."""
        totals = np.full((values.shape[1], len(self.pattern_of)), np.nan)
        for missing, cells in self.batches():
            totals[:, cells] = (~missing @ values).T[..., None]
        return totals

    @cached_property
    def observed(self) -> IntArray:
        """``(cells,)``: the number of samples; 0 without a fit."""
        return np.nan_to_num(self.totals(np.ones((len(self.rows), 1)))[0]).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Solver:
    """The normal equations of one set of samples, or of several along a leading axis.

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

    def matrix(self, diagonal: FloatArray | float = 0.0) -> FloatArray:
        """Return `gram` with the ridge and `diagonal` added."""
        matrix, index = self.gram.copy(), np.arange(self.gram.shape[-1])
        matrix[..., index, index] += self.ridge + diagonal
        return matrix

    def solve(self, moments: FloatArray, penalty: FloatArray | float = 0.0) -> FloatArray:
        """Solve the penalised equations for the free coefficients ``(free, t)``."""
        return np.linalg.solve(self.matrix(penalty), moments)


@dataclass(frozen=True, eq=False)
class SeriesEstimator:
    """The intercept and all terms' modes at the samples.

    Attributes
    ----------
    columns
        ``(n, modes)``, each row times the root of its sample's weight.
    """

    terms: Sequence[TermSeries]
    columns: FloatArray

    @classmethod
    def of(
        cls, terms: Sequence[TermSeries], values: Sequence[FloatArray], weights: FloatArray
    ) -> Self:
        """Evaluate the modes at each term's values."""
        parts = spans([1, *(term.size for term in terms)])
        _require_room(len(weights), parts[-1].stop)
        columns = np.ones((len(weights), parts[-1].stop))
        for term, x, part in zip(terms, values, parts[1:], strict=True):
            for rows in split_evenly(len(x), budgets.CACHE_VALUES // term.size):
                columns[rows, part] = term.columns(x[rows])
        columns *= weights[:, None] ** 0.5
        return cls(terms, columns)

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
        return self.solver(self.gram)

    @cached_property
    def covariance_root(self) -> FloatArray:
        """R, where R'R is the unpenalised free coefficients' covariance under white noise."""
        return np.linalg.inv(np.linalg.cholesky(self.whole.matrix()))

    @cached_property
    def span(self) -> FloatArray:
        """``(n, free)``: orthonormal columns for all that the series can fit, and zeros."""
        return self.columns @ (self.whole.completion @ self.covariance_root.T)

    @cached_property
    def influence(self) -> FloatArray:
        """``(free, n)``: the samples' weights in the unpenalised free coefficients."""
        return self.covariance_root.T @ self.span.T

    @cached_property
    def rank(self) -> int:
        """How many modes the samples determine."""
        return round(np.vdot(self.span, self.span))

    def solvers(self, gaps: Gaps, outputs: int = 0) -> Iterator[tuple[Solver, IntArray]]:
        """Yield the equations of p patterns at a time, with their cells ``(p, c)``.

        `outputs` is the number of right-hand sides that each is to be solved for.
        """
        count, modes = self.columns.shape
        for missing, cells in gaps.batches(modes * max(count, outputs)):
            if not missing.any():
                yield self.whole, cells
                continue
            # Shorter lists of missing samples are padded with rows of zeros.
            rows = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
            removed = self.columns[rows] * np.take_along_axis(missing, rows, axis=1)[..., None]
            yield self.solver(self.gram - removed.mT @ removed), cells

    def solve(self, moments: FloatArray, gaps: Gaps) -> FloatArray:
        """Turn ``columns.T @ Y``, ``(modes, cells)``, into unpenalised coefficients."""
        coefficients = np.full_like(moments, np.nan)
        for solver, cells in self.solvers(gaps):
            free = solver.solve(solver.completion.mT @ moments[:, cells].swapaxes(0, 1))
            coefficients[:, cells] = (solver.completion @ free).swapaxes(0, 1)
        return coefficients

    def solver(self, gram: FloatArray) -> Solver:
        """Return the equations of modes with these inner products, ``(..., modes, modes)``."""
        ridge = _RIDGE * len(self.columns)
        completion = np.broadcast_to(np.eye(gram.shape[-1]), gram.shape).copy()
        for term, part in zip(self.terms, self.parts, strict=True):
            anchors = part.start + np.flatnonzero(term.anchors)
            constraints = term.centring(gram[..., anchors, part])
            among = constraints[..., term.anchors] + ridge * np.eye(len(anchors))
            completion[..., anchors, part] = -np.linalg.inv(among) @ constraints
        completion = completion.take(self.free, axis=-1)
        ridges = ridge * np.sum(completion[..., 1:, :] ** 2, axis=-2)  # none on the intercept
        return Solver(completion.mT @ gram @ completion, completion, ridges)


def _require_room(count: int, modes: int) -> None:
    if modes > MOST_DENSE or count * modes > budgets.SERIES_VALUES:
        raise ValueError(
            f"Inference on this model takes {modes:,} series terms at {count:,} samples. The "
            f"limits are {MOST_DENSE:,} terms and {budgets.SERIES_VALUES:,} for the product of the "
            "two. Fit fewer levels, terms or samples at a time."
        )


def within_budget(terms: Sequence[TermSeries], count: int) -> list[TermSeries]:
    """Shorten the longest series until half of `count` values are left to estimate the noise."""
    terms = list(terms)
    while sum(np.count_nonzero(~term.anchors) for term in terms) >= count / 2:
        choices = [
            (term.size, axis.count, j, k)
            for j, term in enumerate(terms)
            for k, axis in enumerate(term.axes)
            if not isinstance(axis.grid, Levels) and axis.count > 3 - term.is_joint
        ]
        if not choices:
            break
        _, length, j, k = max(choices)
        axes = list(terms[j].axes)
        axes[k] = replace(axes[k], count=length - 1)
        terms[j] = replace(terms[j], axes=tuple(axes))
    return terms
