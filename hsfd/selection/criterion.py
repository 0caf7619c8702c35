"""The default criterion: generalised cross-validation that allows for dependent errors.

With H the hat matrix and R the errors' covariance over their mean variance, it is

    RSS / n / (1 - cost * tr(H R) / n) ** 2,

after Craven and Wahba (1979) and, for R, Altman (1990). All its constants are here.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import GOLDEN, FloatArray, IntArray
from hsfd.problem.dependence import Units

DF_PENALTY = 0.4
"""A degree of freedom costs ``1 + DF_PENALTY / D``, for noise that amounts to D independent
columns. At a cost of 1, chance now and then favours a far too narrow bandwidth, which 1.4 prevents
for one column (Kim and Gu 2004). That happens the more rarely the more columns there are.
"""

LEAST_LEFT = 0.25
"""Below this the logarithm of the bracket continues along its tangent. A trend in very slow noise
could otherwise take it to 0, and leave nothing for any other term."""

NOISE_CAP = 4.0
"""A cell counts as at most this much noisier, in variance, than the upper quartile of the cells.
Ordinary fields stay below it, and so keep the space's own norm."""

STANDARD_ERRORS = 2.0
"""A lag-1 correlation within this many standard errors of 0 is taken for chance."""

SLOWEST_DECAY = 0.99
"""Per step. Anything slower cannot be told from a trend."""

LONE_RESIDUALS = 4
"""So many of the largest residuals, two for each end of a predictor, may be a bend that the fit
misses. Taken for their samples' noise, they would make it too dear ever to fit that bend."""

