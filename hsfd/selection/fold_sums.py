"""Each fold's share of the linear system, and of the squared error of a prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.tabulation import Tabulation

_KEPT_VALUES = 2**22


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
    """Keeps what a search comes back to. The first `scored` groups are folds to hold out."""

    def __init__(self, tabulation: Tabulation, scored: int) -> None:
        self.tabulation, self.scored = tabulation, scored
        self._recent: dict[tuple[int, Basis], Tables] = {}
        self._recent_values = 0
        self._fixed: dict[int, Tables] = {}
        self._pairs: dict[tuple[int, int], tuple[FloatArray, FloatArray]] = {}

    def tables(self, term: int, basis: Basis) -> Tables:
        """Tabulate a candidate, unless that was done lately."""
        if (term, basis) not in self._recent:
            if self._recent_values > _KEPT_VALUES:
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
        products, scores = (
            tables.columns.mT @ self._columns,
            tables.evaluation.mT @ self._evaluation,
        )
        equations = Equations([tables], products, scores)
        if self._remember:
            self._remembered[basis] = equations
        return equations


def beside(*blocks: FloatArray) -> FloatArray:
    """Join stacks of matrices side by side."""
    return np.concatenate(blocks, axis=-1)
