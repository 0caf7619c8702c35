"""Approximate cross-validation for many terms, at a cost that grows only with their number."""

from collections.abc import Sequence

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis
from hsfd.core.crossval import CrossValidation
from hsfd.core.system import System, spans
from hsfd.core.tabulation import Design

_GROUP = 4


class GroupedCrossValidation(CrossValidation):
    """Refits only a few terms in each fold, to what the full-sample fit of the rest leaves over.

    Such errors are comparable only within a group, so each group's are shifted to continue from
    those of the one before. `drift` ties them all to one exact error.
    """

    def __init__(
        self, design: Design, factor: FloatArray, folds: IntArray, *, by_value: bool
    ) -> None:
        super().__init__(design, factor, folds, by_value=by_value)
        self._folds, self._by_value = folds, by_value
        self._known: dict[tuple[Basis, ...], float] = {}
        self._levels: dict[int, tuple[Basis, FloatArray]] = {}
        self._members: list[int] = []
        self._leftover = factor
        self._inner: CrossValidation = self
        self._shift = 0.0

    def errors(self, bases: Sequence[Basis], term: int, candidates: Sequence[Basis]) -> FloatArray:
        """Return the approximate CV error with each candidate in place of ``bases[term]``."""
        if not self._known:
            self._known[tuple(bases)] = float(super().errors(bases, term, [bases[term]])[0])
            self._members = list(range(len(bases)))
        if term not in self._members or self._inner is self:
            self._enter(bases, term)
        errors = self._within(bases, term, candidates) + self._shift
        for candidate, error in zip(candidates, errors, strict=True):
            self._known[(*bases[:term], candidate, *bases[term + 1 :])] = error
        return errors

    def drift(self, bases: Sequence[Basis]) -> float:
        """Return how far the error given for `bases` lay above the exact one."""
        return self._known[tuple(bases)] - float(super().errors(bases, 1, [bases[1]])[0])

    def _within(self, bases: Sequence[Basis], term: int, candidates: Sequence[Basis]) -> FloatArray:
        own = [bases[j] for j in self._members]
        return self._inner.errors(own, self._members.index(term), candidates)

    def _enter(self, bases: Sequence[Basis], term: int) -> None:
        """Take the last group's fit out of the responses, and put the next group's back."""
        system = System.build([bases[j] for j in self._members], self._part())
        levels = system.solve(self._leftover)
        parts = spans([basis.levels for basis in system.bases])
        self._levels |= {
            j: (bases[j], levels[p]) for j, p in zip(self._members, parts, strict=True)
        }
        residuals = self._leftover - self._fitted()

        first = 1 + (term - 1) // _GROUP * _GROUP
        self._members = [0, *range(first, min(first + _GROUP, len(bases)))]
        self._leftover = residuals + self._fitted()
        self._inner = CrossValidation(
            self._part(), self._leftover, self._folds, by_value=self._by_value
        )
        self._shift = self._known[tuple(bases)] - self._within(bases, term, [bases[term]])[0]

    def _part(self) -> Design:
        return Design([self._design.values[j] for j in self._members], self._design.weights)

    def _fitted(self) -> FloatArray:
        fitted = np.zeros_like(self._leftover)
        for j in self._members:
            basis, levels = self._levels[j]
            fitted += basis.evaluation(self._design.values[j]) @ levels
        return fitted
