"""The model's terms on the samples in use, checked to be determined by them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis, Constant
from hsfd.core.gaps import parameters
from hsfd.core.grids import Circle, Line
from hsfd.core.identifiability import collinear, equally_ranked
from hsfd.core.search import Tuning
from hsfd.core.system import MOST_COEFFICIENTS, System
from hsfd.core.tabulation import Design
from hsfd.inputs import Predictor
from hsfd.model.notices import counted
from hsfd.spaces import Domain
from hsfd.terms import BoundTerm
from hsfd.terms.defaults import complete_model
from hsfd.terms.nesting import absorb_nested

# Longer records have their predictors binned, where the grids are the default ones.
_BINNED_ABOVE = 30_000
_FINAL_BINS = 1024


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
        model._check_size([term.menu.basis_at(term.menu.start) for term in bound])
        model._check_determined()
        return model

    @property
    def is_tuned(self) -> bool:
        """Whether nothing is left to choose."""
        return all(len(term.menu.tunings) == 1 for term in self.terms)

    @property
    def dependants(self) -> list[list[int]]:
        """For each term, where those that have it as their ``by`` stand in the system."""
        modifiers = [t.nesting.host if t.nesting else t.spec.modifier for t in self.terms]
        return [[j for j, by in enumerate(modifiers, 1) if by == term.name] for term in self.terms]

    def design(self, values: Sequence[FloatArray]) -> Design:
        """Put the intercept before some terms' values."""
        return Design([np.empty((len(self.rows), 0)), *values], self.weights)

    @cached_property
    def final_design(self) -> Design:
        """The samples as the final system sees them."""
        long = len(self.rows) > _BINNED_ABOVE
        return self.design(
            [t.coarse_values(_FINAL_BINS) if long and t.may_pool else t.values for t in self.terms]
        )

    def system(self, tunings: Sequence[Tuning] | None = None) -> System:
        """Build the final system at the chosen tunings, by default the only ones."""
        tunings = tunings or [term.menu.tunings[0] for term in self.terms]
        bases = [term.menu.basis(t) for term, t in zip(self.terms, tunings, strict=True)]
        self._check_size(bases)
        system = System.build([Constant(), *bases], self.final_design, diagnostics=True)
        for position in system.unsupported():
            everything = [np.ones(len(self.rows), bool)]
            self.terms[position - 1].refuse(tunings[position - 1], everything)
        return system

    @cached_property
    def skeleton(self) -> System:
        """The least-squares system of the terms' unpenalised parts."""
        bases = [term.skeleton for term in self.terms if term.skeleton is not None]
        values = [term.values for term in self.terms if term.skeleton is not None]
        return System.build([Constant(), *bases], self.design(values))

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

    def _check_size(self, bases: Sequence[Basis]) -> None:
        sizes = [basis.size for basis in bases]
        if sum(sizes) > MOST_COEFFICIENTS:
            raise ValueError(
                f"The model has {sum(sizes):,} coefficients, {max(sizes):,} of them in "
                f"{self.terms[int(np.argmax(sizes))].name!r}, and the limit is "
                f"{MOST_COEFFICIENTS:,}. Use coarser grids, wider bandwidths or fewer levels."
            )

    def _check_determined(self) -> None:
        if len(self.rows) <= parameters(self.skeleton):
            raise _too_few(len(self.rows), parameters(self.skeleton))
        for shape in (Line, Circle):
            self._check_ranks([t for t in self.terms if isinstance(t.margins[0].ruler, shape)])
        with_skeleton = [term for term in self.terms if term.skeleton is not None]
        names = [repr(with_skeleton[j - 1].name) for j in collinear(self.skeleton) if j]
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
        for a, b in equally_ranked([term.margins[0].values for term in terms]):
            first, second = terms[a], terms[b]
            # Two lines are told apart unless collinear, as are coefficients of different things.
            if (
                first.spec.is_parametric and second.spec.is_parametric
            ) or first.multiplier != second.multiplier:
                continue
            raise ValueError(
                f"The predictors {first.name!r} and {second.name!r} have a rank correlation of 1 "
                "or -1, so each is a function of the other and their components are arbitrary. "
                "Drop one of them."
            )


def _too_few(samples: int, unknowns: int) -> ValueError:
    return ValueError(
        f"There are too few samples: {counted(samples, 'sample')} in use, and the model needs at "
        f"least {unknowns + 1}. Give more samples, or fewer predictors or levels."
    )
