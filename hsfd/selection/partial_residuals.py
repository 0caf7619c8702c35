"""Trying a few terms' candidates on what the other terms leave, at the cost of those terms alone.

This is the search of BRUTO (Hastie and Tibshirani 1990). Held fixed, a correlated term would hide
most of what a candidate can gain, so such terms form *groups* that are fitted jointly. So are the
unpenalised parts of all terms, as in modified backfitting (Buja, Hastie and Tibshirani 1989).
"""

from collections.abc import Sequence
from copy import copy
from itertools import combinations, compress
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.sbf import symmetric
from hsfd.sbf.basis import Constant
from hsfd.sbf.estimating_equation import System, spans
from hsfd.selection.smoothers import BinnedSamples, Smoother, Smoothers, side_by_side
from hsfd.terms.model import Model

# Two terms join a group if they share this many degrees of freedom, as two lines with a
# correlation of a half do.
_LEAST_CONCURVITY, _LARGEST_GROUP = 0.25, 4
# A factor with more levels, or a by= with more coefficients, would make a group too slow.
_MOST_JOINED = 200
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
        # A term that may be a local constant does not fit its line exactly.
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
        self.df = system.parameters - sum(basis.size // 2 for basis in lines)
        self._system, self._weights = system, model.weights[:, None]
        is_narrow = system.size <= max(_DENSE_COLUMNS, budgets.WORK_VALUES // len(model.rows))
        self._columns = system.columns() if is_narrow else None

    def fitted(self, rows: FloatArray) -> FloatArray:
        """Return the fit of ``(n, r)``."""
        system, columns = self._system, self._columns
        if columns is None:
            return system.evaluate(system.solution(rows.shape[1]) @ system.moments(rows))
        return columns @ (system.inverse @ (columns.T @ (rows * self._weights)))


class Group(NamedTuple):
    """Penalised `terms`, by position, and the `parametric` ones that are fitted along with them."""

    terms: list[int]
    parametric: list[Smoother]


def find_groups(
    terms: Sequence[Smoother], parametric: Sequence[Smoother], weights: FloatArray
) -> list[Group]:
    """Put together the terms that can most nearly stand in for each other."""
    shared = _concurvities([*terms, *parametric], weights)
    groups = [[term] for term in range(len(terms))]
    first, second = np.nonzero(np.triu(shared[: len(terms), : len(terms)] > _LEAST_CONCURVITY, 1))
    for a, b in sorted(zip(first, second, strict=True), key=lambda pair: -shared[pair]):
        if len(joined := sorted({*groups[a], *groups[b]})) <= _LARGEST_GROUP:
            groups = [joined if term in joined else group for term, group in enumerate(groups)]

    def closest(group: list[int]) -> list[Smoother]:
        """Return the parametric terms that most resemble any of a group."""
        near = shared[group, len(terms) :].max(axis=0)
        order = np.argsort(-near, kind="stable")[:_LARGEST_GROUP]
        return [parametric[other] for other in order if near[other] > _LEAST_CONCURVITY]

    return [Group(group, closest(group)) for term, group in enumerate(groups) if term == group[0]]


def _concurvities(terms: Sequence[Smoother], weights: FloatArray) -> FloatArray:
    """Return the degrees of freedom that each two terms share beyond chance."""
    may_join = [len(term.columns) == 1 or term.count <= _MOST_JOINED for term in terms]
    if sum(may_join) < 2:
        return np.zeros((len(terms), len(terms)))
    rows = np.arange(0, len(weights), len(weights) // budgets.SCORED_SAMPLES + 1)
    joining = compress(terms, may_join)
    columns = np.hstack(
        [term.bins.at_samples(side_by_side(term.centred), rows) for term in joining]
    )
    columns *= np.sqrt(weights[rows, None] * len(weights) / len(rows))
    counts = np.multiply([term.count for term in terms], may_join)
    member = np.repeat(np.eye(len(terms)), counts, axis=1)
    # The trace of the product of two smoothers, which chance alone makes about df * df / n.
    shared = member @ np.square(columns.T @ columns) @ member.T
    return np.asarray(shared - np.outer(shared.diagonal(), shared.diagonal()) / len(rows))


class PartialResiduals:
    """What is left of a factor ``(n, r)`` without one group, to which its candidates are fitted.

    The estimating equation takes the other components as their columns give them, and the fit as
    they are evaluated. Where those differ, `residuals` holds both, as ``(n, 2 r)``.
    """

    def __init__(self, residuals: FloatArray, weights: FloatArray, width: int) -> None:
        self._residuals, self._width = residuals, width
        of_fit = residuals[:, -width:]
        self._squares = float(np.einsum("ir,ir->i", of_fit, of_fit) @ weights)
        self._sums: dict[BinnedSamples, FloatArray] = {}
        self._moments: dict[Smoother, tuple[FloatArray, FloatArray]] = {}
        self._solutions: dict[tuple[Smoother, ...], dict[Smoother, FloatArray]] = {}

    def _moments_of(self, smoother: Smoother) -> tuple[FloatArray, FloatArray]:
        """Return ``Phi' W`` and ``E' W`` times the residuals."""
        if smoother not in self._moments:
            if smoother.bins not in self._sums:
                self._sums[smoother.bins] = smoother.bins.sums(self._residuals)
            sums, width = self._sums[smoother.bins], self._width
            moments = reach = smoother.columns.mT @ sums[..., :width]
            if sums.shape[-1] > width:
                reach = smoother.evaluation.mT @ sums[..., width:]
            self._moments[smoother] = moments.reshape(-1, width), reach.reshape(-1, width)
        return self._moments[smoother]

    def solve(self, *group: Smoother) -> dict[Smoother, FloatArray]:
        """Return the coefficients ``(count, r)`` of each candidate, the largest first."""
        if group not in self._solutions:
            largest, *rest = sorted(group, key=lambda each: -each.count)
            alone = self._moments_of(largest)[0]
            found = self._jointly(largest, alone, rest) if rest else [alone]
            self._solutions[group] = dict(zip([largest, *rest], found, strict=True))
        return self._solutions[group]

    def _jointly(
        self, largest: Smoother, alone: FloatArray, rest: Sequence[Smoother]
    ) -> list[FloatArray]:
        """Eliminate the largest, which costs little since its own block is the identity."""
        coupling = np.concatenate([largest.cross(each)[0] for each in rest], axis=1)
        parts = spans([each.count for each in rest])
        matrix = np.eye(parts[-1].stop)
        for (a, first), (b, second) in combinations(zip(parts, rest, strict=True), 2):
            matrix[a, b] = cross = first.cross(second)[0]
            matrix[b, a] = cross.T
        moments = np.concatenate([self._moments_of(each)[0] for each in rest])
        theta = symmetric.solver(matrix - coupling.T @ coupling)(moments - coupling.T @ alone)
        return [alone - coupling @ theta, *(theta[part] for part in parts)]

    def squares_after(self, *group: Smoother) -> float:
        """Return the weighted sum of squared residuals once the candidates have been fitted."""
        solution, squares = self.solve(*group), self._squares
        for smoother, theta in solution.items():
            squares += np.vdot(theta, smoother.overlap @ smoother.by_level(theta))
            squares -= 2 * np.vdot(theta, self._moments_of(smoother)[1])
        for first, second in combinations(solution, 2):
            squares += 2 * np.vdot(solution[first], first.cross(second)[-1] @ solution[second])
        return float(squares)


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
        parametric = [
            Smoothers(term, model.weights).first
            for term in model.terms
            if self.terms
            and term.spec.is_parametric
            and term.draft.basis_at(0).size <= _MOST_JOINED
        ]
        self.groups = find_groups([term.first for term in self.terms], parametric, model.weights)
        # Two, if any term's evaluation differs from its columns; see `PartialResiduals`.
        self._sides = max((len(term.first.sides) for term in self.terms), default=1)
        self._factor: FloatArray = np.empty((len(model.rows), 0))
        self._residuals: FloatArray = self._factor
        # The components taken out of the residuals, on their bins, under each group's first term.
        self._held: dict[int, list[tuple[BinnedSamples, FloatArray]]] = {}

    def copy(self) -> Self:
        """Return a fit that can move on while this one stays."""
        other = copy(self)
        other.terms, other.choice = list(self.terms), list(self.choice)
        other._held, other._residuals = dict(self._held), self._residuals.copy()
        return other

    def restarted(self, factor: FloatArray) -> Self:
        """Return a fit of another `factor`, in which nothing is fitted yet."""
        other = self.copy()
        other._factor, other._held = factor, {}
        other._residuals = np.ascontiguousarray(np.hstack([factor] * self._sides))
        return other

    @property
    def residuals(self) -> FloatArray:
        """``(n, r)``: the residuals times their root weights."""
        return self._residuals[:, -self._factor.shape[1] :] * np.sqrt(self.weights)[:, None]

    @property
    def fitted(self) -> FloatArray:
        """``(n, r)``: the fitted values."""
        return self._factor - self._residuals[:, -self._factor.shape[1] :]

    def present(self, terms: Sequence[int]) -> list[Smoother]:
        """Return the present candidates of some terms."""
        return [self.terms[term][self.choice[term]] for term in terms]

    def members(self, group: Group) -> list[Smoother]:
        """Return all that a group fits, its terms' present candidates first."""
        return self.present(group.terms) + group.parametric

    def without(self, group: Group) -> PartialResiduals:
        """Take a group out; `refit` must follow, to put it back."""
        for bins, table in self._held.pop(group.terms[0], []):
            bins.add(table, self._residuals)
        return PartialResiduals(self._residuals, self.weights, self._factor.shape[1])

    def refit(self, group: Group, partial: PartialResiduals) -> None:
        """Fit a group's present candidates to its `partial` residuals."""
        held = self._held[group.terms[0]] = []
        for smoother, theta in partial.solve(*self.members(group)).items():
            sides = [smoother.columns, smoother.evaluation][: self._sides]
            table = np.concatenate([side @ smoother.by_level(theta) for side in sides], axis=-1)
            held.append((smoother.bins, table))
            smoother.bins.add(-table, self._residuals)

    def refit_unpenalised(self) -> None:
        """Refit all the unpenalised parts together."""
        sides = self._residuals.reshape(len(self._residuals), self._sides, -1)
        sides -= self.unpenalised.fitted(sides[:, 0])[:, None]

    def sweep(self) -> None:
        """Refit every term once."""
        self.refit_unpenalised()
        for group in self.groups:
            self.refit(group, self.without(group))
