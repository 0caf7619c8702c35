"""Completing the user's ``terms=`` into a term for every predictor."""

from collections.abc import Mapping
from typing import Any

from hsfd.inputs import Predictor
from hsfd.terms.categorical import Categorical
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.functional import Functional
from hsfd.terms.smooth import Smooth
from hsfd.terms.term import Key, Term

_EXAMPLE = "terms={'season': hsfd.Periodic('year')}"


def named_terms(terms: Any) -> dict[Key, Term]:
    """Return the terms that the user named, having checked their types."""
    if terms is None or isinstance(terms, ContinuousTerm):
        return {}
    if not isinstance(terms, Mapping):
        raise TypeError(f"terms must be one Smooth or a mapping such as {_EXAMPLE}, not {terms!r}.")
    named: dict[Key, Term] = {}
    for key, term in terms.items():
        if isinstance(term, Functional):
            continue
        if not isinstance(term, Term):
            raise TypeError(f"terms[{key!r}] is {term!r}, not a term. Write it like {_EXAMPLE}.")
        named[tuple(map(str, key)) if isinstance(key, tuple) else str(key)] = term
    return named


def functional_terms(terms: Any) -> dict[str, Functional]:
    """Return the terms whose predictors are curves, which scores stand in for."""
    named = terms.items() if isinstance(terms, Mapping) else ()
    return {str(key): term for key, term in named if isinstance(term, Functional)}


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
    model |= named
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
