"""The error to expect from earlier errors: an autoregression in the Hilbert space (Bosq 2000).

Each lead has its own regression. A fit absorbs the slow errors of its training data and not those
of later data, so the regression runs around the errors' recent level, as far as that has lately
helped: an intercept correction (Clements and Hendry 1996).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, as_run, split_evenly
from hsfd.forecasting.features import History, Origins, Past
from hsfd.forecasting.modes import Modes
from hsfd.forecasting.regression import SIGNIFICANT, Operator
from hsfd.forecasting.time_steps import TimeSteps
from hsfd.streaming.draws import add_by_cell, read_cells

# The half-life, in steps, of what recent forecasts show about the level and the spread.
EVIDENCE = 7

NO_HISTORY, ONE_STEP = range(0), range(1, 2)

# Each short lead has its own operator, and longer ones share one up to the next of these.
_SHORT = 16
_LEADS = np.array([*range(_SHORT + 2), 25, 33, 49, 65, 97, 129, 193, 257, 385])


@dataclass(frozen=True, eq=False)
class HilbertAR:
    """How errors carry over, as learned from the training errors of `modes`, at `time`."""

    modes: Modes
    time: TimeSteps
    _operators: dict[range, Operator | None] = field(default_factory=dict)

    def forecast(
        self,
        predictions: Any,
        time: TimeSteps,
        responses: Any,
        known: IntArray,
        wanted: IntArray,
        lead: int,
    ) -> tuple[Any, "Plan"]:
        """Add the errors to expect to the `wanted` rows of predictions ``(m, *shape)`` at `time`.

        The `responses` are those of the `known` rows. Predictions in memory are changed in place,
        and of chunks only the picked cells are read now.
        """
        sample = read_cells(responses, self.modes.picked)
        sample = sample - read_cells(predictions, self.modes.picked)[as_run(known)]
        is_empty, order = np.isnan(sample[:, 0]), time[known].order
        is_empty[is_empty] = np.isnan(sample[is_empty]).all(axis=1)
        rows = order[~is_empty[order]]
        history = History(self.modes, sample[as_run(rows)], time[known[rows]], rows)
        plan = self._plan(history, _by_lead(history.time, time[wanted], int(lead)))
        if plan.parts:
            predictions = add_by_cell(predictions, wanted[plan.rows], plan, responses, known)
        return predictions, plan

    def whole(self, errors: FloatArray) -> History:
        """Take errors in the training rows as a history."""
        sample = read_cells(errors, self.modes.picked)
        return History(self.modes, sample, self.time, np.arange(len(errors)))

    def within(self, history: History, leads: range = ONE_STEP) -> "Plan":
        """Plan the forecasts of a history's own rows."""
        return self._plan(history, {leads: history.pairs(leads)})

    def operator(self, leads: range) -> Operator | None:
        """Return the regression at some leads, if the training errors span them."""
        if leads not in self._operators:
            self._operators[leads] = Operator.of(self._training, leads)
        return self._operators[leads]

    @cached_property
    def _training(self) -> History:
        return self.whole(self.modes.errors)

    def _plan(self, history: History, groups: dict[range, tuple[IntArray, Origins]]) -> "Plan":
        parts = []
        for leads, (rows, origins) in groups.items():
            if operator := self.operator(leads):
                parts.append(Part(operator, rows, origins, self._gains(history, operator, origins)))
        return Plan(history, parts)

    def _gains(self, history: History, operator: Operator, origins: Origins) -> FloatArray:
        """Return the share of the level that has lately served best, less what chance gives."""
        if operator.leads.start <= _SHORT:  # a shift shows first one step ahead
            operator = self.operator(ONE_STEP) or operator
        # Not a standard deviation: in their own samples, the leading modes seem to persist.
        chance = SIGNIFICANT * np.sqrt(np.mean(_evidence(self._training, operator)[0] ** 2))
        evidence, size = _evidence(history, operator)[:, origins.latest]
        return np.asarray(((evidence - chance) / (size + TINY)).clip(0, 1))


