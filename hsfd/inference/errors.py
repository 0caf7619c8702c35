"""The one description of the errors: their units, the correlation between those, their variance.

A sample of cells is kept whole, and stands for a typical cell. Each cell's own moments say how it
differs from that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from hsfd import budgets
from hsfd.arrays import TINY, BoolArray, FloatArray, IntArray
from hsfd.inference.autoregression import Autoregression, most_persistent
from hsfd.inference.blocks import Blocks, Columns, squared_norms
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.problem.dependence import Units
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.tabulation import summation
from hsfd.terms.bins import Bins

# What a coarser estimate of a variance counts for beside a finer one, in degrees of freedom, as in
# the moderated t (Smyth 2004). It is the fewest that leave Student's t a finite variance.
PRIOR_DF = 3.0

# Residuals below these shares of the fitted effects and of the mean are rounding error.
_EFFECT_ROUNDING, _MEAN_ROUNDING = 1e-8, 1e-12

# The fewest and the most columns that stand for the series in the model of serial correlation.
_LEAST_COLUMNS, _MOST_COLUMNS = 16, 256


@dataclass(frozen=True, eq=False)
class Binned:
    """Each term's bins, and the samples' values along them."""

    binnings: Sequence[Bins]
    values: Sequence[FloatArray]

    @cached_property
    def shares(self) -> list[Any]:
        """For each term, sparse ``(n, bins)``: the samples' shares in its bins."""
        return list(map(Bins.sparse_at, self.binnings, self.values))

    @cached_property
    def stacked(self) -> Any:
        """The same, side by side."""
        from scipy.sparse import hstack

        return hstack(self.shares, "csr")


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a pass keeps of the residuals, each times the root of its sample's weight.

    Attributes
    ----------
    squares, kept_squares
        ``(bins, cells)``, ``(cells,)``: their sums of squares in all bins, and in all `slots`.
    sums, slots
        ``(s, cells)``: those of some whole units, a sample each or else summed by unit.
        ``(n,)``: each sample's row there, or -1.
    sample, sampled
        ``(n, m)``, NaN in gaps: all of them at m cells in a random order, and those cells.
    """

    squares: FloatArray
    kept_squares: FloatArray
    sums: FloatArray
    slots: IntArray
    sample: FloatArray
    sampled: IntArray

    def by_unit(self, units: Units) -> tuple[FloatArray, IntArray]:
        """Return the `sums` of each unit that is kept, and those units."""
        owners, is_kept = np.empty(len(self.sums), np.intp), self.slots >= 0
        owners[self.slots[is_kept]] = units.of_sample[is_kept]
        if (np.diff(owners) > 0).all():
            return self.sums, owners
        kept, labels = np.unique(owners, return_inverse=True)
        return summation(labels, np.ones(len(labels)), len(kept)) @ self.sums, kept


class Offsets(NamedTuple):
    """The share of the errors' variance that lasts through each run, and its degrees of freedom."""

    runs: Units
    variance: float
    df: float

    @property
    def rest(self) -> float:
        """The share that passes. `variance` is of the residuals, and so may exceed 1."""
        return 1 / (1 + self.variance)


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of all cells.

    Attributes
    ----------
    units, serial
        Samples of one unit may be correlated in any way, and units serially unless that is None.
    block
        The lag up to which their correlation was estimated freely, plus 1.
    span, unit_leverage
        Orthonormal columns for all that the series can fit, and the share ``(units,)`` that they
        take of each unit's mean.
    residuals, sampled
        ``(n, m)``: the residuals of the cells `sampled`; 0 in gaps, which the rest make up for.
    independent_cells
        How many independent cells those are worth.
    bins, variances, counts
        For each term, ``(bins, cells)``: the variance, and the degrees of freedom behind it.
    overall, noisy
        ``(cells,)``: the variance over all samples, and where that is more than rounding error.
    observed
        ``(cells,)``: the residuals' degrees of freedom, over those of a cell without gaps.
    within, between
        ``(cells,)``: the mean squares within and between units, over `overall`.
    rho, rho_variance
        ``(cells,)``: the lag-1 autocorrelation, and the variance of its atanh beside the typical.
    runs
        ``(n,)``: the member or site that each sample belongs to.
    """

    units: Units
    serial: Autoregression | None
    block: int
    span: Columns
    unit_leverage: FloatArray
    residuals: FloatArray
    sampled: IntArray
    independent_cells: float
    bins: Binned
    variances: Sequence[FloatArray]
    counts: Sequence[FloatArray]
    overall: FloatArray
    noisy: BoolArray
    observed: FloatArray
    within: FloatArray
    between: FloatArray
    rho: FloatArray
    rho_variance: FloatArray
    runs: IntArray | None = None

    @classmethod
    def of(
        cls,
        series: SeriesEstimator,
        gaps: Gaps,
        units: Units,
        bins: Binned,
        found: Residuals,
        coefficients: FloatArray,
        block: int | None,
    ) -> Self:
        """Describe the errors, given the coefficients ``(modes, cells)`` behind the residuals."""
        span, count, df = series.span, len(series.span), len(series.span) - series.rank
        parts = spans([shares.shape[1] for shares in bins.shares])
        total, floor = found.squares[parts[0]].sum(axis=0), _rounding(series, coefficients)
        noisy = (total > count * floor) & (gaps.pattern_of >= 0)

        observed = (gaps.observed - series.rank).clip(1) / df
        counts = gaps.totals(bins.stacked.T.multiply((1 - span.norms).clip(0)).T)
        counts *= observed * df / counts[parts[0]].sum(axis=0)
        overall = np.maximum(total / counts[parts[0]].sum(axis=0), floor)
        counts += PRIOR_DF
        variances = (found.squares + PRIOR_DF * overall) / counts

        roots = np.sqrt(units.sizes)[:, None]
        residuals = np.nan_to_num(found.sample) / np.sqrt(observed[found.sampled])
        standardised = (residuals / np.sqrt(overall[found.sampled]))[:, noisy[found.sampled]]
        means = units.sum(standardised) / roots
        unit_leverage = leverage_of_means(units, span)
        unit_df = max(units.count - unit_leverage.sum(), 1)
        serial, cells = _serial_correlation(units, means, span, unit_df, block)

        sums, kept = found.by_unit(units)
        sums = sums / roots[kept] if units.count < count else sums
        share = squared_norms(sums.T) / found.kept_squares.clip(TINY)
        is_split = noisy & (units.count < count)
        rho, rho_variance = _own_autocorrelation(serial, sums, kept, noisy, cells)
        return cls(
            units=units,
            serial=serial,
            block=block or (1 + len(serial.deviations) if serial else 1),
            span=span,
            unit_leverage=unit_leverage,
            residuals=residuals,
            sampled=found.sampled,
            independent_cells=cells,
            bins=bins,
            variances=[variances[part] for part in parts],
            counts=[counts[part] for part in parts],
            overall=overall,
            noisy=noisy,
            observed=observed,
            within=np.where(is_split, (1 - share) * df / max(df - unit_df, 1), 1).clip(TINY),
            between=np.where(is_split, share * df / unit_df, 1).clip(TINY),
            rho=rho,
            rho_variance=rho_variance,
        )

    @cached_property
    def standardised(self) -> FloatArray:
        """``(n, m)``: the residuals of the sampled cells with noise, to a variance of 1 in all."""
        noisy = self.noisy[self.sampled]
        return self.residuals[:, noisy] / np.sqrt(self.overall[self.sampled[noisy]] * noisy.sum())

    @cached_property
    def across_cells(self) -> FloatArray:
        """``(m, m)``: a factor of the covariance of the units' errors between those cells."""
        means = self.units.sum(self.standardised) / np.sqrt(self.units.sizes)[:, None]
        return np.linalg.qr(means).R.T if means.size else np.ones((1, 1))

    @property
    def is_lone(self) -> bool:
        """Whether no two samples share a unit."""
        return self.units.count == len(self.span)

    @cached_property
    def working_model(self) -> tuple[float, float]:
        """The variance that is a sample's own, and that which its whole unit has in common."""
        within, between = self.typical(self.within), self.typical(self.between)
        size = np.average(self.units.sizes, weights=(1 - self.unit_leverage).clip(TINY))
        return float(within), float(max(between - within, 0) / size)

    @cached_property
    def offsets(self) -> Offsets | None:
        """The runs' offsets, if their means differ by clearly more than their slowest waves do."""
        if self.runs is None or self.serial is None or self.is_lone:
            return None
        units, runs = self.units, Units.grouped(self.runs)
        left = 1 - leverage_of_means(runs, self.span)
        if (df := left.sum()) < 0.5:
            return None
        means = units.sum(self.standardised) / units.sizes[:, None]
        deviations = self.standardised - means[units.of_sample]
        sizes = runs.sizes[runs.of_sample]
        phases = (pd.Series(units.of_sample).groupby(self.runs).rank().to_numpy() - 0.5) / sizes
        cosines = np.cos(np.pi * np.outer(phases, np.arange(4))) / np.sqrt(sizes)[:, None]
        products = Blocks(cosines, runs.of_sample, runs.count).products(deviations)
        power = np.sum(products**2, axis=(0, 2))
        of_means, of_waves = power[0] / df, 2 * power[1:].mean() / (runs.count - 1)
        if of_means <= of_waves * (1 + 2 * math.sqrt(2 / (df * self.independent_cells))):
            return None
        return Offsets(runs, (of_means - of_waves) / np.average(runs.sizes, weights=left), df)

    @cached_property
    def in_levels(self) -> Self:
        """The same errors, with each level's part of a unit taken for a unit."""
        units = split_by_level(self.units, self.span)
        if units is self.units:
            return self
        return replace(self, units=units, unit_leverage=leverage_of_means(units, self.span))

    def correlated(self, columns: FloatArray) -> FloatArray:
        """Multiply ``(e, n, k)`` by the errors' correlation matrix in the working model."""
        units, (own, common) = self.units, np.divide(self.working_model, sum(self.working_model))
        if self.is_lone and self.serial is None:
            return columns
        flat, sizes = np.hstack(list(columns)), units.sizes[:, None]
        means, scales = units.sum(flat) / sizes, np.sqrt(own / sizes + common)
        between = means * sizes * scales
        between = scales * (self.serial.correlated(between) if self.serial else between)
        product = own * flat + (between - own * means)[units.of_sample]
        return np.array(np.hsplit(product, len(columns)))

    def relative(self, term: int) -> FloatArray:
        """Return the typical cell's variance in a term's bins, over that in all samples."""
        return self.typical(self.variances[term] / self.overall)

    @cached_property
    def rhos(self) -> FloatArray:
        """The autocorrelations between which the cells' own are interpolated."""
        low, high = np.arctanh([self.rho.min(), self.rho.max()])
        return np.tanh(np.linspace(low, high + 1e-9, 2 + int(8 * (high - low))))

    @cached_property
    def rho_shares(self) -> FloatArray:
        """``(len(rhos), cells)``: the weights of that interpolation."""
        return np.array([np.interp(self.rho, self.rhos, row) for row in np.eye(len(self.rhos))])

    @cached_property
    def strata(self) -> FloatArray:
        """``(1 + len(rhos), cells)``: `within`, then `between` shared out among `rhos`."""
        return np.vstack([self.within, self.between * self.rho_shares])

    def typical(self, values: FloatArray) -> FloatArray:
        """Average ``(..., cells)`` over the sampled cells with noise."""
        cells = self.sampled[self.noisy[self.sampled]]
        return values[..., cells].mean(axis=-1) if len(cells) else np.ones(values.shape[:-1])


