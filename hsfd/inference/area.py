"""Means over an area, with errors that may be correlated between its cells in any way.

The mean of the cells' residuals is a record like any other. So it gets its own variance, serial
correlation and smoothness, all of which may be far from those of a typical cell.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import TINY, BoolArray, FloatArray, IntArray
from hsfd.inference.blocks import squared_norms
from hsfd.inference.errors import Errors, Residuals
from hsfd.inference.series import Gaps
from hsfd.inference.series_fit import Estimates, SeriesFit, typical
from hsfd.inference.undersmoothing import undersmoothed
from hsfd.inputs.labels import carry_coords, require_aligned
from hsfd.spaces.domain import Domain


@dataclass(frozen=True, eq=False)
class Area:
    """Weights that average the cells of a domain to one value, or to one element.

    Attributes
    ----------
    domain
        What is left of the domain.
    weights, target
        ``(cells,)``: each cell's share in its mean, and which mean that is.
    """

    domain: Domain
    weights: FloatArray
    target: IntArray

    @classmethod
    def of(cls, domain: Domain, mean_over: Any, known: BoolArray) -> Self:
        """Read a mask, which the domain's measure then weights, or weights as they are."""
        given, sizes = _on_domain(domain, mean_over), domain._like.sizes
        weights = np.nan_to_num(given.set_dims(sizes).to_numpy().astype(float).ravel())
        if np.isin(weights, (0, 1)).all():
            weights *= domain.cell_measure
        kept = tuple(dim for dim in domain.space.element_dims if dim not in given.dims)
        shape, order = tuple(sizes[d] for d in kept), tuple(d for d in domain.order if d in kept)
        numbered = xr.Variable(kept, np.arange(math.prod(shape)).reshape(shape))
        target = numbered.set_dims(sizes).to_numpy().ravel()
        if not (totals := np.bincount(target, weights * known)).all():
            raise ValueError("mean_over holds no cell that has a fit. Check the selection.")
        coords = carry_coords([domain._like], order)
        left = replace(domain, dims=kept, shape=shape, order=order, coords=coords)
        return cls(left, weights * known / totals[target], target)

    @property
    def size(self) -> int:
        """The number of means."""
        return math.prod(self.domain.shape)

    def mean(self, values: FloatArray) -> FloatArray:
        """Average ``(k, cells)`` to ``(k, means)``."""
        return self.parts(values, np.flatnonzero(self.weights)[None])[:, 0]

    def parts(self, values: FloatArray, cells: IntArray) -> FloatArray:
        """Return what each row of `cells` ``(p, c)`` adds to the means, ``(k, p, means)``."""
        from scipy.sparse import csr_array

        slots = self.size * np.arange(len(cells))[:, None] + self.target[cells]
        matrix = csr_array(
            (self.weights[cells].ravel(), slots.ravel(), np.arange(cells.size + 1)),
            shape=(cells.size, len(cells) * self.size),
        )
        return (values[:, cells.ravel()] @ matrix).reshape(len(values), len(cells), self.size)


def _on_domain(domain: Domain, mean_over: Any) -> xr.Variable:
    """Check that `mean_over` lies along the domain, or along some of its dimensions."""
    like = domain._like.transpose(*domain.order)
    if not isinstance(mean_over, xr.DataArray) and np.shape(mean_over) in ((), like.shape):
        mean_over = xr.DataArray(mean_over, dims=like.dims[: np.ndim(mean_over)])
    if (
        not isinstance(mean_over, xr.DataArray)
        or not set(mean_over.dims) <= set(domain.dims)
        or mean_over.dtype.kind not in "biuf"
    ):
        raise ValueError(
            f"mean_over must be a mask or weights along some of {domain.order}, such as a "
            "comparison of the response's coordinates."
        )
    require_aligned({"the fit": like, "mean_over": mean_over})
    given = mean_over.variable.compute()
    if (given < 0).any() or np.isinf(given).any():
        raise ValueError("The weights in mean_over must be finite, and not negative.")
    return given


