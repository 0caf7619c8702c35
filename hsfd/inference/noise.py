"""A model of the errors: a variance for each cell that varies along each term, and memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inference.autocorrelation import Autocorrelation, Inflation, estimate_memory
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.spatial import Dependence
from hsfd.sbf.grids import Levels, row_products
from hsfd.sbf.system import spans
from hsfd.terms.series import TermSeries

# In samples: how much a cell's overall variance counts in each of its bins.
_PRIOR_COUNT = 2.0

# Residuals below these shares of the fitted effects and of the mean are rounding error.
_EFFECT_ROUNDING, _MEAN_ROUNDING = 1e-8, 1e-12


_MOST_BINS = 12


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a pass tells about the residuals, each times the root of its sample's weight.

    Attributes
    ----------
    squares
        ``(bins, cells)``: their sums of squares in all terms' bins.
    lagged
        ``(cells,)``: the sum of products of neighbours.
    sample, sampled
        ``(n, m)``, NaN in gaps: all of them at m cells in a random order, and those cells.
    """

    squares: FloatArray
    lagged: FloatArray
    sample: FloatArray
    sampled: IntArray


@dataclass(frozen=True, eq=False)
class Exposure:
    """What the variance of k weighted sums of one cell's errors depends on.

    Attributes
    ----------
    by_bin
        ``(k, bins)``: the part of the squared weights in each of a term's bins.
    doubt
        ``(k, bins)``: over the bins' counts, the relative variance of the estimated variance.
    """

    term: int
    by_bin: FloatArray
    doubt: FloatArray
    inflation: Inflation


