"""Tests of whole terms, and control of the false-discovery rate.

A term's test is a score test against a smooth alternative (Goeman, van de Geer and van Houwelingen
2006). It is judged by the wild bootstrap, which gives the units' residuals without the term random
signs (Davidson and Flachaire 2008). Three moments of that are known, so nothing is drawn.
"""

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, BoolArray, FloatArray, split_evenly
from hsfd.inference import sandwich
from hsfd.inference.blocks import Blocks, Columns, squared_norms
from hsfd.inference.components import Components
from hsfd.inference.errors import PRIOR_DF, regrouped
from hsfd.inference.inflation import inflation, retained, retained_by_sample, squared_scores
from hsfd.inference.series_fit import SeriesFit

# How many of a term's smoothest components each of the combined tests looks at, roughly.
_REACHES = (1, 3, 6, 18)
# The moments are taken over blocks of units, dealt into so many. More would gain nothing.
_MOST_BLOCKS = 128
# A term's own fit is scaled up as for a unit of leverage one half, at most.
_MOST_RESTORED = 2.0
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


def term_pvalues(fit: SeriesFit, term: int, measure: FloatArray) -> tuple[float, float]:
    """Test that a term is zero in every cell, and that it is a line, if it can be one."""
    components = Components.of(fit, term, rough=False)
    zero = _pvalue(components, measure)
    if not fit.series.terms[term].can_bend:
        return zero, np.nan
    components = components.rough()
    return zero, _pvalue(components, measure)


def _pvalue(components: Components, measure: FloatArray) -> float:
    """Test that some components are zero in every cell; NaN if the units are too few.

    The statistics are weighted sums of their squares, averaged over the domain. Those weights
    depend on the predictors alone, so no choice of smoothness can inflate them.
    """
    errors, weights, scored = components.fit.errors, components.weights, components.errors
    units, serial, sampled, count = errors.units, errors.serial, errors.sampled, weights.shape[1]
    taken = sandwich.leverage(scored, weights)
    if (
        units.count < sandwich.LEAST_UNITS
        or sandwich.is_unjudged(scored, weights, taken).mean() > 0.5
    ):
        return np.nan
    # With serial correlation divided out, the components are as if the units were independent.
    inflated = inflation(errors, components.probes)[:2] if serial else ()
    factor, uncertainty = [*map(components.pooled, inflated)] or np.outer([1, 0], np.ones(count))
    found = np.zeros((components.levels, count, len(measure)))
    for cells, values in components.values():
        found[..., cells] = values / np.sqrt(factor)[:, None]

    # Each cell is scaled by its variance without the term, which the signs leave alone. A constant
    # cell is evidence of nothing, and would only dilute the others.
    squares = np.einsum("lkc,lkc->kc", found, found)
    explained = squares.sum(axis=0)
    left = errors.overall * (len(weights) - components.fit.series.rank) / retained(errors)
    measure = measure * (errors.noisy | (explained > left))
    if not measure[sampled].any():
        return 1.0
    scale = np.nan_to_num(measure / (left + explained))
    squares = squares @ scale / measure.sum()
    roots = np.sqrt(scale[sampled] / measure[sampled].sum())

    # The statistics' mean comes from the units' scores. Their shape comes from blocks of units,
    # with the serial correlation left in.
    correction, of_term, hidden = _restoration(components, taken)
    kept: FloatArray | float = retained(errors)
    if components.levels == 1:
        kept = retained_by_sample(errors, weights, factor)
    noise, found = errors.residuals * roots / np.sqrt(kept), found[..., sampled] * roots
    residuals = noise + of_term * components.fitted(found)
    by_unit = _squares_by_unit(components, residuals, found)
    by_unit *= correction
    if len(some := np.flatnonzero(hidden.any(axis=1))):
        usual = errors.overall[sampled] @ roots**2
        by_unit[some] += hidden[some] * usual * sandwich.working_squares(scored, weights)[some]
    by_unit = regrouped(by_unit, scored.units, units)
    if serial:
        residuals = noise + of_term * components.fitted(found * np.sqrt(factor)[:, None])
    residuals *= np.sqrt(correction.mean(axis=1))[scored.units.of_sample, None]
    products, share = _block_products(components, residuals)

    emphases = _emphases(components.signal, components.modes.frequencies)
    shares = ((emphases * share).astype(by_unit.dtype) @ by_unit.T).astype(float)
    means = shares.sum(axis=1).clip(TINY)
    shares /= means[:, None]
    variances = np.zeros(len(emphases))
    if serial:
        # Serial correlation makes the mean noisy: through its own estimate, and the squares'.
        parts = emphases * share * by_unit.sum(axis=0) / means[:, None]
        excess = serial.excess(units.sum(weights**2 @ emphases.T.astype(weights.dtype)))
        variances = (parts @ np.sqrt(uncertainty)) ** 2 + 2 * squared_norms(shares) * excess
        variances = variances / errors.independent_cells + (_MISFIT * parts @ np.log(factor)) ** 2
    grams = np.tensordot(emphases / factor, products, 1)
    return _combined(list(map(_tail, emphases @ squares / means, variances, shares, grams)))


