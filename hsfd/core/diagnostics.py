"""How flexible, how large and how entangled each fitted term is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.system import System, spans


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
        For each basis, the inner products between its levels.
    dependants
        For each of those terms, the positions in the system of the terms that have it as their
        ``by``. They are centred against it, and cannot stand in for it.
    """
    inverse, overlap, levels = system.inverse, system.overlap, system.levels
    total = system.design.weights.sum()
    refits = inverse @ system.reach
    results = []
    for term, own in enumerate(spans([basis.levels for basis in system.bases])[1:], start=1):
        gram = grams[term]
        square = np.vdot(overlap[own, own], gram)
        centred_square = square - overlap[0, own] @ gram @ overlap[0, own] / total
        edf = float(np.trace(refits[levels[own], own]))
        if not centred_square > 1e-20 * variance * total > 0:
            results.append(Diagnostics(max(edf, 0.0), share=0.0, concurvity=0.0))
            continue
        # The fit without this term, from the inverse of the system with it.
        gone = np.r_[*(system.parts[j] for j in (term, *dependants[term - 1]))]
        columns = inverse[:, gone]
        misfit = columns[levels] @ np.linalg.solve(columns[gone], refits[gone, own])
        misfit -= refits[levels, own]
        misfit[own] = np.eye(len(gram))
        unexplained = np.vdot(misfit.T @ (overlap @ misfit), gram) / centred_square
        share, concurvity = square / total / variance, np.clip(1 - unexplained, 0, 1)
        results.append(Diagnostics(edf, float(share), float(concurvity)))
    return results
