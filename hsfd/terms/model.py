"""The model: a term for every predictor, checked to be determined by the samples in use."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.predictors import Predictor
from hsfd.messages import counted
from hsfd.sbf.basis import Basis, Constant
from hsfd.sbf.estimating_equation import MOST_COEFFICIENTS, System
from hsfd.sbf.grids import Circle, Line
from hsfd.sbf.tabulation import Design
from hsfd.spaces.domain import Domain
from hsfd.terms.categorical import Categorical, absorb_nested
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import BoundTerm, Key, Specification, Term, Tuning

# Of each smooth predictor, in a record that is too long to keep every value.
_FINAL_BINS = 1024

# An eigenvalue of a matrix with a unit diagonal.
_SINGULAR = 1e-11
# The ranks of so many samples tell most predictors apart.
_GLANCE = 64

_EXAMPLE = "terms={'season': hsfd.Periodic('year')}"


@dataclass(frozen=True, eq=False)
class Model:
    """Bound terms.

    Attributes
    ----------
    rows
        Where the samples in use stand among all samples.
    weights
        Theirs, with a mean of 1.
    """

    terms: Sequence[BoundTerm]
    rows: IntArray
    weights: FloatArray

    @classmethod
    def bind(
        cls, terms: Any, predictors: Mapping[str, Predictor], weights: FloatArray, domain: Domain
    ) -> Self:
        """Give every predictor a term, on the samples of positive weight."""
        rows = np.flatnonzero(weights)
        if len(rows) < 3:
            raise _too_few(len(rows), 2)
        if len(rows) < len(weights):
            predictors = {name: predictor.take(rows) for name, predictor in predictors.items()}
        specs = complete_model(terms, predictors)
        bound = [spec.bind(key, predictors, specs) for key, spec in specs.items()]
        bound = absorb_nested(bound, weights[rows])
        model = cls(bound, rows, weights[rows] / weights[rows].mean())
        model._check_names(domain)
        model.check_size(model._starting_bases)
        model._check_determined()
        return model

    @property
    def is_tuned(self) -> bool:
        """Whether nothing is left to choose."""
        return all(len(term.candidates.tunings) == 1 for term in self.terms)

    @cached_property
    def _starting_bases(self) -> list[Basis]:
        return [term.candidates.basis(term.draft.tunings[term.draft.start]) for term in self.terms]

    @property
    def starting_size(self) -> int:
        """The number of coefficients with the candidates that the default rule begins with."""
        return sum(basis.size for basis in self._starting_bases)

    @property
    def dependants(self) -> list[list[int]]:
        """For each term, where those that have it as their ``by`` stand in the system."""
        modifiers = [t.nesting.host if t.nesting else t.spec.modifier for t in self.terms]
        return [[j for j, by in enumerate(modifiers, 1) if by == term.name] for term in self.terms]

    def design(self, values: Sequence[FloatArray]) -> Design:
        """Put the intercept before some terms' values."""
        return Design([np.empty((len(self.rows), 0)), *values], self.weights)

    def final_design(self, tunings: Sequence[Tuning]) -> Design:
        """Return the samples as the final system sees them."""
        long = len(self.rows) > budgets.UNBINNED_SAMPLES
        return self.design(
            [
                term.coarse_values(_FINAL_BINS, adaptive=tuning.adaptive)
                if long and term.may_pool
                else term.values
                for term, tuning in zip(self.terms, tunings, strict=True)
            ]
        )

    def system(self, tunings: Sequence[Tuning] | None = None) -> System:
        """Build the final system at the chosen tunings, by default the only ones."""
        return self._only_system if self.is_tuned or not tunings else self._system(tunings)

    @cached_property
    def _only_system(self) -> System:
        return self._system([term.candidates.tunings[0] for term in self.terms])

    def _system(self, tunings: Sequence[Tuning]) -> System:
        bases = [term.candidates.basis(t) for term, t in zip(self.terms, tunings, strict=True)]
        self.check_size(bases)
        system = System([Constant(), *bases], self.final_design(tunings), diagnostics=True)
        for position in system.unsupported():
            everything = [np.ones(len(self.rows), bool)]
            self.terms[position - 1].refuse(tunings[position - 1], everything)
        return system

    @cached_property
    def null_space(self) -> System:
        """The least-squares system of the terms' unpenalised parts."""
        bases = [term.null_space for term in self.terms if term.null_space is not None]
        values = [term.values for term in self.terms if term.null_space is not None]
        return System([Constant(), *bases], self.design(values))

    def _check_names(self, domain: Domain) -> None:
        names = [term.name for term in self.terms]
        for term in self.terms:
            for name in (margin.scale.name for margin in term.margins):
                if name in domain.dims or (name in domain.coords and domain.coords[name].ndim):
                    raise ValueError(
                        f"The predictor {name!r} is named like a dimension or coordinate of the "
                        "response's domain, so its component cannot be labelled. Rename it."
                    )
            if names.count(term.name) > 1:
                raise ValueError(f"Two terms are named {term.name!r}. Rename that predictor.")

    def check_size(self, bases: Sequence[Basis]) -> None:
        """Refuse a basis for each term, if together they are too large to solve."""
        sizes = [basis.size for basis in bases]
        if sum(sizes) > MOST_COEFFICIENTS:
            raise ValueError(
                f"The model has {sum(sizes):,} coefficients, {max(sizes):,} of them in "
                f"{self.terms[int(np.argmax(sizes))].name!r}, and the limit is "
                f"{MOST_COEFFICIENTS:,}. Use coarser grids, wider bandwidths or fewer levels."
            )

    def _check_determined(self) -> None:
        if len(self.rows) <= self.null_space.parameters:
            raise _too_few(len(self.rows), self.null_space.parameters)
        for shape in (Line, Circle):
            self._check_ranks([t for t in self.terms if isinstance(t.margins[0].outline, shape)])
        with_null_space = [term for term in self.terms if term.null_space is not None]
        names = [repr(with_null_space[j - 1].name) for j in _collinear(self.null_space) if j]
        if len(names) == 1:
            raise ValueError(
                f"The samples do not determine the term {names[0]}: its predictor hardly varies "
                "among those that count, or its by= predictor does for its size. Subtract the "
                "mean of a numeric by=, check the weights, or drop the term."
            )
        if names:
            raise ValueError(
                f"The terms {', '.join(names[:-1])} and {names[-1]} are collinear: one can stand "
                "in for the others, so their components are arbitrary. Drop one of them."
            )

    def _check_ranks(self, terms: Sequence[BoundTerm]) -> None:
        terms = [term for term in terms if term.name == term.margins[0].scale.name]
        for a, b in _equally_ranked([term.margins[0].values for term in terms]):
            first, second = terms[a], terms[b]
            # Two lines are told apart unless collinear, as are coefficients of different things.
            are_lines = first.spec.is_parametric and second.spec.is_parametric
            if are_lines or first.multiplier != second.multiplier:
                continue
            raise ValueError(
                f"The predictors {first.name!r} and {second.name!r} have a rank correlation of 1 "
                "or -1, so each is a function of the other and their components are arbitrary. "
                "Drop one of them."
            )