def _restoration(
    components: Components, taken: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Say how to restore the errors from the residuals of a fit without the term.

    Those are the noise that the whole fit leaves, plus the term's own fit. A few units that the
    other terms all but fit would multiply a real effect, and so hide it. Its factor is therefore
    limited, and such units' variance is made up from the working model.

    Returns
    -------
    correction : (units, k) or (units, 1)
        For the squared scores.
    of_term : (n, 1)
        What limits that for the term's own fit.
    hidden : (units, k) or (units, 1)
        The share of the variance that this leaves to be made up.
    """
    errors, weights = components.errors, components.weights
    own = sandwich.leverage(errors, weights, Columns.of(weights))
    correction = sandwich.correction(errors, components.term, weights, taken - own)
    shares = 1.0 if errors.is_lone else errors.units.sum(weights**2) + TINY
    usual = np.sum(correction * shares / np.sum(shares, axis=-1, keepdims=True), axis=1)[:, None]
    of_term = _MOST_RESTORED / usual.clip(_MOST_RESTORED)
    hidden = own * correction * (1 - of_term)
    return correction, np.sqrt(of_term)[errors.units.of_sample], hidden


def _squares_by_unit(
    components: Components, residuals: FloatArray, found: FloatArray
) -> FloatArray:
    """Return the squared scores ``(units, k)`` of residuals that hold the components `found`."""
    errors, weights = components.errors, components.weights
    if not components.fit.designs or errors.is_lone:
        return squared_scores(errors.units, weights, residuals)
    # Where units share noise, residuals are correlated with the components. Those of a cell's own
    # design lack that correlation with the typical components, so their regression is put back.
    (own, common), span, units = errors.working_model, errors.span.shared, errors.units
    products = own * weights + common * units.sum(weights)[units.of_sample]
    left = products - span @ (span.T @ products)
    echo = left @ np.linalg.pinv(weights.T @ products, hermitian=True) @ found[0]
    return squared_scores(units, weights, residuals + echo) - squared_scores(units, weights, echo)


def _block_products(components: Components, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inner products ``(k, blocks, blocks)`` of the scores of blocks of units.

    Also give ``(k,)``: their squares, as a share of what the weights within each level would give.
    That is small where the levels' errors cancel, as does the weather that all stations share.
    """
    errors, (count, k) = components.fit.errors, components.weights.shape
    units = errors.units
    runs = units.count // (units.block_length(errors.serial.persistence) if errors.serial else 1)
    # Dealt in turn, no block holds all of a level, or of a stretch of a sorted predictor.
    labels = units.of_sample * runs // units.count % _MOST_BLOCKS
    blocks = Blocks(np.empty((count, 0)), labels, min(runs, _MOST_BLOCKS))
    products, squares = np.zeros((k, blocks.count, blocks.count)), np.full(k, TINY)
    most = budgets.WORK_VALUES // (blocks.count * k * components.levels)
    for cells in split_evenly(residuals.shape[1], most):
        scores, own = components.scores(
            blocks, residuals[:, cells].astype(components.weights.dtype)
        )
        products += scores @ scores.mT
        squares += np.einsum("kbm,kbm->k", own, own)
    return products, np.einsum("kbb->k", products) / squares


def _emphases(signal: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Weigh the components as smoothers of several reaches would; a factor's all alike."""
    edges = [signal[reach - 1] for reach in _REACHES if reach < len(signal) and frequencies.any()]
    return np.array([signal / (signal + edge) for edge in edges] or [np.ones(len(signal))])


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
