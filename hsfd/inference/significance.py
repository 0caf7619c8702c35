"""Tests of whole terms, and control of the false-discovery rate.

A term's test is a score test against a smooth alternative (Goeman, van de Geer and van Houwelingen
2006). It is judged by the wild bootstrap, which gives the units' residuals without the term random
signs (Davidson and Flachaire 2008). Three moments of that are known, so nothing is drawn.
"""

import numpy as np

from hsfd.arrays import TINY, BoolArray, FloatArray
from hsfd.inference import sandwich
from hsfd.inference.errors import PRIOR_DF
from hsfd.inference.undersmoothing import UndersmoothedFit

# How many of a term's smoothest components each of the combined tests looks at, roughly.
_REACHES = (1, 3, 6, 18)
# Beyond so many, components are left out if no test would give them this much weight.
_MOST_COMPONENTS, _LEAST_EMPHASIS = 64, 0.02
# The moments are taken over blocks of units. More of them would cost time and gain nothing.
_MOST_BLOCKS = 128
# An autoregression only approximates the errors' spectrum, and no number of cells averages that
# away. This share of the logarithm of its factor is taken as the standard error that remains.
_MISFIT = 0.1


def discoveries(pvalue: FloatArray, rate: float) -> BoolArray:
    """Apply the step-up rule of Benjamini and Hochberg (1995) to the p-values that are not NaN.

    >>> discoveries(np.array([0.001, 0.03, 0.5, np.nan]), 0.05)
    array([ True,  True, False, False])
    """
    # SciPy has this rule, but in scipy.stats, whose import takes longer than most inference.
    ordered = np.sort(pvalue[~np.isnan(pvalue)])
    passing = ordered[ordered * len(ordered) <= rate * np.arange(1, len(ordered) + 1)]
    return pvalue <= (passing[-1] if len(passing) else -1)


def term_pvalue(pilot: UndersmoothedFit, term: int, measure: FloatArray, *, rough: bool) -> float:
    """Test that a term, or with `rough` its part beyond a line, is zero in every cell.

    The statistics are weighted sums of the squares of the unpenalised fit's components, averaged
    over the domain. Their weights depend on the predictors alone, so no choice of smoothness can
    inflate them. The result is NaN if the units are too few.
    """
    errors, units, sampled = pilot.errors, pilot.errors.units, pilot.errors.sampled
    functionals, signal = pilot.components(term, rough=rough)
    if len(signal) > _MOST_COMPONENTS and pilot.series.terms[term].frequencies.any():
        count = max(np.sum(signal > _LEAST_EMPHASIS * signal[_REACHES[-1] - 1]), _MOST_COMPONENTS)
        functionals, signal = functionals[:count], signal[:count]
    weights = pilot.weights(term, functionals)
    taken = sandwich.leverage(errors, weights, errors.narrow_span)
    if sandwich.is_unjudged(errors, weights, taken).mean() > 0.5:
        return np.nan
    # With serial correlation divided out, the components are as if the units were independent.
    factor, uncertainty, _ = sandwich.inflation(errors, weights)
    found = np.zeros((len(signal), len(measure)))
    for cells, value, variance in pilot.solutions(term, functionals):
        found[:, cells] = value / np.sqrt(variance.clip(TINY) * factor[:, None])

    # Each cell is scaled by its variance without the term, which the signs leave alone. A constant
    # cell is evidence of nothing, and would only dilute the others.
    explained = np.sum(found**2, axis=0)
    left = errors.overall * (len(weights) - pilot.series.rank) / sandwich.retained(errors)
    measure = measure * (errors.noisy | (explained > left))
    if not measure[sampled].any():
        return 1.0
    scale = np.nan_to_num(measure / (left + explained))
    squares = found**2 @ scale / measure.sum()
    roots = np.sqrt(scale[sampled] / measure[sampled].sum())

    # The statistics' mean comes from the units' scores. Their shape comes from blocks of units,
    # with the serial correlation left in.
    taken -= sandwich.leverage(errors, weights, weights)
    scaled = weights * np.sqrt(sandwich.correction(errors, term, weights, taken))[units.of_sample]
    residuals = errors.residuals / np.sqrt(sandwich.retained_by_sample(errors, weights))
    residuals = (residuals + weights @ found[:, sampled]) * roots
    by_unit = sandwich.squared_scores(units, scaled, residuals)
    residuals += weights * (np.sqrt(factor) - 1) @ found[:, sampled] * roots
    length = units.block_length(errors.serial.persistence) if errors.serial else 1
    blocks = units.of_sample * min(units.count // length, _MOST_BLOCKS) // units.count
    by_block = np.array([*sandwich.scores(blocks, scaled / np.sqrt(factor), residuals)])
    products = by_block @ by_block.mT

    pvalues = []
    for emphasis in _emphases(signal, pilot.series.terms[term].frequencies):
        parts = by_unit * emphasis
        parts, ratio = parts / parts.sum(), emphasis @ squares / parts.sum()
        # Serial correlation makes the mean noisy: through its own estimate, and the squares'.
        shares = parts.sum(axis=1)
        variance = (parts.sum(axis=0) @ np.sqrt(uncertainty)) ** 2
        if errors.serial:
            variance += 2 * shares @ shares * errors.serial.excess(units.sum(weights**2 @ emphasis))
        misfit = _MISFIT * parts.sum(axis=0) @ np.log(factor)
        variance = variance / errors.independent_cells + misfit**2
        gram = np.tensordot(emphasis, products, 1)
        pvalues.append(_tail(ratio, variance, shares, gram))
    return _combined(pvalues)


def _emphases(signal: FloatArray, frequencies: FloatArray) -> list[FloatArray]:
    """Weigh the components as smoothers of several reaches would; a factor's all alike."""
    edges = [signal[reach - 1] for reach in _REACHES if reach < len(signal) and frequencies.any()]
    return [signal / (signal + edge) for edge in edges] or [np.ones(len(signal))]


def _combined(pvalues: list[float]) -> float:
    """Join p-values by Cauchy's rule (Liu and Xie 2020), in which none may cancel another."""
    quantiles = 1 / np.tan(np.pi * np.clip(pvalues, TINY, 0.5))
    return float(max(np.arctan2(1, quantiles.mean()) / np.pi, min(pvalues)))


def _tail(ratio: float, variance: float, shares: FloatArray, gram: FloatArray) -> float:
    """Return the chance that a statistic is `ratio` times its mean or more, under random signs.

    Parameters
    ----------
    variance, shares
        The relative variance that serial correlation leaves in that mean, and the units' shares.
    gram
        The inner products of the scores of blocks of units.
    """
    from scipy.special import fdtrc

    own = np.diag(gram) / np.trace(gram)
    cross = gram / np.trace(gram) - np.diag(own)
    # Two units of one block are taken to be as alike as two neighbouring blocks.
    alike = np.sum(np.diag(cross, 1) ** 2) / (own[1:] @ own[:-1] + TINY)
    second = np.vdot(cross, cross) + alike * max(own @ own - shares @ shares, 0)
    cross /= np.linalg.norm(cross) + TINY
    # Pearson's chi-square with three moments (Imhof 1961); without skew it is all but normal.
    df = max(np.vdot(cross @ cross, cross), 0.01) ** -2
    mean = np.sqrt(second * df) + TINY
    mean_df = max(2 / (variance / mean**2 + 1e-9), PRIOR_DF)
    return float(fdtrc(df, mean_df, max((ratio - 1) / mean + 1, 0)))
