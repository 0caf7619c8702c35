"""Factors whose levels are groups of another's, as weekend and workday are of the seven days."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.grids import Levels
from hsfd.terms.term import BoundTerm, Margin, Nesting


def absorb_nested(terms: Sequence[BoundTerm], weights: FloatArray) -> list[BoundTerm]:
    """Drop the term of a factor that a finer one determines, where either is a ``by``.

    The curves need both predictors, but the two factors' own terms would be collinear.
    """
    by = {term.spec.modifier for term in terms}
    factors = [t for t in terms if len(t.margins) == 1 and isinstance(t.margins[0].ruler, Levels)]
    # The finest come first, and of equals the one that no curve depends on.
    factors.sort(key=lambda term: (-term.margins[0].ruler.size, term.name in by))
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
    shape = rows.ruler.size, columns.ruler.size
    cells = (rows.values * shape[1] + columns.values).astype(np.intp)
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
