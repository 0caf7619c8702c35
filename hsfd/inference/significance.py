"""Tests of whole terms, and control of the false-discovery rate."""

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inference.undersmoothing import UndersmoothedFit

# How many of a term's smoothest parts each of the combined tests looks at, roughly.
_REACHES = (1, 3, 9, 27)

_TINY = 1e-300


def discoveries(pvalue: FloatArray, rate: float) -> BoolArray:
    """Apply the step-up rule of Benjamini and Hochberg to the p-values that are not NaN.

    >>> discoveries(np.array([0.001, 0.03, 0.5, np.nan]), 0.05)
    array([ True,  True, False, False])
    """
    ordered = np.sort(pvalue[~np.isnan(pvalue)])
    passing = ordered[ordered * len(ordered) <= rate * np.arange(1, len(ordered) + 1)]
    return pvalue <= (passing[-1] if len(passing) else -1)


def term_pvalue(pilot: UndersmoothedFit, term: int, measure: FloatArray, *, rough: bool) -> float:
    """Test that a term, or with `rough` its part beyond a line, is zero in every cell.

    The statistics are weighted sums of the squared normal scores of the unpenalised fit's parts,
    averaged over the domain. Their weights depend on the predictors alone, so no choice of
    smoothness can inflate them. Those of several reaches are joined by Simes's rule.
    """
    from scipy.special import ndtri

    functionals, signal = pilot.components(term, rough=rough)
    squares, weights = np.zeros(len(signal)), np.zeros(len(measure))
    for cells, found in pilot.estimates(term, functionals):
        scores = ndtri(found.pvalues().clip(_TINY) / 2) ** 2
        # A constant cell is evidence of nothing, and would only dilute the others.
        weights[cells] = measure[cells] * (pilot.noise.noisy[cells] | (scores.max(axis=0) > 1))
        squares += scores @ weights[cells]
    if not weights.any():
        return 1.0
    factor = pilot.error_factor(term, functionals)
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    dependence = pilot.noise.dependence
    second = 1 / dependence.independent_cells(weights)
    moments = np.array([1, second, dependence.skew * second**1.5])

    is_ordered = pilot.series.terms[term].frequencies.any()
    edges = [signal[reach - 1] for reach in _REACHES if reach < len(signal) and is_ordered]
    found_pvalues = []
    for emphasis in [signal / (signal + edge) for edge in edges] or [np.ones(len(signal))]:
        eigenvalues = np.linalg.eigvalsh(factor.T * emphasis @ factor)
        traces = np.array([np.sum(eigenvalues**power) for power in (1, 2, 3)]) * moments
        found_pvalues.append(_quadratic_form_tail(emphasis @ squares / weights.sum(), traces))
    ranks = np.arange(1, len(found_pvalues) + 1)
    return float(np.min(np.sort(found_pvalues) * len(ranks) / ranks))


def _quadratic_form_tail(value: float, traces: FloatArray) -> float:
    """Match a chi-square to three cumulants of a weighted sum of squared normals."""
    from scipy.special import chdtrc

    first, second, third = traces
    freedom = second**3 / third**2
    return float(chdtrc(freedom, max((value - first) * second / third + freedom, 0)))
