"""Exact cross-validation from sums over folds: a fold's system is the full one minus its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis
from hsfd.core.system import level_rows, spans
from hsfd.core.tabulation import BySample, ByValue, Design, Tabulation

_BATCH_VALUES = 2**23
# A fold may hold all of a level. This sets that level to the mean and moves nothing else.
_RIDGE = 1e-13


class CrossValidation:
    """The CV error of any tuning, for fixed folds.

    Parameters
    ----------
    design
        The samples; the first term is the intercept.
    factor
        ``(n, r)``: centred responses, or any matrix with their Gram matrix.
    folds
        ``(n,)``: 0, 1, ..., or -1 for a sample that is never held out.
    by_value
        Pool equal predictor values, which pays when there are many samples to each.
    """

    def __init__(
        self, design: Design, factor: FloatArray, folds: IntArray, *, by_value: bool
    ) -> None:
        scored = folds >= 0
        self._design, self._factor = design, factor
        self._scored = int(folds.max()) + 1
        self._groups = np.where(scored, folds, self._scored)
        self._tabulate = ByValue if by_value else BySample
        self._weight = design.weights @ scored
        self.variance = float(
            np.einsum("ir,ir->i", factor, factor) @ (design.weights * scored) / self._weight
        )
        self._latest: tuple[tuple[Basis, ...], _Step] | None = None

    def errors(self, bases: Sequence[Basis], term: int, candidates: Sequence[Basis]) -> FloatArray:
        """Return the CV error with each candidate in place of ``bases[term]``.

        A candidate that leaves a kernel window empty in some fold gets infinity.
        """
        gains = np.zeros(len(candidates))
        width = sum(basis.size for basis in bases) + max(basis.size for basis in candidates)
        for step in self._steps(bases, term, batch=max(_BATCH_VALUES // width**2, 16)):
            gains += [step.gain(candidate) for candidate in candidates]
        return np.maximum(self.variance - gains / self._weight, 0.0)

    @cached_property
    def _all_folds(self) -> "_Folds":
        return _Folds(self._tabulate(self._design, self._groups, self._factor), self._scored)

    @cached_property
    def _undivided(self) -> "_Folds":
        return _Folds(self._tabulate(self._design, 0 * self._groups, self._factor), 1)

    def _steps(self, bases: Sequence[Basis], term: int, batch: int) -> Iterator["_Step"]:
        if self._scored <= batch:
            fixed = (*bases[:term], *bases[term + 1 :])
            if self._latest is None or self._latest[0] != fixed:
                self._latest = fixed, _Step(_Sums(self._all_folds, bases, term), None)
            yield self._latest[1]
            return
        whole = _Sums(self._undivided, bases, term, remember=True)
        for first in range(0, self._scored, batch):
            count = min(batch, self._scored - first)
            rows = np.flatnonzero((self._groups >= first) & (self._groups < first + count))
            groups = self._groups[rows] - first
            folds = _Folds(BySample(self._design.take(rows), groups, self._factor[rows]), count)
            yield _Step(_Sums(folds, bases, term), whole)


@dataclass(frozen=True, eq=False)
class _Tables:
    """A basis at the rows of a tabulation."""

    term: int
    basis: Basis
    columns: FloatArray
    evaluation: FloatArray
    feature_sums: FloatArray


class _Folds:
    """A tabulation that keeps the tables and cross-products of the terms held fixed."""

    def __init__(self, tabulation: Tabulation, scored: int) -> None:
        self.tabulation, self.scored = tabulation, scored
        self._tables: dict[int, _Tables] = {}
        self._pairs: dict[tuple[int, int], tuple[FloatArray, FloatArray]] = {}

    def tabulate(self, term: int, basis: Basis) -> _Tables:
        rows = self.tabulation.rows(term)
        columns, features = basis.tabulate(rows)
        sums = self.tabulation.sums(term, features)
        return _Tables(term, basis, columns, basis.evaluation(rows), sums)

    def fixed(self, term: int, basis: Basis) -> _Tables:
        if term not in self._tables or self._tables[term].basis is not basis:
            self._tables[term] = self.tabulate(term, basis)
            self._pairs = {pair: sums for pair, sums in self._pairs.items() if term not in pair}
        return self._tables[term]

    def pair(self, a: _Tables, b: _Tables) -> tuple[FloatArray, FloatArray]:
        """Return the cross-products of two fixed terms' columns, and of their evaluations."""
        if (a.term, b.term) not in self._pairs:
            cross = self.tabulation.cross
            columns = cross(a.term, a.columns, b.term, b.columns)
            evaluations = cross(a.term, a.evaluation, b.term, b.evaluation)
            self._pairs[a.term, b.term] = columns, evaluations
            self._pairs[b.term, a.term] = columns.swapaxes(1, 2), evaluations.swapaxes(1, 2)
        return self._pairs[a.term, b.term]


@dataclass(frozen=True, eq=False)
class _Equations:
    """Some terms' rows of the system, as sums over each fold.

    `products` is ``Phi' W [Phi_fixed, Y]``, and `scores` is ``E' W [E_fixed, Y]``.
    """

    feature_sums: list[FloatArray]
    products: FloatArray
    scores: FloatArray


