"""The error to expect from earlier errors: an autoregression in the Hilbert space (Bosq 2000).

At each lead, a cell's error is regressed on its own past and on the leading modes of the latest
error. A fit absorbs the slow errors of its training data and not those of later data, so the
autoregression runs around the errors' recent level, as far as that has lately helped: an intercept
correction (Clements and Hendry 1996).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, as_run, split_evenly
from hsfd.forecasting.modes import Modes, zero_gaps
from hsfd.forecasting.ridge import Ridge
from hsfd.forecasting.time_steps import Means, TimeSteps
from hsfd.sbf.estimating_equation import spans
from hsfd.streaming.draws import add_by_cell, read_cells, strips

# Half-lives, in steps or cycles: of a level, short enough to follow a shift within days, and of
# the evidence for trusting it.
LEVEL, EVIDENCE = 3, 7

# Many short leads are forecast at once, so these share the evidence at the first of their range.
_JUDGED_AT = dict.fromkeys(range(1, 8), 1) | dict.fromkeys(range(8, 17), 8)

# Longer leads share the next of these. Past the last, the history is of no use.
_LEADS = np.array([*range(17), 24, 32, 48, 64, 96, 128, 192, 256, 384, 0])

_LEAST_PAIRS = 8

# In standard errors: what counts as more than chance.
_SIGNIFICANT = 2


@dataclass(frozen=True, eq=False)
class HilbertAR:
    """How errors carry over, as learned from the training errors of `modes`, at `time`."""

    modes: Modes
    time: TimeSteps
    _operators: dict[int, "Operator | None"] = field(default_factory=dict)

    @classmethod
    def of(cls, errors: FloatArray, time: TimeSteps) -> Self:
        """Take in-sample errors ``(n, cells)``, run by run in time order."""
        return cls(Modes.of(errors, time.keys), time)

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
        plan = self._plan(history, time[wanted], lead)
        if plan.parts:
            predictions = add_by_cell(predictions, wanted[plan.rows], plan, responses, known)
        return predictions, plan

    def operator(self, lead: int) -> "Operator | None":
        """Return the regression at a lead, if the training errors span it."""
        if lead not in self._operators:
            self._operators[lead] = Operator.of(self.training, lead)
        return self._operators[lead]

    @cached_property
    def training(self) -> "History":
        """The training errors as a history."""
        return self.whole(self.modes.errors)

    def whole(self, errors: FloatArray) -> "History":
        """Take errors in the training rows as a history, with every row."""
        sample = read_cells(errors, self.modes.picked)
        return History(self.modes, sample, self.time, np.arange(len(errors)))

    def within(self, history: "History", lead: int) -> "Plan":
        """Plan the forecasts of a history's rows that lie exactly `lead` steps after another."""
        operator = self.operator(lead)
        return Plan(
            history, [self._part(history, operator, *history.pairs(lead))] if operator else []
        )

    def _plan(self, history: "History", wanted: TimeSteps, lead: int) -> "Plan":
        """Plan the forecasts of some rows, each from the latest row that `lead` allows."""
        if not len(history.rows) or lead > len(self.time):
            return Plan(history, [])
        latest, ages = history.time.latest(wanted, lead)
        leads = np.where(ages == lead, lead, _LEADS[np.searchsorted(_LEADS[:-1], ages)])
        parts = []
        for own in sorted({lead, *map(int, np.unique(leads[ages > lead]))} - {0}):
            if len(rows := np.flatnonzero(leads == own)) and (operator := self.operator(own)):
                origins = Origins(history.time, latest[rows], wanted[rows])
                parts.append(self._part(history, operator, rows, origins))
        return Plan(history, parts)

    def _part(
        self, history: "History", operator: "Operator", rows: IntArray, origins: "Origins"
    ) -> "Part":
        """Follow the share of the level that would have served best, less what chance gives."""
        judge = self.operator(_JUDGED_AT.get(operator.lead, operator.lead)) or operator
        # Not their standard deviation: in their own samples, the leading modes seem to persist.
        chance = _SIGNIFICANT * np.sqrt(np.mean(self.training.evidence(judge)[0] ** 2))
        evidence, size = history.evidence(judge)[:, origins.latest]
        gains = ((evidence - chance) / (size + TINY)).clip(0, 1)
        shifted, scores = np.flatnonzero(gains), history.scores.values[origins.rows]
        scores[shifted] -= gains[shifted, None] * history.score_level[origins.rows[shifted]]
        return Part(rows, operator, origins, scores, shifted, gains[shifted, None])