@dataclass(frozen=True, eq=False)
class AreaErrors:
    """The residuals of all cells in some whole units, from which any area's errors follow.

    Attributes
    ----------
    sums, slots
        As in `Residuals`, but in standard deviations.
    block
        The block that the user gave, if any.
    """

    sums: FloatArray
    slots: IntArray
    block: int | None

    @classmethod
    def of(cls, residuals: Residuals, errors: Errors, block: int | None) -> Self:
        """Standardise the sums that a pass kept."""
        sums = np.empty(residuals.sums.shape, np.float32)
        np.divide(residuals.sums, np.sqrt(errors.overall), out=sums)
        return cls(sums, residuals.slots, block)

    def estimates(
        self, pilot: SeriesFit, area: Area, term: int, functionals: FloatArray
    ) -> Iterator[tuple[IntArray, Estimates]]:
        """Do as `pilot.estimates` does, for the means over an area."""
        errors, inside = pilot.errors, area.weights > 0
        rows = np.flatnonzero(self.slots >= 0)
        slots, sizes = self.slots[rows], np.bincount(self.slots[rows])
        # Gaps raise the leverage of a cell's other samples, which shrinks their residuals.
        shares = pilot.gaps.observed / len(self.slots)
        scales = np.sqrt(errors.overall * shares / errors.observed)
        scaled = replace(area, weights=np.where(inside, area.weights * scales, 0))

        def residuals(cells: IntArray) -> FloatArray:
            return (scaled.parts(self.sums, cells) / sizes[:, None, None])[slots]

        record = residuals(np.flatnonzero(inside)[None])
        alone = self._as_record(pilot, record[:, 0], area.mean(pilot.coefficients))
        alone = undersmoothed(alone)["pointwise"]
        gaps = replace(pilot.gaps, pattern_of=np.where(inside, pilot.gaps.pattern_of, -1))
        in_cells = replace(alone, gaps=gaps, errors=errors, coefficients=pilot.coefficients)
        own = replace(pilot, gaps=gaps, penalty=alone.penalty, prior=alone.prior)
        (value, bound), functionals = _means(own, area, term, functionals), typical(functionals)
        variance, df = np.empty((2, *value.shape))
        for means, found in alone.estimates(term, functionals):
            variance[:, means], df[:, means] = found.stderr**2, found.df
        if shares[inside].min() < 1:
            # Each cell then weights its own samples, which changes the variance as it does these.
            variance *= _squared_scores(in_cells, functionals, rows, residuals)
            variance /= _squared_scores(alone, functionals, rows, lambda _: record)
        if pilot.designs:
            # The cells count as if they had one design, which can only add to their correlation.
            variance *= (bound / _means(in_cells, area, term, functionals)[1].clip(TINY)) ** 2
        if sizes.max() > 1:
            # For weights that differ within a unit, nothing is left but to take cells as one.
            weights, units = alone.weights(functionals), errors.units
            between = (
                1 / units.sizes @ units.sum(weights) ** 2 / squared_norms(weights.T).clip(TINY)
            )
            variance += (1 - between).clip(0)[:, None] * bound**2
        yield np.arange(area.size), Estimates(value, np.sqrt(variance), df)

    def _as_record(
        self, pilot: SeriesFit, residuals: FloatArray, coefficients: FloatArray
    ) -> SeriesFit:
        """Describe means without gaps, given their `residuals` in the samples that have slots."""
        series, bins, units = pilot.series, pilot.errors.bins, pilot.errors.units
        (count, means), known = (len(self.slots), residuals.shape[1]), self.slots >= 0
        whole, seen = (
            Gaps(np.packbits(missing)[None], np.zeros(means, int), np.arange(count))
            for missing in (np.zeros(count, bool), ~known)
        )
        # Unlike the samples in a gap, the others were fitted, and took their share of leverage.
        share, left = known.mean(), max(known.sum() - series.rank, 1) / (count - series.rank)
        full = np.zeros((count, means))
        full[known] = residuals * np.sqrt(left / share)
        squares = bins.stacked.T @ full**2, squared_norms(full.T)
        found = Residuals(
            *squares, full[known], np.where(known, known.cumsum() - 1, -1), full, np.arange(means)
        )
        errors = Errors.of(series, seen, units, bins, found, coefficients, self.block)
        # `independent_cells` counts the loss of the other samples.
        errors = replace(errors, observed=np.ones(means), runs=pilot.errors.runs)
        return SeriesFit(series, whole, errors, coefficients)


def _means(fit: SeriesFit, area: Area, term: int, functionals: FloatArray) -> FloatArray:
    """Average the cells' estimates and their standard errors, to ``(2, k, means)``."""
    means = np.zeros((2, functionals.shape[-2], area.size))
    for cells, own in fit.estimates(term, functionals):
        some = replace(area, weights=area.weights[cells], target=area.target[cells])
        means += some.mean(own.value), some.mean(own.stderr)
    return means


def _squared_scores(
    fit: SeriesFit,
    functionals: FloatArray,
    rows: IntArray,
    residuals: Callable[[IntArray], FloatArray],
) -> FloatArray:
    """Sum the units' squared scores ``(k, means)``, given what cells add to the means in `rows`."""
    scores = sum(
        fit.error_weights(solver, functionals, rows).mT @ residuals(cells)
        for solver, cells in fit.series.solvers(fit.gaps, len(functionals))
    )
    by_unit = np.zeros((fit.errors.units.count, *np.shape(scores)[1:]))
    np.add.at(by_unit, fit.errors.units.of_sample[rows], scores)
    return np.sum(by_unit**2, axis=0) + TINY
