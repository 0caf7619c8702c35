"""The steps of a backtest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs import times
from hsfd.inputs.labels import index_of
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.inputs.samples import Samples
from hsfd.messages import is_whole
from hsfd.problem.dependence import Units
from hsfd.selection.folds import Blocks


@dataclass(frozen=True)
class Rolling:
    """A backtest: from `start` on, predict each `step` by a fit on all that came before it.

    Parameters
    ----------
    start
        The first date to predict. A number is a label, such as a year, if the samples' own numbers
        span it, and otherwise counts the samples (or dates, where several share one) before it.
    step
        How often to refit: a number of samples or dates, a duration such as ``"7D"``, or calendar
        months, quarters or years, as in ``"MS"``, ``"2QS"`` or ``"YS"``.

    Examples
    --------
    >>> Rolling("2014-01-01", "7D")
    Rolling(start='2014-01-01', step='7D')
    """

    start: Any
    step: Any = 1

    def __post_init__(self) -> None:
        """Refuse what is not one start, or not a positive step."""
        if hasattr(self.start, "__array__"):  # a label taken from the data
            object.__setattr__(self, "start", np.asarray(self.start)[()])
        if np.ndim(self.start) or pd.isna(self.start):
            raise ValueError(f"Rolling needs one date or number to start at, not {self.start!r}.")
        if self._months:
            return
        try:
            object.__setattr__(self, "step", Blocks(self.step).size)
        except (TypeError, ValueError) as error:
            raise type(error)(str(error).replace("Blocks needs", "Rolling needs as step")) from None

    @property
    def _months(self) -> int:
        """The step in calendar months, or 0 if it is of another kind."""
        found = re.fullmatch(r"(\d*)([MQY])S", str(self.step))
        return int(found[1] or 1) * {"M": 1, "Q": 3, "Y": 12}[found[2]] if found else 0

    def label(self, samples: Samples, rows: IntArray) -> IntArray:
        """Number each sample's step: -1 before the start. Only those at `rows` need a date."""
        # A count includes the samples that are left out, as a slice of the response would.
        dated: IntArray = np.arange(samples.size)
        units = Units.in_time(samples, dated)
        if units.days is None and (own := Units.in_time(samples, rows)).days is not None:
            dated, units = rows, own
        is_number = np.asarray(self.start).dtype.kind in "iuf"
        places, start = (self._by_number if is_number else self._by_date)(samples, dated, units)
        first = int(np.searchsorted(places, start - 1e-9))
        if not 0 < first < units.count:
            raise ValueError(
                f"{self!r} leaves nothing to {'predict' if first else 'train on'}: the samples run "
                f"from {samples.locate(dated[units.order[0]])} to "
                f"{samples.locate(dated[units.order[-1]])}. Start between them."
            )
        if is_whole(self.step):
            steps = (np.arange(units.count) - first) // self.step
        elif units.days is None:
            raise ValueError(
                f"The step of {self!r} is a duration, but the samples have no dates. Give their "
                "dimension a time coordinate, or give a number of samples."
            )
        elif self._months:
            clock = next(own for own in _clocks(samples, dated, units) if own.kind == "time")
            years, months, _ = times.date_parts(times.local_clock(clock.values, clock.timezone))
            steps = (12 * (years - years[first]) + months - months[first]) // self._months
            steps[:first] = -1
        else:
            elapsed = units.days - units.days[first] if is_number else places - start
            steps = np.floor((elapsed + 1e-9) / times.duration_in_days(self.step)).astype(np.intp)
        labels = np.full(samples.size, -1)
        labels[dated] = steps.clip(-1)[units.of_sample]
        return labels

    def _by_number(
        self, samples: Samples, rows: IntArray, units: Units
    ) -> tuple[FloatArray, float]:
        """Return the units' labels, or else their positions, and the start among them."""
        start = float(self.start)
        for column in _clocks(samples, rows, units):
            if column.kind == "time":
                first, last = times.date_parts(column.values[[0, -1]])[0]
                if first < start <= last and start >= 1000:
                    raise ValueError(
                        f"The start of {self!r} may be a year or a count. Give it as a date, such "
                        f"as '{start:.0f}-01-01'."
                    )
            elif column.name in samples.coords and column.values[0] <= start <= column.values[-1]:
                return column.values, start
        if not start.is_integer():
            raise ValueError(f"The start of {self!r} is no label of the samples, and no count.")
        return np.arange(units.count, dtype=np.float64), start

    def _by_date(self, samples: Samples, rows: IntArray, units: Units) -> tuple[FloatArray, float]:
        """Return the units' days and the start's, on the samples' own clock."""
        for column in _clocks(samples, rows, units):
            if column.kind == "time":
                calendar = times.calendar_of(column.values)
                start = times.as_times(self.start, calendar)
                is_zoned = start.dtype.kind == "M" and pd.Timestamp(self.start).tz is not None
                if is_zoned and column.timezone is None:
                    raise times.mixed_zones("Dates such as the start", "the samples", None)
                clock = times.local_clock(column.values, column.timezone)
                if is_zoned:
                    start = times.local_clock(start, column.timezone)
                # The hour that a clock repeats must not run backwards.
                days = np.maximum.accumulate(times.to_days(clock, calendar))
                return days, float(times.to_days(start, calendar)[0])
        raise ValueError(
            f"{self!r} starts at a date, but the samples have none. Give their dimension a time "
            "coordinate, or start at a number."
        )


def _clocks(samples: Samples, rows: IntArray, units: Units) -> Iterator[Predictor]:
    """Yield the coordinates and predictors that rise from each unit to the next, by unit."""
    coords = sorted(samples.coords.items(), key=lambda item: item[0] not in samples.dims)
    stacks = [d for d in samples.dims if isinstance(index_of(samples.coords, d), pd.MultiIndex)]
    columns = [
        read_predictor(str(name), values).take(samples.positions(values.dims))
        for name, values in coords
        if values.ndim and name not in stacks
    ]
    firsts = rows[np.unique(units.of_sample, return_index=True)[1]]
    for column in (*columns, *samples.predictors.values()):
        own = column.take(firsts)
        is_usable = own.kind != "label" and own.values.ndim == 1 and not own.missing.any()
        if is_usable and (own.values[1:] > own.values[:-1]).all():
            yield own