@dataclass(frozen=True, eq=False)
class Origins:
    """The latest `rows` of a history at `time` that forecasts of the `wanted` rows start from.

    Feature 0 of a forecast is the latest error, 1 is its latest change, and each further one is
    the level in the forecast's phase of a cycle, such as that of the last Mondays.
    """

    time: TimeSteps
    rows: IntArray
    wanted: TimeSteps

    @cached_property
    def latest(self) -> IntArray | slice:
        """What indexes the `rows`."""
        return as_run(self.rows)

    @cached_property
    def previous(self) -> IntArray:
        """The row one step before the latest, or else the latest itself."""
        return self.rows - (np.diff(self.time.keys, prepend=-2) == 1)[self.latest]

    @cached_property
    def cycles(self) -> list[tuple[IntArray, FloatArray]]:
        """For each cycle, the latest place in the forecast's phase, and its weight."""
        found, time, leads = [], self.time, self.wanted.keys - self.time.keys[self.rows]
        for period, past, own in zip(time.periods, time.phases, self.wanted.phases, strict=True):
            places, ages = past.latest(own, turns := -(-leads // period))
            found.append((places, np.where(ages, 0.5 ** ((ages - turns) / LEVEL), 0)[:, None]))
        return found


@dataclass(frozen=True, eq=False)
class Past:
    """Errors or scores ``(n, t)`` without gaps, run by run in time order."""

    time: TimeSteps
    values: FloatArray
    _cycles: dict[int, Means] = field(default_factory=dict)

    @cached_property
    def level(self) -> Means:
        """``(n, t)``: their recent mean."""
        return self.time.means(self.values, LEVEL)

    def feature(self, number: int, origins: Origins) -> FloatArray:
        """Return one of the features that `Origins` describes."""
        if number < 2:
            latest = self.values[origins.latest]
            return latest - self.values.take(origins.previous, axis=0) if number else latest
        if number not in self._cycles:
            self._cycles[number] = self.time.phases[number - 2].means(self.values, LEVEL)
        places, weights = origins.cycles[number - 2]
        return self._cycles[number][places] * weights

    def add_features(self, total: FloatArray, shared: FloatArray, origins: Origins) -> FloatArray:
        """Add the features after the first to `total`, times their `shared` coefficients."""
        for number in map(int, np.flatnonzero(shared)):
            total += shared[number] * self.feature(number + 1, origins)
        return total


@dataclass(frozen=True, eq=False)
class History:
    """The picked cells ``(n, m)`` in some `rows` of errors, run by run in time order."""

    modes: Modes
    sample: FloatArray
    time: TimeSteps
    rows: IntArray
    _evidence: dict[int, FloatArray] = field(default_factory=dict)

    def past(self, errors: FloatArray, cells: IntArray) -> Past:
        """Take the `rows` of the errors in any cells, and fill their gaps.

        A gap gets its cell's own last error, and the innovations that the other cells bring.
        """
        if np.array_equal(cells, self.modes.picked):
            return self.picked
        carried = self.modes.carried(errors[as_run(self.rows)], self.time.keys, cells)
        return self._filled(*carried, cells)

    def _filled(self, values: FloatArray, gaps: IntArray, cells: IntArray) -> Past:
        if len(gaps) and len(self.modes.loadings):
            guesses = self._innovations @ self.modes.loadings[:, cells]
            values.put(gaps, values.take(gaps) + guesses.take(gaps))
        return Past(self.time, values)

    @cached_property
    def _carried(self) -> tuple[FloatArray, IntArray]:
        return self.modes.carried(self.sample, self.time.keys, self.modes.picked)

    @cached_property
    def _innovations(self) -> FloatArray:
        """The scores of what is new in each row. A value that was carried has nothing new."""
        modes, values = self.modes, self._carried[0]
        steps, places = np.unique_inverse(np.diff(self.time.keys, prepend=-np.inf))
        new = (-(modes.rho[modes.picked].clip(0) ** steps[:, None]))[places]
        new[1:] *= values[:-1]
        new += values
        return modes.kriged(new, np.isnan(self.sample))

    @cached_property
    def picked(self) -> Past:
        """The past of the picked cells."""
        values, gaps = self._carried
        return self._filled(values.copy() if len(gaps) else values, gaps, self.modes.picked)

    @cached_property
    def scores(self) -> Past:
        """The past of the modes."""
        return Past(self.time, self.picked.values @ self.modes.weights)

    @cached_property
    def score_level(self) -> FloatArray:
        """``(n, k)``: their level in every row."""
        return self.scores.level[np.arange(len(self.time))]

    def pairs(self, lead: int) -> tuple[IntArray, Origins]:
        """Return the rows that lie exactly `lead` steps after another, and their origins."""
        latest, ages = self.time.latest(self.time, lead)
        rows = np.flatnonzero(ages == lead)
        return rows, Origins(self.time, latest[rows], self.time[rows])

    def evidence(self, operator: "Operator") -> FloatArray:
        """``(2, n)``: recent moments, to regress what forecasts miss on what the level would add.

        They are those of the scores, which stand for all cells.
        """
        if (lead := operator.lead) not in self._evidence:
            (rows, origins), matrix, scores = self.pairs(lead), operator.on_scores, self.scores
            plain = scores.values[origins.latest] @ matrix
            scores.add_features(plain, operator.shared, origins)
            left = np.subtract(scores.values[as_run(rows)], plain, out=plain)
            added = self.score_level[origins.latest] @ (
                operator.free * np.eye(len(matrix)) - matrix
            )
            moments = np.zeros((len(self.time), 2))
            moments[rows] = np.column_stack([np.vecdot(left, added), np.vecdot(added, added)])
            self._evidence[lead] = self.time.mean(moments, EVIDENCE).T
        return self._evidence[lead]


@dataclass(frozen=True, eq=False)
class Operator:
    """The regression of errors on those `lead` steps earlier.

    Attributes
    ----------
    own, shared
        ``(cells,)`` each cell's coefficient of the first feature, and those of the others.
    coupling, on_scores
        ``(k, cells)``: the coefficients of the latest scores. And ``(k, k)``: what these and `own`
        do to the scores themselves.
    leverage
        The share of a training error that fitting all these hides.
    """

    lead: int
    own: FloatArray
    shared: FloatArray
    coupling: FloatArray
    on_scores: FloatArray
    leverage: float

    @classmethod
    def of(cls, training: History, lead: int) -> Self | None:
        """Fit the shared coefficients and the penalty to the picked cells, and then every cell."""
        modes, (rows, origins) = training.modes, training.pairs(lead)
        if len(rows) < max(_LEAST_PAIRS, lead):
            return None
        scores, later = training.scores.values[origins.latest], as_run(rows)
        counts = len(rows), len(rows) * modes.independent_cells
        past, scales = training.picked, modes.scales[modes.picked]
        values = [past.feature(k, origins) for k in range(2 + len(origins.cycles))]
        picked = _Moments.of([*values, past.values[later]], scores, scales)
        inverse: FloatArray = np.zeros((scores.shape[1],) * 2)
        for _ in range(2):  # the second time, on what the modes cannot tell
            shared = _shared_coefficients(picked.partial(inverse), counts[1])
            every = picked.less(shared)
            own = _own_coefficients(every.partial(inverse), *counts)
            rest = past.values[later] - own * values[0]
            for number in np.flatnonzero(shared):
                rest -= shared[number] * values[number + 1]
            ridge = Ridge.tuned(scores, np.zeros(len(inverse), int), rest / scales)
            inverse = ridge.inverse

        def moments(cut: slice) -> _Moments:
            past = training.past(modes.errors[:, cut], np.arange(cut.start, cut.stop))
            rest = past.add_features(past.values[later].copy(), -shared, origins)
            return _Moments.of([past.feature(0, origins), rest], scores, modes.scales[cut])

        if len(modes.picked) < len(modes.scales):
            parts = zip(*map(moments, strips(modes.errors)), strict=True)
            every = _Moments(*(np.concatenate(each, axis=-1) for each in parts))
        own = _own_coefficients(every.partial(inverse), *counts)
        coupling = inverse @ (every.crossed[1] - own * every.crossed[0]) * zero_gaps(modes.scales)
        on_scores = (modes.vectors.T * own[modes.picked]) @ modes.vectors
        on_scores += coupling[:, modes.picked] @ modes.weights
        return cls(lead, own, shared, coupling, on_scores, ridge.df / len(rows))

    @property
    def free(self) -> float:
        """The share of a lasting level that the cycles do not carry forward."""
        return float(1 - self.shared[1:].sum())


class Part(NamedTuple):
    """The `rows` that one operator forecasts, and their latest `scores` around the level.

    The forecasts at `shifted` follow that level, by the `gains` ``(shifted, 1)``.
    """

    rows: IntArray
    operator: Operator
    origins: Origins
    scores: FloatArray
    shifted: IntArray
    gains: FloatArray

    def expected(self, past: Past, cells: IntArray | slice, level: FloatArray) -> FloatArray:
        """Return the errors to expect in some cells, given their `level` at the shifted origins."""
        operator, origins = self.operator, self.origins
        result, own = self.scores @ operator.coupling[:, cells], operator.own[cells]
        latest = past.feature(0, origins)
        for run in split_evenly(len(result), budgets.STRIP_VALUES // (4 * len(own))):
            result[run] += own * latest[run]
        if len(self.shifted):
            result[self.shifted] += self.gains * level * (operator.free - own)
        return past.add_features(result, operator.shared, origins)


@dataclass(frozen=True, eq=False)
class Plan:
    """Planned forecasts, lead by lead."""

    history: History
    parts: list[Part]

    @cached_property
    def rows(self) -> IntArray:
        """Those of the wanted rows that get a forecast, lead by lead."""
        return np.concatenate([np.arange(0), *(part.rows for part in self.parts)])

    def __call__(self, errors: FloatArray, cells: IntArray) -> FloatArray:
        """Return the expected errors in `rows`, from the history's errors ``(n, t)`` at `cells`."""
        past = self.history.past(errors, cells)
        places, columns = [part.origins.rows[part.shifted] for part in self.parts], as_run(cells)
        level = past.level[np.concatenate(places)] if any(map(len, places)) else errors[:0]
        pairs = zip(self.parts, spans(list(map(len, places))), strict=True)
        found = [part.expected(past, columns, level[own]) for part, own in pairs]
        return found[0] if len(found) == 1 else np.vstack([errors[:0], *found])

    def left(self, errors: FloatArray, cells: IntArray) -> FloatArray:
        """Return what it misses of `errors`, if it forecasts the history's own rows."""
        expected = self(errors, cells)
        return np.subtract(errors[as_run(self.rows)], expected, out=expected)


class _Moments(NamedTuple):
    """Each cell's products of p standardised columns: ``(p, p, t)``, and with the scores."""

    gram: FloatArray
    crossed: FloatArray

    @classmethod
    def of(cls, columns: list[FloatArray], scores: FloatArray, scales: FloatArray) -> Self:
        gram, factors = np.empty((len(columns), len(columns), len(scales))), 1 / scales
        for p, q in zip(*np.triu_indices(len(columns)), strict=True):
            gram[p, q] = gram[q, p] = np.einsum("tc,tc->c", columns[p], columns[q])
        factors[np.isnan(factors)] = 0
        crossed = np.stack([scores.T @ own for own in columns])
        return cls(gram * factors * factors, crossed * factors)

    def less(self, shared: FloatArray) -> Self:
        """Keep the first column, and the last less the `shared` multiples of the others."""
        pair = np.array([np.eye(len(self.gram))[0], [0, *-shared, 1]])
        gram = np.einsum("ap,bq,pqc->abc", pair, pair, self.gram)
        return type(self)(gram, np.einsum("ap,pkc->akc", pair, self.crossed))

    def partial(self, inverse: FloatArray) -> FloatArray:
        """Return the products that a ridge regression on the scores leaves."""
        return self.gram - np.einsum("pkc,qkc->pqc", self.crossed, inverse @ self.crossed)


def _shared_coefficients(gram: FloatArray, count: float) -> FloatArray:
    """Regress the last column on the inner ones in all cells, worth `count` independent values."""
    # Cells may differ in their first coefficient, and that must not pass for a longer lag.
    pooled = (gram[1:, 1:] - gram[1:, :1] * gram[:1, 1:] / (gram[0, 0] + TINY)).sum(axis=-1)
    inverse = np.linalg.inv(pooled[:-1, :-1] + np.eye(len(pooled) - 1) * 1e-9 * (1 + gram.max()))
    coefficients = inverse @ pooled[:-1, -1]
    variances = (pooled[-1, -1] - coefficients @ pooled[:-1, -1]) / count * inverse.diagonal()
    # A fit by weekday or month leaves errors that repel each other, but only in its own samples.
    coefficients[1:] = coefficients[1:].clip(0)
    return np.where(coefficients**2 > _SIGNIFICANT**2 * variances, coefficients, 0)


def _own_coefficients(gram: FloatArray, rows: int, count: float) -> FloatArray:
    """Regress the second column on the first. Cells differ by as much as chance cannot explain."""
    information = gram[0, 0].clip(0) + TINY
    mean = gram[0, 1].sum() / information.sum()
    mean *= mean**2 * count > _SIGNIFICANT**2
    slopes = gram[0, 1] / information
    variances = ((gram[1, 1] - slopes * gram[0, 1]).clip(0) / rows + TINY) / information
    spread = max(np.average((slopes - mean) ** 2 - variances, weights=information), 0)
    return np.asarray(mean + (slopes - mean) * spread / (spread + variances))
