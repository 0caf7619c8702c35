"""A fit's training samples, found again in the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.inference.sandwich import LEAST_UNITS
from hsfd.inference.series import SeriesEstimator
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.problem.dependence import Units
from hsfd.results.effects import encode_on_grid
from hsfd.results.fit import Fit
from hsfd.sbf.grids import Levels
from hsfd.streaming.responses import Responses
from hsfd.terms.scales import LevelScale
from hsfd.terms.series import LevelModes, TermSeries

# From so many modes on, it pays to hold a factor and its curves level by level.
_MANY_MODES = 128


def not_training_data(reason: str) -> ValueError:
    """Return the error for data that the fit was not trained on."""
    return ValueError(
        f"These are not the data that the fit was trained on: {reason}. Pass infer() the same "
        "response and predictors as fit(), or fit these first."
    )


@dataclass(frozen=True, eq=False)
class TrainingSamples:
    """The samples in use.

    Attributes
    ----------
    samples, responses
        Of all samples.
    rows
        Where the samples in use stand in `responses`.
    weights, values
        Their weights, and each term's predictors ``(n, k)`` as numbers.
    predictors
        The same as they were given.
    """

    samples: Samples
    responses: Responses
    rows: IntArray
    weights: FloatArray
    values: list[FloatArray]
    predictors: dict[str, Predictor]
    units: Units

    @classmethod
    def of(cls, fit: Fit, da: xr.DataArray, X: object) -> Self:
        """Match the data to the fit, without reading the responses."""
        problem = fit._match_training(da, X)
        samples, responses = problem.samples, problem.responses
        weights = problem.weights
        used = np.flatnonzero(weights * _has_known_levels(fit, samples))
        if len(used) < fit.training.used:
            raise not_training_data(f"it used {fit.training.used:,} samples, not {len(used):,}")
        predictors = {name: column.take(used) for name, column in samples.predictors.items()}
        values = [encode_on_grid(effect, predictors) for effect in fit.effects]
        return cls(
            samples, responses, used, weights[used], values, predictors, Units.of(samples, used)
        )

    @cached_property
    def time_axis(self) -> TimeAxis:
        """What dates the samples."""
        return TimeAxis.of(self.samples, self.rows)

    @cached_property
    def time(self) -> TimeSteps:
        """Their runs and steps."""
        return self.time_axis.place(self.samples)[self.rows]

    def keep(self, kept: BoolArray) -> Self:
        """Leave out some samples."""
        rows = np.flatnonzero(kept)
        return replace(
            self,
            rows=self.rows[rows],
            weights=self.weights[rows],
            values=[values[rows] for values in self.values],
            predictors={name: column.take(rows) for name, column in self.predictors.items()},
            units=self.units.take(rows),
        )

    def spread(self, values: Any) -> Any:
        """Give values ``(n, ...)`` a row for every sample of `responses`; any, if it is unused."""
        count = len(self.responses.data)
        if len(self.rows) == count:
            return values
        return values[np.searchsorted(self.rows, np.arange(count)).clip(max=len(self.rows) - 1)]

    @property
    def all_weights(self) -> FloatArray:
        """The weight of every sample of `responses`."""
        return np.bincount(self.rows, self.weights, len(self.responses.data)).astype(float)

    def series(self, fit: Fit) -> SeriesEstimator:
        """Give each of the fit's terms as long a series as its units can bear."""
        series, constant, units = [], [], self.units
        for index, (effect, values) in enumerate(zip(fit.effects, self.values, strict=True)):
            # In time order, and a value that a unit repeats only once.
            if units.count == len(values):
                distinct = values[units.order]
            else:
                rows = np.c_[units.of_sample, values][np.lexsort([*values.T, units.of_sample])]
                distinct = rows[np.append(True, np.diff(rows, axis=0).any(axis=1)), 1:]
            grids = [axis.grid for axis in effect.axes]
            series.append(effect.term.series(grids, distinct, effect.tuning, fit.terms))
            constant += [index] * (len(distinct) == units.count)
        series = _within_budget(series, constant, units.count)
        if units.kind == "date" and (runs := self.time.runs).max() + 1 >= LEAST_UNITS:
            # Leave enough of the runs' means to show their offsets.
            first, run = np.unique(runs, return_index=True, return_inverse=True)[1:]
            lasting = [j for j, x in enumerate(self.values) if (x[first][run] == x).all()]
            series = _within_budget(series, lasting, len(first))
        series = _within_budget(series, range(len(series)), fit.training.used)
        local = [] if fit.training.by_cell else _largest_factor(fit, series)
        return SeriesEstimator.of(series, self.values, self.weights, local)

    def require_same_predictors(self, fit: Fit) -> None:
        """Compare the samples with what the fit remembers of its own."""
        if len(self.rows) != fit.training.used:
            raise not_training_data(
                f"it used {fit.training.used:,} samples, not {len(self.rows):,}"
            )
        for effect, values in zip(fit.effects, self.values, strict=True):
            ordered, rug = np.sort(values[:, 0]), np.array(effect.rug)
            slack = 1e-5 * np.ptp(rug)
            nearest = ordered[np.searchsorted(ordered, rug - slack).clip(max=len(ordered) - 1)]
            if np.abs(nearest - rug).max() > slack:
                raise not_training_data(f"the values of {effect.predictors[0]!r} differ")


def _largest_factor(fit: Fit, series: Sequence[TermSeries]) -> list[int]:
    """Return the factor that has the most modes with its curves, and those; none if few."""
    families = {
        effect.name: [term]
        for term, effect in enumerate(fit.effects)
        if effect.term.is_factor and [type(axis) for axis in series[term].axes] == [LevelModes]
    }
    for term, (effect, modes) in enumerate(zip(fit.effects, series, strict=True)):
        if len(modes.axes) > 1 and not modes.is_joint and effect.term.modifier in families:
            families[effect.term.modifier].append(term)
    sized = [(sum(series[term].size for term in terms), terms) for terms in families.values()]
    size, terms = max(sized, default=(0, []))
    return terms if size >= _MANY_MODES else []


def _within_budget(
    terms: Sequence[TermSeries], chosen: Sequence[int], count: int
) -> list[TermSeries]:
    """Shorten the longest of the `chosen` until they leave half of `count` values to the noise."""
    terms = list(terms)
    while sum(np.count_nonzero(~terms[j].anchors) for j in chosen) >= count / 2:
        choices = [
            (terms[j].size, axis.count, j, k)
            for j in chosen
            for k, axis in enumerate(terms[j].axes)
            if not isinstance(axis.grid, Levels) and axis.count > 3 - terms[j].is_joint
        ]
        if not choices:
            break
        _, length, j, k = max(choices)
        axes = list(terms[j].axes)
        axes[k] = replace(axes[k], count=length - 1)
        terms[j] = replace(terms[j], axes=tuple(axes))
    return terms


def _has_known_levels(fit: Fit, samples: Samples) -> BoolArray:
    """Flag the samples of no new level. A sample without a response may well have one."""
    known = np.ones(samples.size, bool)
    for scale in {axis.name: axis.scale for e in fit.effects for axis in e.axes}.values():
        if isinstance(scale, LevelScale):
            column = samples.predictors[scale.name]
            found, levels = LevelScale.of(column), set(scale.levels)
            if new := [code for code, level in enumerate(found.levels) if level not in levels]:
                known &= ~np.isin(found.encode(column), new)
    return known