def sampled_cells(elements: IntArray, size: int) -> tuple[IntArray, IntArray]:
    """Return the cells of some elements, and the places of a random sample among them."""
    cells = (elements[:, None] * size + np.arange(size)).ravel()
    return cells, np.random.default_rng(0).permutation(len(cells))[: budgets.SAMPLED_CELLS]


def split_by_level(units: Units, span: Columns) -> Units:
    """Split the units by the levels of `span`, each of which is then a run of its own."""
    if span.local.count == 1 or units.count == len(span):
        return units
    steps = np.arange(units.count) if units.steps is None else units.steps - units.steps[0]
    steps, parts = np.unique(
        span.local.labels * (steps[-1] + 2) + steps[units.of_sample], return_inverse=True
    )
    return Units(units.kind, parts, steps)


def regrouped(values: FloatArray, parts: Units, units: Units) -> FloatArray:
    """Add up values ``(parts, k)`` within the units that `split_by_level` split."""
    return values if parts is units else units.sum((values / parts.sizes[:, None])[parts.of_sample])


def leverage_of_means(units: Units, span: Columns) -> FloatArray:
    """Return the share ``(units,)`` of each unit's mean that a fit of `span` takes."""
    if units.count == len(span):
        return units.sum(span.norms)
    parts = split_by_level(units, span)
    local = regrouped(squared_norms(parts.sum(span.local.values))[:, None], parts, units)[:, 0]
    return (squared_norms(units.sum(span.shared)) + local) / units.sizes


