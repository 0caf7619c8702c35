"""What correlation between units adds to the variance of weighted sums of the errors.

A unit's *score* is its part in such a sum. Where the samples of a date weigh alike, the
autoregression of the dates' means tells all. Panels add two things: what is correlated along each
run, and offsets that last as long as it does.
"""

from collections.abc import Iterator

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, split_evenly
from hsfd.inference.autoregression import Autoregression, most_persistent
from hsfd.inference.blocks import Blocks, squared_norms
from hsfd.inference.errors import Errors
from hsfd.problem.dependence import Units

# Weights of unit norm that differ by less are the same, but for rounding.
_ALIKE = 1e-6
# A fit that takes less than this share more of correlated errors takes it evenly enough.
_SLIGHT = 0.005


def scores(units: Units, weights: FloatArray, values: FloatArray) -> Iterator[FloatArray]:
    """Sum the products with ``values (n, m)`` by unit: ``(units, k, m)``, for a few k at a time."""
    values = np.ascontiguousarray(values, float)
    most = budgets.BATCH_VALUES // max(values.shape[1], 1)
    for some in split_evenly(weights.shape[1], most // units.count):
        yield Blocks(weights[:, some], units.of_sample, units.count).products(values)


def squared_scores(units: Units, weights: FloatArray, values: FloatArray) -> FloatArray:
    """Return the squared norm of each unit's score, ``(units, k)``."""
    if units.count == len(weights):
        squares = weights**2
        squares *= squared_norms(values)[:, None].astype(squares.dtype)
        return units.sum(squares)
    return np.hstack([np.vecdot(each, each) for each in scores(units, weights, values)])


def inflation(errors: Errors, weights: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Find by how much correlation between units multiplies the variance of ``errors @ weights``.

    Returns
    -------
    factor, variance : (k,)
        For weights ``(n, k)`` of unit norm, with the variance of its logarithm in one cell.
    by_stratum : (k, strata)
        What each of a cell's `Errors.strata` adds to the variance.
    """
    units, serial = errors.units, errors.serial
    if errors.is_lone:
        sums, between = units.sum(weights), np.ones(weights.shape[1])
    else:
        sums = units.sum(weights) / np.sqrt(units.sizes)[:, None]
        between = squared_norms(sums.T).clip(TINY, 1)
    independent = np.ones_like(between), np.zeros_like(between), np.ones((1, len(errors.rhos)))
    factor, variance, others = _of_means(errors, serial, sums) if serial else independent
    by_stratum = np.column_stack([1 - between, others * between[:, None]])
    if serial is None or errors.is_lone:
        return factor, variance, by_stratum

    # From here on the factor is a sum of independent parts, whose variances add.
    variance *= factor**2
    means = sums / np.sqrt(units.sizes)[:, None]
    deviations = weights - means[units.of_sample]
    all_squares = squared_norms(units.sum(errors.standardised)) @ means**2 + TINY
    if np.abs(deviations).max() > _ALIKE:
        squares, own, own_variance = _within_dates(errors, deviations, 1 - between)
        if errors.offsets:  # which make the scores persistent too, but are counted below
            own, own_variance = own * errors.offsets.rest, own_variance * errors.offsets.rest**2
        by_stratum[:, 0] *= own
        all_squares += squares
        share = squares / all_squares
        factor = share * own + (1 - share) * factor
        variance = share**2 * own_variance + (1 - share) ** 2 * variance
    if offsets := errors.offsets:  # the factor of Moulton (1986)
        lasting = offsets.variance * squared_norms(offsets.runs.sum(weights).T) / all_squares
        factor = factor + lasting
        variance += 2 * lasting**2 / offsets.df
    return factor, variance / factor**2, by_stratum


def _of_means(
    errors: Errors, serial: Autoregression, sums: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Do as `Autoregression.inflation` does, where some cells may be far more persistent.

    One autoregression for all misses their slowest noise. So the factor rises towards the mean of
    the cells' own, by at most as much as their differences add to that.
    """
    rhos = np.append(errors.rhos, errors.typical(errors.rho))
    factor, variance, others = serial.inflation(sums, rhos)
    others, if_alike = others[:, :-1], others[:, -1]
    mean = others @ errors.typical(errors.rho_shares)
    return np.maximum(factor, np.minimum(mean, factor * mean / if_alike)), variance, others


def _within_dates(
    errors: Errors, deviations: FloatArray, norms: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Take the scores of weights that sum to 0 by date for an AR(1) (Andrews and Monahan 1992).

    That needs no knowledge of the runs. Given the weights' squared `norms`, return ``(k,)``: the
    scores' sums of squares, the factor, and its variance.
    """

    def autocovariances(units: Units, values: FloatArray) -> FloatArray:
        adjacent = units.pairs(1)[0]
        lagged = (
            [np.vecdot(s, s).sum(axis=0), np.vecdot(s[1:], s[:-1])[adjacent].sum(axis=0)]
            for s in scores(units, deviations, values)
        )
        return np.hstack(list(lagged))

    units, span = errors.units, errors.span
    squares, products = autocovariances(units, errors.standardised) + TINY
    taken = autocovariances(units, span.shared)[1]
    if span.local.values.size:
        taken += autocovariances(errors.in_levels.units, span.local.values)[1]
    taken = (taken / norms.clip(TINY)).clip(-0.5, 0.5)
    adjacent = max(len(units.pairs(1)[0]), 1) / (units.count - 1)
    rho = (products / squares / adjacent + taken) / (1 - taken)
    rho = rho.clip(0, most_persistent(units.count))
    factor = (1 + rho) / (1 - rho)
    return squares, factor, 4 / (1 - rho**2) / units.count * factor**2


def retained(errors: Errors) -> float:
    """Return the residuals' variance over what it would be without serial correlation."""
    if errors.serial is None:
        return 1.0
    count = errors.units.count
    white = count - float(errors.unit_leverage.sum())
    return max(count - errors.serial.absorbed, 1) / max(white, 1)


def retained_by_sample(
    errors: Errors, weights: FloatArray, factor: FloatArray
) -> FloatArray | float:
    """Return the same ``(n, 1)`` for each sample: least where orthonormal `weights` are large.

    `factor` is their `inflation`.
    """
    if errors.serial is None or np.abs(factor - 1).sum() < _SLIGHT * errors.units.count:
        return retained(errors)
    units = errors.units
    roots = np.sqrt(units.sizes, dtype=weights.dtype)[:, None]
    local = errors.serial.retained(units.sum(weights) / roots)
    return retained(errors) * (local / local.mean())[units.of_sample, None]
