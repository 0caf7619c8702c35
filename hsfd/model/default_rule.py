"""The default rule: folds of blocks as long as the residuals' memory, leaning to the smoother."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hsfd.core import folds, serial
from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.core.search import Choice, Search
from hsfd.model.selection import Selection
from hsfd.model.timeline import Timeline
from hsfd.model.tuner import Tuner

# The charge for a degree of freedom, in units of one sample's error, and for a trend the further
# charge per correlation time.
_LEAN, _TREND_LEAN = 0.3, 0.6
_SHORT_BLOCK = 3
# Enough consecutive residuals to measure their memory.
_RESIDUALS = 20_000


def by_default_rule(tuner: Tuner, timeline: Timeline, seed: int) -> Selection:
    """Choose among the tuner's candidates."""
    rule, count = _Rule(tuner, timeline, seed), len(timeline.order)
    if not timeline.is_serial:
        return tuner.selection(*rule.search(1), _in_words(count, 1))
    pilot = rule.residuals(tuner.start)
    memory = min(serial.lag_one(pilot), serial.short_range_bound(pilot))
    length, dimensions = serial.block_length(memory, count), serial.dimensions(pilot)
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
        further = _TREND_LEAN * (length - 1) / 3 / dimensions
        leans = [(_LEAN + further * is_trend) / count for is_trend in self._trends]
        return self.tuner.search(
            np.where(scored, labels, -1), leans=leans, resume=resume, scan=scan
        )

    def residuals(self, choice: Choice) -> FloatArray:
        """Return a candidate fit's residuals in time order."""
        return self.tuner.residuals(choice, self.timeline.order[:_RESIDUALS])

    def remeasured_length(self, choice: Choice, steady: Choice, memory: float) -> int:
        """Return the block length for a tuned fit, whose trends are held smooth in `steady`."""
        count = len(self._scored)
        if steady != choice:
            left = self.residuals(steady)
            memory = serial.lag_one(left)
            if self.timeline.days is not None:
                return serial.block_length(memory, count, serial.decay(left))
        # Undated samples may only be sorted by a predictor, whose fine detail is no noise.
        bound = serial.short_range_bound(self.residuals(choice))
        return serial.block_length(min(memory, bound), count)

    def with_smooth_trends(self, choice: Choice) -> Choice:
        """Put each trend that has become narrower back to its start."""
        steady, start = list(choice), self.tuner.start
        for j, term in enumerate(self.tuner.model.terms, start=1):
            now, first = term.menu.tunings[choice[j]], term.menu.tunings[start[j]]
            if self._trends[j] and now.bandwidths < first.bandwidths:
                steady[j] = start[j]
        return tuple(steady)


def _in_words(samples: int, length: int) -> str:
    count = folds.fold_count(samples, length)
    return (
        f"{count} folds of blocks of {length} samples" if length > 1 else f"{count} shuffled folds"
    )
