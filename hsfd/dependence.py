"""Whether, and how, samples are ordered in time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hsfd.arrays import FloatArray, IntArray, is_monotonic
from hsfd.inputs import times
from hsfd.inputs.alignment import Samples
from hsfd.inputs.predictors import read_predictor

_TIME_NAMES = frozenset({"time", "t", "date", "year", "month", "week", "day", "hour", "step"})


@dataclass(frozen=True, eq=False)
class Timeline:
    """The order of some samples.

    Attributes
    ----------
    order
        Their positions, earliest first; the given order if nothing tells the time.
    days
        Their times in that order, if they have dates.
    is_serial
        Whether that order looks like time, so that neighbours may share their noise.
    """

    order: IntArray
    days: FloatArray | None
    is_serial: bool

    @classmethod
    def of(cls, samples: Samples, rows: IntArray) -> Self:
        """Order by the sample dimension's dates, or else by any other coordinate's or predictor's.

        Without dates, samples are serial if their dimension is named like time, or a predictor
        rises or falls along them as a trend does.
        """
        variables = samples.coords.variables
        names = sorted(variables, key=lambda name: name != samples.dim)
        dated = [
            read_predictor(str(name), samples.coords[name])
            for name in names
            if variables[name].dtype.kind == "M" or times.is_time(variables[name][:1].values)
        ]
        for column in [*dated, *samples.predictors.values()]:
            if column.kind == "time" and not column.missing[rows].any():
                days = times.to_days(column.values[rows], times.calendar_of(column.values))
                if np.ptp(days) > 0:
                    order = np.argsort(days, kind="stable")
                    return cls(order, days[order], True)
        numbers = [p.values[rows] for p in samples.predictors.values() if p.kind == "number"]
        is_serial = str(samples.dim).lower() in _TIME_NAMES or any(map(_is_trend, numbers))
        return cls(np.arange(len(rows)), None, is_serial)

    def is_trend(self, values: FloatArray) -> bool:
        """Tell whether a predictor only rises or falls in time, as a season does within a year."""
        return _is_trend(values[self.order])

    def unsorted(self, in_time_order: IntArray) -> IntArray:
        """Put values that are in time order back into the samples' own."""
        values = np.empty_like(in_time_order)
        values[self.order] = in_time_order
        return values


def _is_trend(values: FloatArray) -> bool:
    return is_monotonic(values) and bool(np.count_nonzero(np.diff(values)) > 1)