def _rounding(series: SeriesEstimator, coefficients: FloatArray) -> FloatArray:
    """Return the variance of each cell's rounding error."""
    effects = series.gram.squares(coefficients * (np.arange(len(coefficients)) > 0)[:, None])
    variance = _EFFECT_ROUNDING**2 * effects.clip(0) / len(series.columns)
    return variance + (_MEAN_ROUNDING * coefficients[0]) ** 2 + TINY


def _span_of_means(units: Units, span: Columns) -> tuple[FloatArray, float]:
    """Return `span` as the units' means see it, and how many columns each of those stands for.

    Too many are added up with random signs, which keeps their expected products: the count sketch
    of Charikar, Chen and Farach-Colton (2002).
    """
    from scipy.sparse import csr_array

    shared, roots = span.shared.shape[1], np.sqrt(units.sizes, dtype=span.shared.dtype)[:, None]
    most = np.clip(budgets.CACHE_VALUES // units.count, _LEAST_COLUMNS, _MOST_COLUMNS)
    if span.width == shared <= most:
        return units.sum(span.shared) / roots, 1.0
    width, index = min(span.width, most), np.arange(span.width + 1)
    signs = np.random.default_rng(0).choice([-1, 1], span.width) * np.sqrt(width / span.width)
    sketch = csr_array((signs.astype(roots.dtype), index[:-1] * width // span.width, index))
    means = units.sum(span.shared) @ sketch[:shared].toarray()
    if span.width > shared:
        members = summation(units.of_sample, np.ones(len(span), roots.dtype), units.count).tocsr()
        means += (members @ span.local.sparse @ sketch[shared:]).toarray()
    return means / roots, span.width / width


def _serial_correlation(
    units: Units, means: FloatArray, span: Columns, df: float, block: int | None
) -> tuple[Autoregression | None, float]:
    """Model the correlation of the units' means, and say how many independent cells they hold."""
    # A cell is worth less than one if only some of its units are known.
    known = np.count_nonzero(means.any(axis=1)) or units.count
    cells = _independent_cells(means, df) * known / units.count
    if units.steps is None or block == 1 or not means.any():
        return None, cells
    if block:
        order = min(block - 1, known // 4 + 1)
        orders = range(order, order + 1)
    else:  # up to the usual 10 log10(n) lags; only undated samples may have none
        most = min(math.ceil(10 * math.log10(units.count)), known // 8 + 1)
        orders = range(units.kind == "date", most + 1)
    serial = Autoregression.fit(units.steps, means, *_span_of_means(units, span), orders, cells)
    if serial is None:
        return None, cells
    # Slow noise tends to be the most widespread.
    slow = np.add.reduceat(means, range(0, units.count, units.block_length(serial.persistence)))
    return serial, min(cells, _independent_cells(slow, len(slow)))


def _independent_cells(residuals: FloatArray, df: float) -> float:
    """Return how many independent cells the columns are worth (Bretherton et al. 1999)."""
    unit = residuals / np.linalg.norm(residuals, axis=0).clip(TINY)
    count, squares = unit.shape[1], float(np.sum((unit.T @ unit) ** 2))
    # Chance alone makes a squared correlation positive.
    return max(count**2 / max(squares - (count**2 - squares) / max(df - 1, 1), count, 1), 1.0)


def _own_autocorrelation(
    serial: Autoregression | None, sums: FloatArray, kept: IntArray, noisy: BoolArray, cells: float
) -> tuple[FloatArray, FloatArray]:
    """Return each cell's lag-1 autocorrelation, and the variance of its own part.

    On Fisher's scale, cells differ from the typical one by as much as chance cannot explain.
    """
    if serial is None:
        return np.zeros(len(noisy)), np.zeros(len(noisy))
    count, adjacent, seen = len(serial.places), np.diff(serial.places[kept]) == 1, sums != 0
    pairs = np.count_nonzero(seen[1:] & seen[:-1] & adjacent[:, None], axis=0) * noisy
    variance = squared_norms(sums.T).clip(TINY) / seen.sum(axis=0).clip(1)
    own = np.einsum("u,uc,uc->c", adjacent, sums[1:], sums[:-1]) / (pairs + 1) / variance
    own = np.arctanh(own.clip(-most_persistent(count), most_persistent(count)))
    mean = np.average(own, weights=pairs + TINY)
    chance = np.cosh(mean) ** 2 / pairs.clip(1)
    spread = max(np.average((own - mean) ** 2 - chance * (1 - 1 / cells), weights=pairs + TINY), 0)
    trust = (pairs > 0) * spread / (spread + chance)
    # Correcting for the fit stretches the uncertainty too, most of all in persistent cells.
    centre = mean + trust * (own - mean)
    error = np.sqrt(trust / pairs.clip(1)) * np.cosh(centre)
    low, rho, high = serial.unbiased(np.tanh([centre - error, centre, centre + error]))
    return rho, (np.arctanh(high) - np.arctanh(low)) ** 2 / 4