def _equally_ranked(columns: Sequence[FloatArray]) -> list[tuple[int, int]]:
    """Return the pairs of columns whose rank correlation is 1 or -1."""

    def ranks(column: FloatArray) -> bytes:
        """Return the same for a column and its reverse."""
        rising = np.unique(column, return_inverse=True)[1]
        return min(rising.tobytes(), (rising.max() - rising).tobytes())

    glances = [ranks(column[:_GLANCE]) for column in columns]
    return [
        (a, b)
        for a, b in combinations(range(len(columns)), 2)
        if glances[a] == glances[b] and ranks(columns[a]) == ranks(columns[b])
    ]


def _collinear(system: System) -> list[int]:
    """Return the terms of a least-squares system that take part in a linear dependence."""
    squares = np.square(_null_vectors(system)).sum(axis=1)
    return [term for term, part in enumerate(system.parts) if squares[part].sum() > 1e-8]


def _null_vectors(system: System) -> FloatArray:
    """Return coefficients ``(size, k)`` that the system cannot tell from zero."""
    if system.is_large:
        # Of random coefficients, an iteration recovers all but their part in the null space.
        drawn, free = np.random.default_rng(0).normal(size=(system.size, 2)), system.matrix_free
        with suppress(np.linalg.LinAlgError):
            lost = drawn - free.iterate(free @ drawn, 0 * drawn)
            return np.asarray(lost * (np.abs(lost).max() > 1e-2))
    scale = np.sqrt(np.maximum(system.matrix.diagonal(), np.finfo(float).tiny))
    matrix = system.matrix / scale / scale[:, None]
    # Where there is none, a factorisation shows so in a fraction of the time.
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(matrix - _SINGULAR * np.eye(len(matrix)))
        return matrix[:, :0]
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors[:, values < _SINGULAR])


def _too_few(samples: int, unknowns: int) -> ValueError:
    return ValueError(
        f"There are too few samples: {counted(samples, 'sample')} in use, and the model needs at "
        f"least {unknowns + 1}. Give more samples, or fewer predictors or levels."
    )


def named_terms(terms: Any) -> dict[Key, Term]:
    """Return the terms that the user named, having checked their types."""
    if terms is None or isinstance(terms, ContinuousTerm):
        return {}
    if not isinstance(terms, Mapping):
        raise TypeError(f"terms must be one Smooth or a mapping such as {_EXAMPLE}, not {terms!r}.")
    named: dict[Key, Term] = {}
    for key, term in terms.items():
        if not isinstance(term, Specification):
            raise TypeError(f"terms[{key!r}] is {term!r}, not a term. Write it like {_EXAMPLE}.")
        if isinstance(term, Term):
            named[tuple(map(str, key)) if isinstance(key, tuple) else str(key)] = term
    return named


def stated_factors(terms: Any) -> set[Key]:
    """Name the predictors that `terms` makes factors, so that any number is just a label."""
    given = terms.items() if isinstance(terms, Mapping) else ()
    return {key for key, term in given if isinstance(term, Term) and term.is_factor}


def complete_model(terms: Any, predictors: Mapping[str, Predictor]) -> dict[Key, Term]:
    """Return a term for each predictor, in their order, followed by the interactions."""
    named = named_terms(terms)
    continuous = terms if isinstance(terms, ContinuousTerm) else Smooth()
    model: dict[Key, Term] = {
        name: Categorical() if _is_factor(predictor) else continuous
        for name, predictor in predictors.items()
    }
    for key, term in model.items():
        if term is continuous and key == continuous.by:
            model[key] = Smooth()
    absorbed = {name for key, term in named.items() for name in term.absorbs(key)}
    model = {key: t for key, t in model.items() if key in named or key not in absorbed} | named
    for key, term in list(model.items()):
        for name in term.needs(key):
            if name not in predictors:
                raise ValueError(
                    f"terms names {name!r}, which is not in X. Its predictors are "
                    f"{', '.join(map(repr, predictors))}."
                )
        by = term.modifier
        if by is not None and by not in named and not _is_factor(predictors[by]):
            model.pop(by, None)
    return model


def _is_factor(predictor: Predictor) -> bool:
    if predictor.kind != "number":
        return predictor.kind == "label"
    values = predictor.values
    return bool(((values == values.min()) | (values == values.max())).all())
