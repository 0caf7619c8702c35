"""The variance of weighted sums of the errors.

It is a sandwich summed by unit (Liang and Zeger 1986; Driscoll and Kraay 1998), so it holds however
the errors' size follows the predictors, and however they are correlated within a unit. It is
corrected for leverage, has the degrees of freedom of Bell and McCaffrey (2002), and is multiplied
by what serial correlation adds. A unit's *score* is its part in such a sum.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import TINY, BoolArray, FloatArray, IntArray
from hsfd.inference.blocks import Columns, squared_norms
from hsfd.inference.errors import PRIOR_DF, Errors, leverage_of_means, regrouped
from hsfd.inference.inflation import inflation, retained, squared_scores
from hsfd.problem.dependence import Units

# With fewer, not even all scores of one sign are significant at 5%: that has the chance 2^(1 - n).
LEAST_UNITS = 6

# Beyond this leverage a unit is fitted exactly, as far as the ridge and rounding let one tell.
_EXACT = 1 - 1e-4
# What the residual of an all but exactly fitted unit shows is the others' noise, so it is taken
# to be at most this much noisier than leverage alone explains.
_MOST_EXCESS = 4.0


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The variance of k weighted sums of each cell's errors, per unit of squared weight.

    Attributes
    ----------
    by_bin, by_stratum
        ``(k, bins)``, ``(k, strata)``: times a cell's `Errors.variances` along `term` and its
        `Errors.strata`, they give two factors of its variance.
    df
        ``(k,)``: the degrees of freedom without serial correlation; NaN for too few units.
    serial
        ``(k,)``: the relative variance of the typical cell's factor for serial correlation.
    """

    errors: Errors
    term: int
    by_bin: FloatArray
    by_stratum: FloatArray
    df: FloatArray
    serial: FloatArray

    @classmethod
    def of(cls, errors: Errors, term: int, weights: FloatArray) -> Self:
        """Estimate the variance of ``errors @ weights``, for weights ``(n, k)`` about a term."""
        units, bins = errors.units, errors.bins.shares[term]
        weights = weights / np.linalg.norm(weights, axis=0).clip(TINY)
        taken = leverage(errors, weights)
        squares = squared_scores(units, weights, errors.standardised)
        sandwich = np.sum(squares * correction(errors, term, weights, taken), axis=0)

        # The working model, with the bins' variances, gives the degrees of freedom (Imbens and
        # Kolesar 2016), and steadies a sandwich that has few.
        relative = errors.relative(term)
        expected = working_squares(errors, weights * np.sqrt(bins @ relative)[:, None])
        working = expected.sum(axis=0)
        df = np.sum(expected * (1 - taken), axis=0) * working / squared_norms(expected.T)
        trust = 1 - PRIOR_DF / (df * errors.independent_cells + PRIOR_DF)
        variance = trust * sandwich + (1 - trust) * working

        factor, serial, by_stratum = inflation(errors, weights)
        by_stratum /= (by_stratum @ errors.typical(errors.strata))[:, None]
        by_bin = (bins.T @ (weights**2 + TINY)).T
        by_bin /= (by_bin @ relative)[:, None]
        # Other cells add degrees of freedom, but only up to those of the cell's own bins.
        own = 1 / ((by_bin * relative) ** 2 @ (1 / errors.typical(errors.counts[term])))
        df = own.clip(df, df * errors.independent_cells) + PRIOR_DF
        # The variance that a unit's samples have in common rests on the units' means alone.
        common = (units.sizes - 1) / units.sizes**2 @ units.sum(weights) ** 2
        df = 1 / (1 / df + common**2 / max(units.count - errors.unit_leverage.sum(), 1))
        df = df.clip(max=max(len(weights) - round(errors.span.norms.sum()), 1))
        by_bin *= (variance * factor / retained(errors))[:, None]
        df[is_unjudged(errors, weights, taken)] = np.nan
        return cls(errors, term, by_bin, by_stratum, df, serial / errors.independent_cells)

    @classmethod
    def joined(cls, errors: Errors, term: int, weights: Iterable[FloatArray]) -> Self:
        """Do the same for many sums, whose weights come a few at a time."""
        parts = (cls.of(errors, term, some) for some in weights)
        arrays = zip(*((p.by_bin, p.by_stratum, p.df, p.serial) for p in parts), strict=True)
        return cls(errors, term, *map(np.concatenate, arrays))

    def at(self, cells: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the variance in some cells ``(k, cells)``, and Satterthwaite's df for it."""
        errors = self.errors
        variance = self.by_bin @ errors.variances[self.term][:, cells]
        variance *= self.by_stratum @ errors.strata[:, cells]
        variance[np.isnan(self.df)] = np.nan
        # How fast the variance grows with a cell's own autocorrelation, on their log scales.
        low, high = np.log(self.by_stratum[:, :1] + self.by_stratum[:, [1, -1]]).T
        slope = (high - low) / np.ptp(np.arctanh(errors.rhos))
        noise = np.outer(2 / self.df + self.serial, 1 / errors.observed[cells])
        noise += np.outer(slope**2, errors.rho_variance[cells])
        return variance, np.fmax(2 / noise, 1)


def leverage(errors: Errors, weights: FloatArray, span: Columns | None = None) -> FloatArray:
    """Return the share of each score's variance that a fit of the series, or of `span`, takes.

    It is ``(units, k)``, or ``(units, 1)`` for lone samples, whose weights play no part.
    """
    units = errors.units
    of_means = (errors.unit_leverage if span is None else leverage_of_means(units, span))[:, None]
    if errors.is_lone:
        return of_means.clip(max=_EXACT)
    span, squares = errors.span if span is None else span, units.sum(weights**2).clip(TINY)
    taken = squared_scores(units, weights, span.shared)
    if span.local.values.size:
        parts = errors.in_levels.units
        taken += regrouped(squared_scores(parts, weights, span.local.values), parts, units)
    # Of what a unit's samples have in common, the fit takes as much as of their mean.
    own = errors.working_model[0] * squares / working_squares(errors, weights)
    return np.clip(own * taken / squares + (1 - own) * of_means, None, _EXACT)


def working_squares(errors: Errors, weights: FloatArray) -> FloatArray:
    """Return the scores' variances, were all pairs of samples in a unit equally correlated."""
    units, (own, common) = errors.units, errors.working_model
    squares = units.sum(weights**2)
    squares *= own + common * errors.is_lone
    if not errors.is_lone:
        squares += common * units.sum(weights) ** 2
    squares += TINY
    return squares


def correction(errors: Errors, term: int, weights: FloatArray, taken: FloatArray) -> FloatArray:
    """Return the factor that restores squared scores of which a fit has `taken` a share.

    For lone samples of equal variance it is that of HC2 (MacKinnon and White 1985). Beyond about
    twice the mean leverage it rises to HC3's, as in Cribari-Neto (2004), since such units may be
    the noisiest.
    """
    taken = taken.clip(TINY)
    left = 1 - taken
    factor = (left.mean(axis=0) ** 2 / left).clip(1, _MOST_EXCESS) / left
    # A fit takes from a unit's own errors, and brings in the others'. Large groups and noisy
    # samples lose by that.
    units, variances = errors.units, (errors.bins.shares[term] @ errors.relative(term))[:, None]
    if errors.is_lone:
        own = units.sum(variances) + TINY
    else:
        own = working_squares(errors, weights * variances**0.5) / (units.sum(weights**2) + TINY)
    others = np.average(own, axis=0, weights=taken) / own
    return factor / (left + taken * others)


def is_unjudged(errors: Errors, weights: FloatArray, taken: FloatArray) -> BoolArray:
    """Flag sums that rest mostly on units that are fitted exactly, such as an arm of one group.

    A lone sample is no such unit: its variance is taken from the others.
    """
    units = errors.units
    exact = (errors.unit_leverage > _EXACT) & (units.sizes > 1)
    if units.count < LEAST_UNITS or not exact.any():
        return np.full(weights.shape[1], units.count < LEAST_UNITS)
    squares = units.sum(weights**2)
    return np.asarray(exact @ (squares * (taken > 0.9)) > squares.sum(axis=0) / 2)


def too_few(units: Units) -> str:
    """Say why `is_unjudged` flags a sum, and what to do."""
    if units.count < LEAST_UNITS:
        return f"{units} are too few to judge the errors by. It takes at least {LEAST_UNITS}."
    return (
        f"too few of the {units} bear on it, so the fit leaves no residuals to judge by. "
        f"Merge rare levels, or give more {units.kind}s."
    )
