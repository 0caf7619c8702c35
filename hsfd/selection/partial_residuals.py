"""Trying one term's candidates on what the other terms leave, at the cost of that term alone.

This is the search of BRUTO (Hastie and Tibshirani 1990). Held fixed, a correlated term would hide
most of what a candidate can gain, so a term's few closest *companions* are refitted with each one.
The unpenalised parts of all terms are fitted together, as in modified backfitting (Buja, Hastie and
Tibshirani 1989).
"""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.sbf import symmetric
from hsfd.sbf.basis import Constant
from hsfd.sbf.cells import parameters
from hsfd.sbf.estimating_equation import System, spans
from hsfd.selection.smoothers import Bins, Smoother, Smoothers
from hsfd.terms.model import Model

# Companions: how many at most, and the least sum of squared canonical correlations, beyond chance.
_MOST_COMPANIONS, _LEAST_CONCURVITY = 3, 0.25
# A term that starts above the first size has none, and is none. Nor is one above the second.
_COMPANION_SIZE, _OUTGROWN = 64, 310
# Only factors with many levels make the unpenalised columns worth holding sparse.
_DENSE_COLUMNS = 24


class Unpenalised:
    """Least squares on the intercept, the parametric terms and the lines in local linear ones.

    Attributes
    ----------
    df
        Its parameters besides those lines, which their own terms count.
    """

    def __init__(self, model: Model) -> None:
        possible = [term for term in model.terms if term.null_space is not None]
        terms = [
            term
            for term in possible
            if term.spec.is_parametric or all(t.degree == 1 for t in term.draft.tunings)
        ]
        bases: list[Any] = [term.null_space for term in terms]
        system = model.null_space
        if len(terms) < len(possible):
            system = System([Constant(), *bases], model.design([t.values for t in terms]))
        lines = [b for b, t in zip(bases, terms, strict=True) if not t.spec.is_parametric]
        self.size = system.size
        self.df = parameters(system) - sum(basis.size // 2 for basis in lines)
        self._system, self._weights = system, model.weights[:, None]
        is_narrow = system.size <= max(_DENSE_COLUMNS, budgets.WORK_VALUES // len(model.rows))
        self._columns = system.columns() if is_narrow else None

    def fitted(self, rows: FloatArray) -> FloatArray:
        """Return the fit of ``(n, r)``."""
        system, columns = self._system, self._columns
        if columns is None:
            return system.evaluate(system.solution(rows.shape[1]) @ system.moments(rows))
        return columns @ (system.inverse @ (columns.T @ (rows * self._weights)))


def find_companions(terms: Sequence[Smoothers], samples: int) -> list[list[int]]:
    """Return for each term the others that can most nearly stand in for it."""
    starts = {j: term[term.drafts.start] for j, term in enumerate(terms)}
    small = {j: s for j, s in starts.items() if len(s.blocks) == 1 and s.size <= _COMPANION_SIZE}
    companions: list[list[int]] = [[] for _ in terms]
    if len(small) < 2:
        return companions
    rows = np.linspace(0, samples - 1, min(samples, 2000)).astype(np.intp)
    spaces = []
    for smoother in small.values():
        columns = smoother.bins.at_samples(smoother.evaluation, rows)
        columns -= columns.mean(axis=0)
        variances, vectors = np.linalg.eigh(columns.T @ columns)
        kept = variances > 1e-9 * variances[-1]
        spaces.append(columns @ (vectors[:, kept] / np.sqrt(variances[kept])))
    stacked, sizes = np.hstack(spaces), [space.shape[1] for space in spaces]
    member = np.repeat(np.eye(len(sizes)), sizes, axis=1)
    concurvity = member @ (np.square(stacked.T @ stacked) - 1 / len(rows)) @ member.T
    np.fill_diagonal(concurvity, 0)
    for term, row in zip(small, concurvity, strict=True):
        closest = np.argsort(-row, kind="stable")[:_MOST_COMPANIONS]
        companions[term] = [list(small)[k] for k in sorted(closest) if row[k] > _LEAST_CONCURVITY]
    return companions


class PartialResiduals:
    """What is left of a factor ``(n, r)`` without one term, to which its candidates are fitted.

    The estimating equation takes the other components smoothed by their kernels, while the fit
    interpolates them. So `both`, ``(n, 2 r)``, holds the residuals of each, in that order.
    """

    def __init__(self, both: FloatArray, weights: FloatArray) -> None:
        self.both, self._weights, self._width = both, weights, both.shape[1] // 2
        self._summed: dict[Bins, tuple[FloatArray, FloatArray]] = {}

    @cached_property
    def _squares(self) -> float:
        of_fit = self.both[:, self._width :]
        return float(np.einsum("ir,ir->i", of_fit, of_fit) @ self._weights)

    def _sums(self, bins: Bins) -> tuple[FloatArray, FloatArray]:
        """Return the sums of the first half, and twice those of the second."""
        if bins not in self._summed:
            sums = bins.sums(self.both)
            self._summed[bins] = sums[..., : self._width].copy(), 2 * sums[..., self._width :]
        return self._summed[bins]

    def _gain(self, smoother: Smoother, fitted: FloatArray) -> float:
        masses, (_, doubled) = smoother.bins.masses[..., None], self._sums(smoother.bins)
        return float(np.vdot(fitted, doubled - masses * fitted))

    def solve(self, smoother: Smoother) -> list[FloatArray]:
        """Return the coefficients of a candidate, and then those of any companions."""
        return [smoother.solve(self._sums(smoother.bins)[0])]

    def squares_after(self, smoother: Smoother) -> float:
        """Return the weighted sum of squared residuals once a candidate has been fitted."""
        return self._squares - self._gain(smoother, smoother.fitted(self.solve(smoother)[0]))


class Companions:
    """Some terms at their present candidates, eliminated from the equations of another term.

    Attributes
    ----------
    parts, heights
        Where each one's coefficients stand among theirs, and where the heights do.
    inverse, overlap
        Of their joint system, and ``E' W E``.
    """

    def __init__(self, *members: Smoother) -> None:
        self.members, self.parts = members, spans([each.size for each in members])
        pairs = zip(self.parts, members, strict=True)
        self.heights = np.concatenate([part.start + np.arange(m.heights) for part, m in pairs])
        self._gathered: dict[Bins, tuple[FloatArray, FloatArray]] = {}
        self._eliminated: dict[Smoother, _Elimination] = {}
        matrix = np.concatenate([each.columns.T @ self.over(each.bins)[0] for each in members])
        for part, each in zip(self.parts, members, strict=True):
            matrix[part, part] = each.blocks[0]
        self.inverse = symmetric.inverse(matrix)
        self.overlap = np.concatenate([m.evaluation.T @ self.over(m.bins)[1] for m in members])

    def over(self, bins: Bins) -> tuple[FloatArray, FloatArray]:
        """Sum their columns, and their evaluations, over a term's bins."""
        if bins not in self._gathered:
            columns, evaluations = zip(*(each.over(bins) for each in self.members), strict=True)
            self._gathered[bins] = np.concatenate(columns, 1), np.concatenate(evaluations, 1)
        return self._gathered[bins]

    def eliminated(self, smoother: Smoother) -> "_Elimination":
        """Return the equations that they leave for a candidate."""
        if smoother not in self._eliminated:
            coupling = smoother.columns.T @ self.over(smoother.bins)[0]
            response = self.inverse @ coupling.T
            solve = symmetric.solver(smoother.blocks[0] - coupling @ response)
            self._eliminated[smoother] = _Elimination(coupling, response, solve)
        return self._eliminated[smoother]


class _Elimination(NamedTuple):
    """A candidate's cross block, the companions' response to it, and its Schur complement."""

    coupling: FloatArray
    response: FloatArray
    solve: Callable[[FloatArray], FloatArray]


class JointResiduals(PartialResiduals):
    """The partial residuals without the term's `companions` too."""

    def __init__(self, both: FloatArray, weights: FloatArray, companions: Companions) -> None:
        super().__init__(both, weights)
        self._companions, members = companions, companions.members
        self._alone = companions.inverse @ np.concatenate(
            [each.columns.T @ self._sums(each.bins)[0][0] for each in members]
        )
        self._reach = np.concatenate([m.evaluation.T @ self._sums(m.bins)[1][0] for m in members])

    def _solve(self, smoother: Smoother) -> tuple[FloatArray, FloatArray]:
        coupling, response, solve = self._companions.eliminated(smoother)
        theta = solve(smoother.columns.T @ self._sums(smoother.bins)[0][0] - coupling @ self._alone)
        return theta, self._alone - response @ theta

    def solve(self, smoother: Smoother) -> list[FloatArray]:
        """Return the coefficients of a candidate, and then those of its companions."""
        theta, others = self._solve(smoother)
        return [theta, *(others[part] for part in self._companions.parts)]

    def squares_after(self, smoother: Smoother) -> float:
        """Return the weighted sum of squared residuals once all of them have been fitted."""
        companions, (theta, others) = self._companions, self._solve(smoother)
        fitted, heights = smoother.fitted(theta), others[companions.heights]
        shared = companions.over(smoother.bins)[1].T @ fitted
        theirs = np.vdot(heights, self._reach - 2 * shared - companions.overlap @ heights)
        return self._squares - self._gain(smoother, fitted) - float(theirs)


class RunningFit:
    """A fit of a factor ``(n, r)`` by backfitting, whose terms may change their candidates.

    Attributes
    ----------
    choice
        For each of the `terms`, the position of its present candidate.
    """

    def __init__(self, model: Model) -> None:
        self.weights, self.unpenalised = model.weights, Unpenalised(model)
        self.terms = [Smoothers(t, model.weights) for t in model.terms if not t.spec.is_parametric]
        self.choice = [term.drafts.start for term in self.terms]
        self._companions = find_companions(self.terms, len(model.rows))
        # Most visits to a term find its companions where they were.
        self._joint = lru_cache(2 * len(self.terms))(Companions)
        self._factor: FloatArray = np.empty((len(model.rows), 0))
        self._both: FloatArray = self._factor
        self._held: dict[int, tuple[Bins, FloatArray]] = {}

    def copy(self, factor: FloatArray | None = None) -> Self:
        """Return a fit that can move on while this one stays, or a new one of another `factor`."""
        other = copy(self)
        other.choice, other._held = list(self.choice), dict(self._held)
        if factor is None:
            other._both = self._both.copy()
        else:
            other._factor, other._held = factor, {}
            other._both = np.ascontiguousarray(np.hstack([factor, factor]))
        return other

    @property
    def residuals(self) -> FloatArray:
        """``(n, r)``: the residuals times their root weights."""
        return self._both[:, self._factor.shape[1] :] * np.sqrt(self.weights)[:, None]

    @property
    def fitted(self) -> FloatArray:
        """``(n, r)``: the fitted values."""
        return self._factor - self._both[:, self._factor.shape[1] :]

    def _present(self, terms: Sequence[int]) -> list[Smoother]:
        return [self.terms[term][self.choice[term]] for term in terms]

    def _companions_of(self, term: int) -> list[int]:
        return [j for j in self._companions[term] if self._present([j])[0].size <= _OUTGROWN]

    def without(self, term: int) -> PartialResiduals:
        """Take a term out, with its companions; `refit` must follow, to put them back."""
        both, companions = self._both, self._companions_of(term)
        for each in (term, *companions):
            if each in self._held:
                bins, table = self._held.pop(each)
                bins.add(table, both)
        if companions:
            return JointResiduals(both, self.weights, self._joint(*self._present(companions)))
        return PartialResiduals(both, self.weights)

    def refit(self, term: int, index: int, partial: PartialResiduals) -> None:
        """Fit one of a term's candidates to its `partial` residuals."""
        self.choice[term] = index
        members = [term, *self._companions_of(term)]
        smoothers = self._present(members)
        for each, smoother, theta in zip(
            members, smoothers, partial.solve(smoothers[0]), strict=True
        ):
            table = np.concatenate([smoother.columns @ theta, smoother.fitted(theta)], axis=-1)
            self._held[each] = smoother.bins, table
            smoother.bins.add(-table, self._both)

    def refit_unpenalised(self) -> None:
        """Refit all the unpenalised parts together."""
        both = self._both.reshape(len(self._both), 2, -1)
        both -= self.unpenalised.fitted(both[:, 0])[:, None]

    def sweep(self, choice: Sequence[int] | None = None) -> None:
        """Refit every term once, by default each with its present candidate."""
        self.refit_unpenalised()
        for term, index in enumerate(choice or self.choice):
            self.refit(term, index, self.without(term))
