"""Exact cross-validation from sums over folds: a fold's system is the full one minus its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.estimating_equation import height_rows, spans
from hsfd.sbf.tabulation import BySample, ByValue, Design, Tabulation

# A fold may hold all of a level. This sets that level to the mean and moves nothing else.
_RIDGE = 1e-13


@dataclass(frozen=True, eq=False)
class Tables:
    """A basis at the rows of a tabulation, with its sums over each fold.

    Attributes
    ----------
    columns, evaluation
        Phi and E.
    overlap
        ``E' W E``.
    """

    term: int
    basis: Basis
    columns: FloatArray
    evaluation: FloatArray
    feature_sums: FloatArray
    overlap: FloatArray


@dataclass(frozen=True, eq=False)
class Equations:
    """Some terms' rows of the system, as sums over each fold.

    Attributes
    ----------
    products, scores
        ``Phi' W [Phi_fixed, Y]`` and ``E' W [E_fixed, Y]``.
    """

    tables: Sequence[Tables]
    products: FloatArray
    scores: FloatArray


class FoldTables:
    """The `Tables` of recent candidates and of fixed terms, which a search comes back to."""

    def __init__(self, tabulation: Tabulation) -> None:
        self.tabulation = tabulation
        self._recent: dict[tuple[int, Basis], Tables] = {}
        self._recent_values = 0
        self._fixed: dict[int, Tables] = {}
        self._pairs: dict[tuple[int, int], tuple[FloatArray, FloatArray]] = {}

    def tables(self, term: int, basis: Basis) -> Tables:
        """Tabulate a candidate, unless that was done lately."""
        if (term, basis) not in self._recent:
            if self._recent_values > budgets.KEPT_VALUES:
                self._recent, self._recent_values = {}, 0
            tabulation, rows = self.tabulation, self.tabulation.rows(term)
            (columns, features), evaluation = basis.tabulate(rows), basis.evaluation(rows)
            overlap = tabulation.cross(term, evaluation, term, evaluation)
            sums = tabulation.sums(term, features)
            self._recent[term, basis] = Tables(term, basis, columns, evaluation, sums, overlap)
            self._recent_values += features.size + evaluation.size + overlap.size
        return self._recent[term, basis]

    def fixed(self, term: int, basis: Basis) -> Tables:
        """Tabulate a term that is held fixed."""
        if term not in self._fixed or self._fixed[term].basis is not basis:
            self._fixed[term] = self.tables(term, basis)
            self._pairs = {pair: sums for pair, sums in self._pairs.items() if term not in pair}
        return self._fixed[term]

    def pair(self, a: Tables, b: Tables) -> tuple[FloatArray, FloatArray]:
        """Return the cross-products of two fixed terms' columns, and of their evaluations."""
        if (a.term, b.term) not in self._pairs:
            cross = self.tabulation.cross
            columns = cross(a.term, a.columns, b.term, b.columns)
            evaluations = cross(a.term, a.evaluation, b.term, b.evaluation)
            self._pairs[a.term, b.term] = columns, evaluations
            self._pairs[b.term, a.term] = columns.mT, evaluations.mT
        return self._pairs[a.term, b.term]


class FoldSums:
    """The sums while one term varies and the others are `fixed`."""

    def __init__(
        self, folds: FoldTables, bases: Sequence[Basis], term: int, *, remember: bool = False
    ) -> None:
        self.folds, self._term, self._remember = folds, term, remember
        self._remembered: dict[Basis, Equations] = {}
        fixed = [folds.fixed(j, basis) for j, basis in enumerate(bases) if j != term]
        gather, responses = folds.tabulation.gather, folds.tabulation.responses
        products, scores = [], []
        for a in fixed:
            columns, evaluations = zip(*(folds.pair(a, b) for b in fixed), strict=True)
            products.append(beside(*columns, a.columns.mT @ responses(a.term)))
            scores.append(beside(*evaluations, a.evaluation.mT @ responses(a.term)))
        self.fixed = Equations(fixed, np.concatenate(products, 1), np.concatenate(scores, 1))
        own = responses(term)
        self._columns = beside(*(gather(term, b.term, b.columns) for b in fixed), own)
        self._evaluation = beside(*(gather(term, b.term, b.evaluation) for b in fixed), own)

    def varying(self, basis: Basis) -> Equations:
        """Return a candidate's rows of the system."""
        if basis in self._remembered:
            return self._remembered[basis]
        tables = self.folds.tables(self._term, basis)
        products = tables.columns.mT @ self._columns
        scores = tables.evaluation.mT @ self._evaluation
        equations = Equations([tables], products, scores)
        if self._remember:
            self._remembered[basis] = equations
        return equations


def beside(*blocks: FloatArray) -> FloatArray:
    """Join stacks of matrices side by side."""
    return np.concatenate(blocks, axis=-1)


