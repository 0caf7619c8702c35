"""The default rule: folds of blocks as long as the residuals' memory, leaning to the smoother."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hsfd.arrays import BoolArray, FloatArray
from hsfd.dependence import Timeline
from hsfd.selection import folds
from hsfd.selection.folds import DEFAULT_FOLDS
from hsfd.selection.search import Choice, Search, Selection, Tuner

# The charge for a degree of freedom, in units of one sample's error, and for a trend the further
# charge per correlation time.
_DF_PENALTY, _TREND_DF_PENALTY = 0.3, 0.6

_SHORT_BLOCK = 3

# Enough consecutive residuals to measure their memory.
_RESIDUALS = 20_000

_LAGS = 5


def by_default_rule(tuner: Tuner, timeline: Timeline, seed: int) -> Selection:
    """Choose among the tuner's candidates."""
    rule, count = _Rule(tuner, timeline, seed), len(timeline.order)
    if not timeline.is_serial:
        return tuner.selection(*rule.search(1), _in_words(count, 1))
    pilot = rule.residuals(tuner.start)
    memory = min(lag_one(pilot), short_range_bound(pilot))
    length, dimensions = block_length(memory, count), noise_dimensions(pilot)
    search, choice = rule.search(length, dimensions)

    # Signal that the pilot missed distorts the length, which is measured again on the tuned fit.
    steady = rule.with_smooth_trends(choice)
    if length > _SHORT_BLOCK or steady != choice:
        better = rule.remeasured_length(choice, steady, memory)
        if not length / 2 <= better <= length * 1.2:
            length = better
            search, choice = rule.search(length, dimensions, resume=steady, scan=steady != choice)
    return tuner.selection(search, choice, _in_words(count, length), length)


@dataclass(frozen=True, eq=False)
class _Rule:
    tuner: Tuner
    timeline: Timeline
    seed: int

    @cached_property
    def _scored(self) -> BoolArray:
        # Predicting a lone outlier is extrapolation, whose error would drown all others.
        remote = np.any([term.remote for term in self.tuner.model.terms], axis=0)
        return ~remote if remote.mean() < 0.5 else np.ones_like(remote)

    @cached_property
    def _trends(self) -> list[bool]:
        """Which terms, after the intercept, follow time closely enough to absorb serial noise."""
        terms = self.tuner.model.terms
        return [False, *(self.timeline.is_trend(term.margins[0].values) for term in terms)]

    def search(
        self, length: int, dimensions: float = 1, *, resume: Choice | None = None, scan: bool = True
    ) -> tuple[Search, Choice]:
        """Search on blocks of `length`, given how many `dimensions` the noise has."""
        count, scored = len(self._scored), self._scored
        labels = self.timeline.unsorted(folds.dealt_blocks(count, length, self.seed))
        labels[scored] = pd.factorize(labels[scored])[0]
        # A trend rests on few independent stretches of noise, so chance favours a wiggly one
        # often, unless the noise has many dimensions to average over.
        further = _TREND_DF_PENALTY * (length - 1) / 3 / dimensions
        df_penalties = [(_DF_PENALTY + further * is_trend) / count for is_trend in self._trends]
        return self.tuner.search(
            np.where(scored, labels, -1), df_penalties=df_penalties, resume=resume, scan=scan
        )

    def residuals(self, choice: Choice) -> FloatArray:
        """Return a candidate fit's residuals in time order."""
        return self.tuner.residuals(choice, self.timeline.order[:_RESIDUALS])

    def remeasured_length(self, choice: Choice, steady: Choice, memory: float) -> int:
        """Return the block length for a tuned fit, whose trends are held smooth in `steady`."""
        count = len(self._scored)
        if steady != choice:
            left = self.residuals(steady)
            memory = lag_one(left)
            if self.timeline.days is not None:
                return block_length(memory, count, decay(left))
        # Undated samples may only be sorted by a predictor, whose fine detail is no noise.
        bound = short_range_bound(self.residuals(choice))
        return block_length(min(memory, bound), count)

    def with_smooth_trends(self, choice: Choice) -> Choice:
        """Put each trend that has become narrower back to its start."""
        steady, start = list(choice), self.tuner.start
        for j, term in enumerate(self.tuner.model.terms, start=1):
            now, first = term.candidates.tunings[choice[j]], term.candidates.tunings[start[j]]
            if self._trends[j] and now.bandwidths < first.bandwidths:
                steady[j] = start[j]
        return tuple(steady)


def _in_words(samples: int, length: int) -> str:
    count = folds.fold_count(samples, length)
    return (
        f"{count} folds of blocks of {length} samples" if length > 1 else f"{count} shuffled folds"
    )


def lag_one(residuals: FloatArray) -> float:
    """Return the lag-1 autocorrelation if it is clearly positive, else 0."""
    variance = np.vdot(residuals, residuals)
    rho = float(np.vdot(residuals[1:], residuals[:-1]) / variance) if variance > 0 else 0.0
    return rho if rho > 2 / math.sqrt(len(residuals)) else 0.0


def short_range_bound(residuals: FloatArray) -> float:
    """Bound the lag-1 autocorrelation from differences, which a slow signal barely enters.

    Under AR(1) errors, differences over two steps vary ``1 + rho`` times as much as over one.
    Unlike `lag_one`, this moves little whether a fit leaves a trend in or chases the noise.
    """
    near, far = (np.mean(np.square(residuals[lag:] - residuals[:-lag])) for lag in (1, 2))
    return float(far / near - 1 + 2 / math.sqrt(len(residuals))) if near > 0 else 0.0


def decay(residuals: FloatArray) -> float:
    """Return the factor by which the autocorrelation falls with each lag after the first.

    White noise on top of an AR(1) lowers `lag_one`, but leaves this at the AR(1)'s coefficient.
    """
    covariances = [np.vdot(residuals[lag:], residuals[:-lag]) for lag in range(1, _LAGS + 1)]
    earlier = sum(covariances[:-1])
    return float(sum(covariances[1:]) / earlier) if earlier > 0 else 0.0


def noise_dimensions(residuals: FloatArray) -> float:
    """Return how many directions of equal variance the residuals amount to."""
    covariance = residuals.T @ residuals
    total = np.trace(covariance)
    return float(1 / np.sum(np.square(covariance / total))) if total > 0 else 1.0


def block_length(rho: float, samples: int, decay: float = 0.0) -> int:
    """Return about three correlation times, leaving at least two blocks for each fold.

    The autocorrelation is `rho` at lag 1 and then falls by `decay`, or no faster than an AR(1)'s.
    Through its two edges such a block shares about a sixth of its noise's long-run variance with
    the training samples. Shorter ones share more, and reward fitting that noise.
    """
    rho = min(max(rho, 0.0), 1 - 1 / samples)
    decay = min(max(decay, rho), 1 - 1 / samples)
    long_run = 1 + 2 * rho / (1 - decay)
    wanted = round(1 + 6 * rho * (1 + decay) / (1 - decay) ** 2 / long_run)
    return max(min(wanted, samples // (2 * DEFAULT_FOLDS)), 1)
