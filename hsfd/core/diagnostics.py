"""How flexible, how large and how entangled each fitted term is."""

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


def diagnose(system: System, embedded: FloatArray, variance: float) -> list[Diagnostics]:
    """Describe each term but the intercept, given the levels ``(levels, width)`` embedded."""
    inverse, overlap, levels = system.inverse, system.overlap, system.levels
    total = system.design.weights.sum()
    refits = inverse @ system.reach
    results = []
    level_parts = spans([basis.levels for basis in system.bases])
    for part, own in zip(system.parts[1:], level_parts[1:], strict=True):
        gram = embedded[own] @ embedded[own].T
        square = np.vdot(overlap[own, own], gram)
        centred_square = square - overlap[0, own] @ gram @ overlap[0, own] / total
        # The fit without this term, from the inverse of the system with it.
        removed = inverse[levels, part] @ np.linalg.solve(inverse[part, part], refits[part, own])
        misfit = removed - refits[levels, own]
        misfit[own] = np.eye(len(gram))
        unexplained = np.vdot(misfit.T @ (overlap @ misfit), gram)
        visible = centred_square > 1e-20 * variance * total > 0
        results.append(
            Diagnostics(
                edf=float(np.trace(refits[levels[own], own])),
                share=float(square / total / variance) if visible else 0.0,
                concurvity=float(np.clip(1 - unexplained / centred_square, 0, 1))
                if visible
                else 0.0,
            )
        )
    return results
