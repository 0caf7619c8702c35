"""Factors, and factors that are nested in others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Indicators
from hsfd.sbf.grids import Grid, Levels
from hsfd.terms.scales import LevelScale
from hsfd.terms.series import LevelModes, TermSeries
from hsfd.terms.term import BoundTerm, Key, Margin, Nesting, Term, Tuning, no_choice, varied

MOST_LEVELS = 5000


@dataclass(frozen=True, repr=False)
class Categorical(Term):
    """One element of the space for each level of a factor, centred over the samples.

    It is the default for strings, booleans, categoricals and numbers with only two values.

    Examples
    --------
    >>> terms = {"weekday": Categorical()}
    """

    kind = "categorical"
    is_parametric = True
    is_factor = True

    def margin(self, predictor: Predictor) -> Margin:
        """Encode the levels."""
        scale = LevelScale.of(predictor)
        limit = min(MOST_LEVELS, max(len(predictor.values) - 1, 2))
        if len(scale.levels) > limit:
            raise ValueError(
                f"The factor {scale.name!r} has {len(scale.levels):,} levels among "
                f"{len(predictor.values):,} samples, and the limit is {limit:,}. Group its levels, "
                "drop it if it is an identifier, or convert it to numbers or times."
            )
        return Margin(scale, varied(scale.name, scale.encode(predictor)), Levels(len(scale.levels)))

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        margin = self.margin(predictors[str(key)])
        basis = Indicators(Levels(margin.outline.size))
        return BoundTerm(str(key), self, (margin,), no_choice(basis), no_choice(basis), basis)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the levels' indicators."""
        return TermSeries((LevelModes(grids[0], grids[0].size),))


def absorb_nested(terms: Sequence[BoundTerm], weights: FloatArray) -> list[BoundTerm]:
    """Drop the term of a factor that a finer one determines, where either is a ``by``.

    The curves need both predictors, but the two factors' own terms would be collinear.
    """
    by = {term.spec.modifier for term in terms}
    factors = [t for t in terms if len(t.margins) == 1 and isinstance(t.margins[0].outline, Levels)]
    # The finest come first, and of equals the one that no curve depends on.
    factors.sort(key=lambda term: (-term.margins[0].outline.size, term.name in by))
    nestings: dict[str | None, Nesting] = {}
    for fine, coarse in combinations(factors, 2):
        if by.isdisjoint({fine.name, coarse.name}) or nestings.keys() & {fine.name, coarse.name}:
            continue
        table = _crosstab(coarse.margins[0], fine.margins[0], weights)
        if (np.count_nonzero(table, axis=0) == 1).all():
            shares = table / table.sum(axis=1, keepdims=True)
            nestings[coarse.name] = Nesting(fine.name, tuple(map(tuple, shares.tolist())))
    return [
        replace(t, nesting=nestings.get(t.spec.modifier)) for t in terms if t.name not in nestings
    ]


def _crosstab(rows: Margin, columns: Margin, weights: FloatArray) -> np.ndarray:
    shape = rows.outline.size, columns.outline.size
    cells = (rows.values * shape[1] + columns.values).astype(np.intp)
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