# Correlations are followed until they have fallen by this many factors of e, to 2%.
_REACH = 4
# The starts of the ever wider ranges of lags from which pairs of samples are drawn.
_STRATA = np.unique(2 ** (np.arange(128) / 4) // 1).astype(np.intp)


def cell_weights(
    factor: FloatArray, fitted: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each column's say (its weight in the criterion, 1 unless it is wild) and its noise.

    A column's noise is what the columns of `fitted` leave of it, so a strong effect costs no say.
    Both are centred and have a row for each sample.
    """
    weighted = fitted * weights[:, None]
    products = weighted.T @ factor
    slopes = np.linalg.lstsq(weighted.T @ fitted, products, rcond=1e-12)[0]
    total = np.einsum("i,ic,ic->c", weights, factor, factor)
    noise = total - np.einsum("rc,rc->c", slopes, products)

    # Only a column with a value as large as its noise can owe most of that to one value.
    suspects = weights.max() * np.abs(factor).max(axis=0) ** 2 > noise / 2
    values, spikes = factor[:, suspects], np.full(len(noise), -1)
    residuals = values - fitted @ slopes[:, suspects]
    spikes[suspects] = np.maximum(_spikes(values, weights), _spikes(residuals, weights))
    # However many columns have a spike, they do not raise the cap, unless it is at the same sample.
    has_spike, sharing = spikes >= 0, np.bincount(spikes + 1)[spikes + 1]
    is_ordinary = ~has_spike | (sharing > max(len(noise) / 4, 1))
    cap = noise_cap(noise[is_ordinary], total[is_ordinary])
    says, is_wild = np.ones(len(noise)), noise > cap
    # The further a column is beyond the cap, the more nearly it counts as one at the quartile.
    excess = noise[is_wild] / cap
    says[is_wild] = (1 + (NOISE_CAP - 1) / excess) / (NOISE_CAP * excess)
    # With any say, a spike would still draw the bandwidth down, to be isolated.
    says[is_wild & has_spike] = 0
    return says, noise


def _spikes(columns: FloatArray, weights: FloatArray) -> IntArray:
    """Return the sample that holds most of each column's sum of squares, or -1 if none does."""
    squares = weights[:, None] * columns**2
    return np.where(squares.max(axis=0) > squares.sum(axis=0) / 2, squares.argmax(axis=0), -1)


def noise_cap(noise: FloatArray, total: FloatArray) -> float:
    """Return the noise above which a column is wild, given each one's and its sum of squares."""
    # Columns without noise, such as those of land or of night, would set the cap at rounding error.
    noisy = np.sort(noise[noise > 1e-9 * total])
    return NOISE_CAP * noisy[3 * (len(noisy) - 1) // 4] if len(noisy) else math.inf


def _winsorised(squares: FloatArray, explained: float) -> FloatArray:
    """Clip the `LONE_RESIDUALS`, and share their excess among all samples.

    A square above the `explained` variance is too large for a bend, and stays as it is.
    """
    place = max(len(squares) - 1 - LONE_RESIDUALS, 0)
    excess = (squares - np.partition(squares, place)[place]).clip(0) * (squares < explained)
    return np.asarray(squares - excess + excess.mean())


@dataclass(frozen=True, eq=False)
class Noise:
    """R: the covariance of the errors times their root weights, over its mean diagonal.

    Attributes
    ----------
    variances
        ``(n,)``: the diagonal. As in a sandwich estimator it is each sample's own squared residual,
        so that fitting a noisy tail or a heavily weighted sample costs what it should.
    cost
        That of a degree of freedom; see `DF_PENALTY`.
    within
        The correlation of two samples of one unit.
    between, decay
        That of two samples one step apart, and the factor by which it falls with each further step.
    """

    units: Units
    weights: FloatArray
    variances: FloatArray
    cost: float = 1.0
    within: float = 0.0
    between: float = 0.0
    decay: float = 0.0

    @classmethod
    def of(cls, residuals: FloatArray, weights: FloatArray, units: Units, total: float = 0) -> Self:
        """Measure it on residuals ``(n, r)`` that are already multiplied by their root weights.

        `total` is the responses' variance, if that is known.
        """
        squares = np.einsum("ir,ir->i", residuals, residuals)
        if not (variance := squares.mean()) > 0:
            return cls(units, weights, np.ones(len(weights)))
        variances = _winsorised(squares, total - variance) / variance
        # With the columns' covariance C, they amount to tr(C)^2 / tr(C^2) independent ones.
        columns = 1 / float(np.square(residuals.T @ residuals / squares.sum()).sum())
        sums, sizes = units.sum(residuals), units.sizes
        covariance = (np.vdot(sums, sums) - squares.sum()) / max(sizes @ (sizes - 1), 1)
        within = float(np.clip(covariance / variance, 0, 1))
        noise = cls(units, weights, variances, 1 + DF_PENALTY / columns, within)
        rho = units.autocorrelation(sums)
        if rho <= STANDARD_ERRORS / math.sqrt(units.count):
            return noise
        earlier, later = units.pairs(1)
        between = np.vdot(sums[earlier], sums[later]) / (sizes[earlier] @ sizes[later]) / variance
        # White noise on top of an AR(1) lowers each correlation, but not their ratio.
        decay = max(units.autocorrelation(sums, 2) / rho, rho)
        return replace(noise, between=float(between), decay=min(decay, SLOWEST_DECAY))

    @property
    def is_independent(self) -> bool:
        """Whether R is diagonal."""
        return not (self.within or self.between)

    def criterion(self, squares: float, trace: float) -> float:
        """Return the criterion, given the weighted sum of squared residuals and ``tr(H R)``."""
        left = 1 - self.cost * trace / len(self.weights)
        # The limit only keeps the exponential finite.
        beyond = min(max(1 - left / LEAST_LEFT, 0), 100)
        return squares / len(self.weights) / max(left, LEAST_LEFT) ** 2 * math.exp(2 * beyond)

    @cached_property
    def entries(self) -> tuple[IntArray, IntArray, FloatArray]:
        """The rows, columns and values of ``W^(1/2) R W^(1/2)``, where it is not negligible."""
        diagonal = np.arange(len(self.weights))
        if self.is_independent:
            return diagonal, diagonal, self.weights * self.variances
        first, second, lag, stands_for = self._pairs()
        by_lag = np.append(self.within, self.between * self.decay ** np.arange(lag.max(initial=0)))
        values = stands_for * by_lag[lag] * np.sqrt(self.weights[first] * self.weights[second])
        return (
            np.concatenate([diagonal, first, second]),
            np.concatenate([diagonal, second, first]),
            np.concatenate([self.weights * self.variances, values, values]),
        )

    def _pairs(self) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
        """List pairs of correlated samples, their lags, and how many pairs each stands for.

        A sample has one partner in each of some ever wider ranges of those that follow it.
        """
        units, order = self.units, self.units.order
        step = units.of_sample[order]
        step = step if units.steps is None else units.steps[step]
        reach = math.ceil(-_REACH / math.log(self.decay)) if self.between else 0
        partners = np.searchsorted(step, step + reach, side="right") - np.arange(1, len(step) + 1)
        starts = _STRATA[: np.searchsorted(_STRATA, partners.max(), side="right") + 1]
        stride = max(len(step) * len(starts) / budgets.CORRELATED_PAIRS, 1)
        # Constant strides could line up with a cycle, or with the members of an ensemble.
        count, widths = np.arange(int(len(step) / stride)), np.diff(starts)
        first = ((count + count**2 * GOLDEN % 1) * stride).astype(np.intp)
        offsets = starts[:-1] + ((count * GOLDEN % 1)[:, None] * widths).astype(np.intp)
        row, stratum = np.nonzero(offsets <= partners[first, None])
        first, second = first[row], first[row] + offsets[row, stratum]
        return order[first], order[second], step[second] - step[first], stride * widths[stratum]