class CrossValidation:
    """The CV error of any tuning, for fixed folds.

    Parameters
    ----------
    design
        The samples; the first term is the intercept.
    factor
        ``(n, r)``: centred responses, or any matrix with their Gram matrix.
    folds
        ``(n,)``: each sample's fold, 0, 1, ...
    by_value
        Pool equal predictor values, which pays when there are many samples to each.
    """

    def __init__(
        self, design: Design, factor: FloatArray, folds: IntArray, *, by_value: bool
    ) -> None:
        self._design, self._factor, self._folds = design, factor, folds
        self._count, self._weight = int(folds.max()) + 1, design.weights.sum()
        self._tabulate = ByValue if by_value else BySample
        self.variance = float(np.einsum("ir,ir->i", factor, factor) @ design.weights / self._weight)
        self._latest: tuple[tuple[Basis, ...], _Batch] | None = None

    def errors(self, bases: Sequence[Basis], term: int, candidates: Sequence[Basis]) -> FloatArray:
        """Return the CV error with each candidate in place of ``bases[term]``.

        A candidate that leaves a kernel window empty in some fold gets infinity.
        """
        gains = np.zeros(len(candidates))
        width = sum(basis.size for basis in bases) + max(basis.size for basis in candidates)
        at_once = max(budgets.TABLE_VALUES // width**2, 16)
        for batch in self._batches(bases, term, at_once):
            gains += [batch.gain(candidate) for candidate in candidates]
        return np.maximum(self.variance - gains / self._weight, 0.0)

    @cached_property
    def _all_folds(self) -> FoldTables:
        return FoldTables(self._tabulate(self._design, self._folds, self._factor))

    @cached_property
    def _undivided(self) -> FoldTables:
        return FoldTables(self._tabulate(self._design, 0 * self._folds, self._factor))

    def _batches(self, bases: Sequence[Basis], term: int, at_once: int) -> Iterator["_Batch"]:
        if self._count <= at_once:
            fixed = (*bases[:term], *bases[term + 1 :])
            if self._latest is None or self._latest[0] != fixed:
                self._latest = fixed, _Batch(FoldSums(self._all_folds, bases, term), None)
            yield self._latest[1]
            return
        whole = FoldSums(self._undivided, bases, term, remember=True)
        for first in range(0, self._count, at_once):
            rows = np.flatnonzero((self._folds >= first) & (self._folds < first + at_once))
            groups = self._folds[rows] - first
            folds = FoldTables(BySample(self._design.take(rows), groups, self._factor[rows]))
            yield _Batch(FoldSums(folds, bases, term), whole)


class _Batch:
    """Solves a batch of folds, with the fixed terms eliminated once for all candidates.

    `whole` holds the sums over all samples, where the batch does not cover them.
    """

    def __init__(self, sums: FoldSums, whole: FoldSums | None) -> None:
        self._sums, self._whole = sums, whole or sums
        own, everything = sums.folds.tabulation, self._whole.folds.tabulation
        weight = self._training(own.weight, everything.weight)
        self._unit = weight / self._training(own.count, everything.count)
        self._ridge = _RIDGE * everything.weight.sum()

        feature_sums, products = self._training_rows(sums.fixed, self._whole.fixed)
        size = products.shape[1]
        bases = [tables.basis for tables in sums.fixed.tables]
        parts = spans([basis.size for basis in bases])
        for basis, part, totals in zip(bases, parts, feature_sums, strict=True):
            products[:, part, part] = self._own_block(basis, totals)
        inverse = np.linalg.inv(products[..., :size])
        self._solved = beside(inverse, inverse @ products[..., size:])
        self._heights = height_rows(bases)
        self._fit_without = self._solved[:, self._heights, size:]

    def _training(self, by_fold: FloatArray | IntArray, whole: FloatArray | IntArray) -> FloatArray:
        return np.subtract(whole.sum(axis=0), by_fold, dtype=float)

    def _training_rows(
        self, by_fold: Equations, whole: Equations
    ) -> tuple[list[FloatArray], FloatArray]:
        pairs = zip(by_fold.tables, whole.tables, strict=True)
        products = self._training(by_fold.products, whole.products)
        return [self._training(a.feature_sums, b.feature_sums) for a, b in pairs], products

    def _own_block(self, basis: Basis, feature_sums: FloatArray) -> FloatArray:
        block = basis.block(feature_sums, self._unit)
        diagonal = np.einsum("kii->ki", block)
        diagonal[:, : basis.size if basis.definite else basis.heights] += self._ridge
        return block

    def gain(self, basis: Basis) -> float:
        """Return how far a candidate's held-out squared error lies below that of predicting 0."""
        equations = self._sums.varying(basis)
        whole = equations if self._whole is self._sums else self._whole.varying(basis)
        (feature_sums,), products = self._training_rows(equations, whole)
        if not basis.supported(feature_sums, self._unit).all():
            return -np.inf

        size = self._solved.shape[1]
        coupling = products[..., :size]
        explained = coupling @ self._solved
        schur = self._own_block(basis, feature_sums)
        schur -= explained[..., :size] @ coupling.mT
        theta = np.linalg.solve(schur, products[..., size:] - explained[..., size:])
        others = self._fit_without - explained[..., self._heights].mT @ theta
        own = theta[:, : basis.heights]

        count = len(self._heights)
        fixed, mixed = self._sums.fixed.scores, equations.scores
        gain = np.vdot(others, 2 * fixed[..., count:] - fixed[..., :count] @ others)
        unexplained = mixed[..., count:] - mixed[..., :count] @ others
        overlap = equations.tables[0].overlap
        return float(gain + np.vdot(own, 2 * unexplained - overlap @ own))