class _Sums:
    """Each fold's share of the system while one term varies and the others are fixed."""

    def __init__(
        self, folds: _Folds, bases: Sequence[Basis], term: int, *, remember: bool = False
    ) -> None:
        self.folds, self.term, self._remember = folds, term, remember
        self._remembered: dict[Basis, tuple[_Equations, FloatArray]] = {}
        fixed = [folds.fixed(j, basis) for j, basis in enumerate(bases) if j != term]
        self.bases = [tables.basis for tables in fixed]
        tabulation = folds.tabulation
        products, scores = [], []
        for a in fixed:
            columns, evaluations = zip(*(folds.pair(a, b) for b in fixed), strict=True)
            responses = tabulation.responses(a.term)
            products.append(_beside(*columns, a.columns.swapaxes(1, 2) @ responses))
            scores.append(_beside(*evaluations, a.evaluation.swapaxes(1, 2) @ responses))
        self.fixed = _Equations(
            [tables.feature_sums for tables in fixed],
            np.concatenate(products, axis=1),
            np.concatenate(scores, axis=1),
        )
        responses = tabulation.responses(term)
        gather = tabulation.gather
        self._columns = _beside(*(gather(term, b.term, b.columns) for b in fixed), responses)
        self._evaluation = _beside(*(gather(term, b.term, b.evaluation) for b in fixed), responses)

    def varying(self, basis: Basis) -> tuple[_Equations, FloatArray]:
        """Return a candidate's rows of the system, and its own ``E' W E``."""
        if basis in self._remembered:
            return self._remembered[basis]
        tables, term = self.folds.tabulate(self.term, basis), self.term
        equations = _Equations(
            [tables.feature_sums],
            tables.columns.swapaxes(1, 2) @ self._columns,
            tables.evaluation.swapaxes(1, 2) @ self._evaluation,
        )
        overlap = self.folds.tabulation.cross(term, tables.evaluation, term, tables.evaluation)
        if self._remember:
            self._remembered[basis] = equations, overlap
        return equations, overlap


class _Step:
    """Solves a batch of folds, with the fixed terms eliminated once for all candidates.

    `whole` holds the sums over all samples, where the batch does not cover them.
    """

    def __init__(self, sums: _Sums, whole: _Sums | None) -> None:
        self._sums, self._whole = sums, whole or sums
        self._held_out = slice(sums.folds.scored)
        own, everything = sums.folds.tabulation, self._whole.folds.tabulation
        weight = self._training(own.weight, everything.weight)
        self._unit = weight / self._training(own.count, everything.count)
        self._ridge = _RIDGE * everything.weight.sum()

        feature_sums, products = self._training_rows(sums.fixed, self._whole.fixed)
        size = products.shape[1]
        parts = spans([basis.size for basis in sums.bases])
        for basis, part, totals in zip(sums.bases, parts, feature_sums, strict=True):
            products[:, part, part] = self._own_block(basis, totals)
        inverse = np.linalg.inv(products[..., :size])
        self._solved = _beside(inverse, inverse @ products[..., size:])
        self._levels = level_rows(sums.bases)
        self._fit_without = self._solved[:, self._levels, size:]

    def _training(self, by_fold: FloatArray | IntArray, whole: FloatArray | IntArray) -> FloatArray:
        return np.subtract(whole.sum(axis=0), by_fold[self._held_out], dtype=float)

    def _training_rows(
        self, by_fold: _Equations, whole: _Equations
    ) -> tuple[list[FloatArray], FloatArray]:
        pairs = zip(by_fold.feature_sums, whole.feature_sums, strict=True)
        products = self._training(by_fold.products, whole.products)
        return [self._training(*pair) for pair in pairs], products

    def _own_block(self, basis: Basis, feature_sums: FloatArray) -> FloatArray:
        block = basis.block(feature_sums, self._unit)
        diagonal = np.einsum("kii->ki", block)
        diagonal[:, : basis.size if basis.definite else basis.levels] += self._ridge
        return block

    def gain(self, basis: Basis) -> float:
        """Return how far a candidate's held-out squared error lies below that of predicting 0."""
        equations, overlap = self._sums.varying(basis)
        whole = equations if self._whole is self._sums else self._whole.varying(basis)[0]
        (feature_sums,), products = self._training_rows(equations, whole)
        if not basis.supported(feature_sums, self._unit).all():
            return -np.inf

        size = self._solved.shape[1]
        coupling = products[..., :size]
        explained = coupling @ self._solved
        schur = self._own_block(basis, feature_sums)
        schur -= explained[..., :size] @ coupling.swapaxes(1, 2)
        theta = np.linalg.solve(schur, products[..., size:] - explained[..., size:])
        others = self._fit_without - explained[..., self._levels].swapaxes(1, 2) @ theta
        own = theta[:, : basis.levels]

        count, held_out = len(self._levels), self._held_out
        fixed, mixed = self._sums.fixed.scores[held_out], equations.scores[held_out]
        gain = np.vdot(others, 2 * fixed[..., count:] - fixed[..., :count] @ others)
        unexplained = mixed[..., count:] - mixed[..., :count] @ others
        return float(gain + np.vdot(own, 2 * unexplained - overlap[held_out] @ own))


def _beside(*blocks: FloatArray) -> FloatArray:
    return np.concatenate(blocks, axis=-1)
