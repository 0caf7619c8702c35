"""Checks that the predictors determine the components. M itself does not reveal duplicates."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.system import System

_SINGULAR = 1e-11
_GLANCE = 64


def equally_ranked(columns: Sequence[FloatArray]) -> list[tuple[int, int]]:
    """Return the pairs of columns whose rank correlation is 1 or -1."""
    glances = [_ranks(column[:_GLANCE]) for column in columns]
    return [
        (a, b)
        for a, b in combinations(range(len(columns)), 2)
        if _same_or_reversed(glances[a], glances[b])
        and _same_or_reversed(_ranks(columns[a]), _ranks(columns[b]))
    ]


def _ranks(column: FloatArray) -> np.ndarray:
    return np.unique(column, return_inverse=True)[1]


def _same_or_reversed(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((a == b).all() or (a + b == a.max()).all())


def collinear(system: System) -> list[int]:
    """Return the terms of a least-squares system that take part in a linear dependence."""
    scale = np.sqrt(np.maximum(system.matrix.diagonal(), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(system.matrix / scale / scale[:, None])
    involvement = np.square(vectors[:, values < _SINGULAR]).sum(axis=1)
    return [term for term, part in enumerate(system.parts) if involvement[part].sum() > 1e-8]
