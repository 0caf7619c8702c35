"""What ``cv=`` may be, and the folds that it means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples, match_values
from hsfd.messages import counted, is_whole
from hsfd.problem.dependence import Units

MOST_FOLDS = 20_000

_CHOICES = "a number of folds, 'loo', hsfd.Blocks(size) or one fold label per sample"


@dataclass(frozen=True)
class Blocks:
    """Leave out one block of consecutive samples at a time.

    Parameters
    ----------
    size
        A number of samples (of dates, where several share one), or a duration such as
        ``"14D"`` or a Timedelta.

    Examples
    --------
    >>> Blocks("14D")
    Blocks(size='14D')
    """

    size: Any

    def __post_init__(self) -> None:
        """Refuse a size that is not positive."""
        if isinstance(self.size, float) and self.size.is_integer():
            object.__setattr__(self, "size", int(self.size))
        if not (self.size if self._is_count else times.duration_in_days(self.size)) > 0:
            raise ValueError(f"Blocks needs a positive count or duration, not {self.size!r}.")

    @property
    def _is_count(self) -> bool:
        return is_whole(self.size)

    def label(self, units: Units) -> IntArray:
        """Number each sample's block."""
        if self._is_count:
            return units.of_sample // int(self.size)
        if units.days is None:
            raise ValueError(
                f"{self!r} is a duration, but the samples have no dates. Give their dimension a "
                "time coordinate, or give a number of samples."
            )
        # The tolerance keeps a sample on a block's edge in the later block despite rounding.
        elapsed = (units.days - units.days[0] + 1e-9) / times.duration_in_days(self.size)
        return elapsed.astype(np.intp)[units.of_sample]


@dataclass(frozen=True, eq=False)
class Folds:
    """A fold 0, 1, ... for each sample in use, and the rule in words."""

    labels: IntArray
    rule: str


Rule = int | str | Blocks | Predictor
"""A checked ``cv=``; a Predictor holds fold labels."""


def read_rule(cv: Any, da: xr.DataArray, samples: Samples, what: str = "cv") -> Rule:
    """Check the argument called `what`, and match fold labels to the samples."""
    if isinstance(cv, Blocks) or (isinstance(cv, str) and cv == "loo"):
        return cv
    if is_whole(cv):
        if cv < 2:
            raise ValueError(f"{what}={cv!r} is too few folds. Give at least 2.")
        return int(cv)
    if np.ndim(cv) == 0:
        raise ValueError(f"{what} must be {_CHOICES}, not {cv!r}.")
    return match_values(da, cv, dim=samples.dim, align=samples.alignment, what=what)


def make_folds(rule: Rule, samples: Samples, rows: IntArray, seed: int) -> Folds:
    """Divide the samples at `rows`."""
    count = len(rows)
    labels: IntArray
    if isinstance(rule, int):
        units = Units.of(samples, rows)
        if rule > units.count and units.kind == "date":
            units = Units.ordered(count)  # a few waves of a survey cannot stay whole
        if rule > units.count:
            raise ValueError(
                f"There are too few samples for {rule} folds: {units} in use. Use fewer folds."
            )
        labels = np.random.default_rng(seed).permutation(units.count)[units.of_sample] % rule
        words = f"{rule} shuffled folds"
    elif isinstance(rule, str) and samples.groups is not None:
        labels, words = Units.of(samples, rows).of_sample, "leave one group out"
    elif isinstance(rule, str):
        labels, words = np.arange(count), "leave-one-out"
    elif isinstance(rule, Blocks):
        units = Units.in_time(samples, rows)
        labels = pd.factorize(rule.label(units), sort=True)[0]
        unit = "sample" if units.count == count else "date"
        size = counted(rule.size, unit) if is_whole(rule.size) else rule.size
        words = f"leave out blocks of {size}"
    else:
        if rule.missing[rows].any():
            raise ValueError(f"{rule.name} has missing fold labels. Give every sample a fold.")
        labels = pd.factorize(rule.values[rows])[0]
        words = f"{labels.max() + 1} given folds"
    if not 2 <= (made := int(labels.max()) + 1) <= MOST_FOLDS:
        raise ValueError(
            f"The rule '{words}' makes {counted(made, 'fold')} of {count:,} samples, "
            f"and the limits are 2 and {MOST_FOLDS:,}. Give a number of folds, such as 10."
        )
    return Folds(labels, words)