def _evidence(history: History, operator: Operator) -> FloatArray:
    """``(2, n)``: recent moments, to regress what forecasts miss on what the level would add.

    They are those of the modes, which stand for all cells.
    """
    if operator.leads in history.evidence:
        return history.evidence[operator.leads]
    rows, origins = history.pairs(operator.leads[:1])
    scores, matrix = history.scores, operator.on_scores
    plain = scores.add_features(scores.feature(0, origins) @ matrix, operator.shared, origins)
    missed = np.subtract(scores.values[as_run(rows)], plain, out=plain)
    added = history.score_level[origins.latest] @ (operator.free * np.eye(len(matrix)) - matrix)
    moments = np.zeros((len(history.time), 2))
    moments[rows] = np.column_stack([np.vecdot(missed, added), np.vecdot(added, added)])
    return history.evidence.setdefault(operator.leads, history.time.mean(moments, EVIDENCE).T)


def _by_lead(
    past: TimeSteps, wanted: TimeSteps, lead: int
) -> dict[range, tuple[IntArray, Origins]]:
    """Group the wanted rows by their distance from the latest past row that `lead` allows."""
    if not len(past) or lead > int(wanted.steps.max(initial=0)):
        return {}
    latest, ages = past.latest(wanted, lead)
    groups = {range(lead, lead + 1): ages == lead}
    for place in np.unique(np.searchsorted(_LEADS, ages[ages > lead], side="right")):
        if place < len(_LEADS):
            start, stop = _LEADS[place - 1 : place + 1]
            groups[range(start, stop)] = (ages > lead) & (start <= ages) & (ages < stop)
    rows = {leads: np.flatnonzero(flags) for leads, flags in groups.items() if flags.any()}
    return {leads: (own, Origins(past, latest[own], wanted[own])) for leads, own in rows.items()}


class Part(NamedTuple):
    """The `rows` that one operator forecasts, and the share of the level that each follows."""

    operator: Operator
    rows: IntArray
    origins: Origins
    gains: FloatArray

    def expected(self, history: History, past: Past, cells: IntArray | slice) -> FloatArray:
        """Return the errors to expect in some cells of a history, given their `past`."""
        operator, origins = self.operator, self.origins
        coupling, own = operator.coupling[:, cells], operator.own[cells]
        result, latest = history.scores.feature(0, origins) @ coupling, past.feature(0, origins)
        for run in split_evenly(len(result), budgets.STRIP_VALUES // (4 * len(own))):
            result[run] += own * latest[run]
        if len(shifted := np.flatnonzero(self.gains)):
            rows = origins.rows[shifted]
            added = past.level[rows] * (operator.free - own) - history.score_level[rows] @ coupling
            result[shifted] += self.gains[shifted, None] * added
        return past.add_features(result, operator.shared, origins)


@dataclass(frozen=True, eq=False)
class Plan:
    """Forecasts from a history, which can be carried out in any cells."""

    history: History
    parts: list[Part]

    @cached_property
    def rows(self) -> IntArray:
        """Those of the wanted rows that get a forecast, part by part."""
        return np.concatenate([np.arange(0), *(part.rows for part in self.parts)])

    def __call__(self, errors: FloatArray, cells: IntArray) -> FloatArray:
        """Return the expected errors in `rows`, from the history's errors ``(n, t)`` at `cells`."""
        past = self.history.past(errors, cells)
        found = [part.expected(self.history, past, as_run(cells)) for part in self.parts]
        return found[0] if len(found) == 1 else np.vstack([errors[:0], *found])

    def left(self, errors: FloatArray, cells: IntArray) -> FloatArray:
        """Return what it misses of `errors`, if it forecasts the history's own rows."""
        expected = self(errors, cells)
        return np.subtract(errors[as_run(self.rows)], expected, out=expected)
