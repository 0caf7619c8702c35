"""How flexible, how large and how entangled each term is."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.system import System, spans

_SINGULAR = 1e-11

_GLANCE = 64


@dataclass(frozen=True)
class Diagnostics:
    """One term's row of the summary.

    Attributes
    ----------
    edf
        The trace of its hat matrix.
    share
        The mean squared norm of its fitted values, over that of the centred response.
    concurvity
        The R-squared of its fitted values when the other terms are fitted to them.
    """

    edf: float
    share: float
    concurvity: float


def diagnose(
    system: System,
    grams: Sequence[FloatArray],
    variance: float,
    dependants: Sequence[Sequence[int]],
) -> list[Diagnostics]:
    """Describe each term but the intercept.

    Parameters
    ----------
    grams
        For each basis, the inner products between its heights.
    dependants
        For each of those terms, the positions in the system of the terms that have it as their
        ``by``. They are centred against it, and cannot stand in for it.
    """
    inverse, overlap, heights = system.inverse, system.overlap, system.heights
    total = system.design.weights.sum()
    refits = inverse @ system.reach
    results = []
    for term, own in enumerate(spans([basis.heights for basis in system.bases])[1:], start=1):
        gram = grams[term]
        square = np.vdot(overlap[own, own], gram)
        centred_square = square - overlap[0, own] @ gram @ overlap[0, own] / total
        edf = float(np.trace(refits[heights[own], own]))
        if not centred_square > 1e-20 * variance * total > 0:
            results.append(Diagnostics(max(edf, 0.0), share=0.0, concurvity=0.0))
            continue
        # The fit without this term, from the inverse of the system with it.
        gone = np.r_[*(system.parts[j] for j in (term, *dependants[term - 1]))]
        columns = inverse[:, gone]
        misfit = columns[heights] @ np.linalg.solve(columns[gone], refits[gone, own])
        misfit -= refits[heights, own]
        misfit[own] = np.eye(len(gram))
        unexplained = np.vdot(misfit.T @ (overlap @ misfit), gram) / centred_square
        share, concurvity = square / total / variance, np.clip(1 - unexplained, 0, 1)
        results.append(Diagnostics(edf, float(share), float(concurvity)))
    return results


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