@dataclass(frozen=True, eq=False)
class Noise:
    """The errors of all cells.

    Attributes
    ----------
    bins
        For each term, ``(n, bins)``: the samples' shares in its bins.
    variances, counts
        For each term, ``(bins, cells)``: the variance, and the degrees of freedom behind it.
    overall
        ``(cells,)``: the variance over all samples; NaN for a cell without a fit.
    noisy
        ``(cells,)``: where that is more than rounding error.
    profile
        ``(n,)``: each sample's relative variance, as far as its weight predicts it.
    """

    bins: Sequence[FloatArray]
    variances: Sequence[FloatArray]
    counts: Sequence[FloatArray]
    overall: FloatArray
    noisy: BoolArray
    profile: FloatArray
    memory: Autocorrelation
    dependence: Dependence

    @classmethod
    def of(
        cls,
        series: SeriesEstimator,
        gaps: Gaps,
        bins: Sequence[FloatArray],
        residuals: Residuals,
        coefficients: FloatArray,
        *,
        block: int | None,
        is_serial: bool,
    ) -> Self:
        """Estimate the noise, given the coefficients ``(modes, cells)`` behind the residuals."""
        count, rank = series.span.shape
        parts = spans([shares.shape[1] for shares in bins])
        total = residuals.squares[parts[0]].sum(axis=0)
        floor = _rounding_variance(series, coefficients)
        noisy = (total > count * floor) & (gaps.pattern_of >= 0)
        sampled = residuals.sampled[noisy[residuals.sampled]]
        sample = residuals.sample[:, noisy[residuals.sampled]]
        sample = sample / np.sqrt(np.nanmean(sample**2, axis=0))
        unfitted = 1 - np.sum(series.span**2, axis=1).clip(0, 1)
        profile = _weight_profile(series.columns[:, 0] ** 2, sample, unfitted)
        sample = np.nan_to_num(sample)

        expected = np.hstack(bins) * (unfitted * profile)[:, None]
        seen, pairs = gaps.observed.clip(1), gaps.neighbours * noisy.astype(float)
        # With fewer samples, the fit takes a greater part of each.
        left = np.maximum(1 - rank / seen, 1 / seen) / (1 - rank / count)
        counts = gaps.totals(expected)
        counts *= left
        per_pair = (count - 1) / count * seen / pairs.clip(1)
        lag_one = np.divide(residuals.lagged, total, out=np.zeros(len(total)), where=noisy)
        lag_one = (lag_one * per_pair).clip(-0.999, 0.999)

        persistence = np.average(lag_one, weights=pairs) ** 2 if pairs.any() else 0.0
        samples = (count - rank) * (1 - persistence) / (1 + persistence)
        dependence = Dependence(_correlation(sample), samples)
        memory = estimate_memory(
            series.span,
            lag_one,
            pairs,
            sample,
            sampled,
            independent_cells=dependence.independent_cells(np.ones(max(len(sampled), 1))),
            block=block,
            is_serial=is_serial,
        )
        overall = np.maximum(total / counts[parts[0]].sum(axis=0) / memory.absorbed, floor)
        counts += _PRIOR_COUNT
        variances = (residuals.squares / memory.absorbed + _PRIOR_COUNT * overall) / counts
        return cls(
            bins,
            [variances[part] for part in parts],
            [counts[part] for part in parts],
            overall,
            noisy,
            profile,
            memory,
            dependence,
        )

    def typical_variances(self, term: int) -> FloatArray:
        """Return the mean over cells of the relative variance in each of a term's bins."""
        relative = self.variances[term][:, self.noisy] / self.overall[self.noisy]
        return relative.mean(axis=1) if self.noisy.any() else np.ones(len(relative))

    def covariance(self, term: int, weights: FloatArray) -> FloatArray:
        """Return the covariance of the sums ``weights (k, n) @ errors`` in a typical cell."""
        variances = self.bins[term] @ self.typical_variances(term) * self.profile
        return self.memory.covariance(weights * np.sqrt(variances))

    def exposure(self, term: int, columns: FloatArray, combinations: FloatArray) -> Exposure:
        """Describe the sums with the weights ``combinations @ columns.T``, ``(k, n)``."""
        bins, step = self.bins[term], max(budgets.WORK_VALUES // len(columns), 1)
        shares, inflations = [], []
        for rows in np.split(combinations, range(step, len(combinations), step)):
            weights = rows @ columns.T
            squares = weights**2 + np.finfo(float).tiny
            shares.append(squares * self.profile @ bins / squares.sum(axis=1, keepdims=True))
            inflation = self.memory.inflation(weights * np.sqrt(self.profile))
            inflations.append((inflation.logs, inflation.sensitivity, inflation.lag_variance))
        by_bin = np.vstack(shares)
        parts = by_bin * self.typical_variances(term)
        parts /= parts.sum(axis=1, keepdims=True)
        # Bins overlap, so their estimates err together.
        overlap = bins.T @ bins / bins.sum(axis=0).clip(1e-9)
        doubt = 2 * parts * (parts @ overlap.T)
        return Exposure(
            term, by_bin, doubt, Inflation(*map(np.concatenate, zip(*inflations, strict=True)))
        )

    def level(self, exposure: Exposure, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the sums' variances per unit of squared weight, and their degrees of freedom."""
        memory, inflation = self.memory, exposure.inflation
        variance = exposure.by_bin @ self.variances[exposure.term][:, cells]
        variance *= np.exp(inflation.logs @ memory.shares(cells))
        doubt = exposure.doubt @ (
            memory.square_inflation[cells] / self.counts[exposure.term][:, cells]
        )
        doubt += np.outer(inflation.sensitivity, memory.rho_variance[cells])
        doubt += inflation.lag_variance[:, None]
        return variance, np.maximum(2 / doubt, 1)


def _rounding_variance(series: SeriesEstimator, coefficients: FloatArray) -> FloatArray:
    effects = np.sum(series.gram[1:, 1:] @ coefficients[1:] * coefficients[1:], axis=0)
    variance = _EFFECT_ROUNDING**2 * effects.clip(0) / len(series.columns)
    return variance + (_MEAN_ROUNDING * coefficients[0]) ** 2 + np.finfo(float).tiny ** 0.5


def _correlation(sample: FloatArray) -> FloatArray:
    if not sample.size:
        return np.ones((1, 1))
    unit = sample / np.linalg.norm(sample, axis=0)
    return unit.T @ unit


def _weight_profile(weights: FloatArray, sample: FloatArray, unfitted: FloatArray) -> FloatArray:
    """Fit a power of the weights to the variances: 0 for precisions, 1 for mere importance."""
    if np.ptp(weights) == 0 or not sample.size:
        return np.ones(len(weights))
    squares, counts = np.nansum(sample**2, axis=1), np.sum(~np.isnan(sample), axis=1)
    powers = weights ** np.linspace(-1, 3, 41)[:, None]
    # A residual is mostly its own sample's error, and for the rest an average of the others'.
    expected = unfitted * powers + (1 - unfitted) * powers.mean(axis=1, keepdims=True)
    deviance = np.log((squares / unfitted.clip(1e-3)) @ (1 / expected).T) * counts.sum()
    best = powers[np.argmin(deviance + np.log(expected) @ counts)]
    return best / best.mean()


@dataclass(frozen=True, eq=False)
class Bins:
    """Overlapping bins along a term's predictors, in each of which the noise has its variance."""

    knots: tuple[FloatArray, ...]

    @classmethod
    def of(cls, term: TermSeries, values: FloatArray) -> Self:
        """Put a knot at each level, or at evenly spaced quantiles."""
        levels = [axis.grid.size if isinstance(axis.grid, Levels) else 0 for axis in term.axes]
        levels += [0] * (term.scale is not None)
        samples = len(values) / math.prod(filter(None, levels))
        each = round(min(samples ** (1 / (2 + max(levels.count(0), 1))), _MOST_BINS))
        shares = np.linspace(0, 1, max(each, 2))
        return cls(
            tuple(
                np.arange(float(count)) if count else np.unique(np.quantile(x, shares))
                for count, x in zip(levels, values.T, strict=True)
            )
        )

    def at(self, values: FloatArray) -> FloatArray:
        """Return each sample's shares in the bins, ``(n, bins)``, which add up to 1."""
        shares = [
            np.clip(1 - np.abs(np.interp(x, knots, index)[:, None] - index), 0, None)
            for knots, x in zip(self.knots, values.T, strict=True)
            for index in [np.arange(len(knots))]
        ]
        return reduce(row_products, shares)
