"""The error to expect from earlier errors: an autoregression in the Hilbert space (Bosq 2000).

At each lead, a cell's error is regressed on its own past and on the leading modes of the latest
error. A fit absorbs the slow errors of its training data and not those of later data, so the
autoregression runs around the errors' recent level, as far as that has lately helped: an intercept
correction (Clements and Hendry 1996).

What all cells share is worked out from some picked cells, so that the rest can go strip by strip.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, split_evenly
from hsfd.forecasting.ridge import ROUNDS, Ridge, autocorrelation, redundancy
from hsfd.forecasting.time_steps import TimeSteps
from hsfd.sbf.estimating_equation import spans

_MODES = 32

# Half-lives, in steps or cycles: of a level, short enough to follow a shift within days, and of
# the evidence for trusting it.
LEVEL, EVIDENCE = 3, 7

# Longer leads share the next of these. Past the last, the history is of no use.
_LEADS = np.array([*range(17), 24, 32, 48, 64, 96, 128, 192, 256, 384, 0])

_LEAST_PAIRS = 8

# Of the mean spread. A cell that has hardly varied must not sway the others when it does.
_LEAST_SCALE = 0.03


@dataclass(frozen=True, eq=False)
class HilbertAR:
    """How errors carry over, as learned from training errors.

    Attributes
    ----------
    errors, time
        ``(n, cells)`` in flat coordinates with NaN in gaps, run by run in time order.
    scales, rho
        ``(cells,)``: the spread, NaN without errors, and the lag-1 autocorrelation.
    picked, modes
        m of the cells, and their k leading modes ``(m, k)``.
    variances, noise
        Along each mode ``(k,)``, and along any other direction.
    """

    errors: FloatArray
    time: TimeSteps
    scales: FloatArray
    rho: FloatArray
    picked: IntArray
    modes: FloatArray
    variances: FloatArray
    noise: float
    _operators: dict[int, "Operator | None"] = field(default_factory=dict)

    @classmethod
    def of(cls, errors: FloatArray, time: TimeSteps) -> Self:
        """Take in-sample errors ``(n, cells)``, in any order."""
        if (np.diff(time.order) < 0).any():
            errors, time = errors[time.order], time[time.order]
        counts, squares, products = np.empty((3, errors.shape[1]))
        adjacent = np.diff(time.keys) == 1
        for cells in strips(errors):
            values = errors[:, cells].astype(np.float64)
            seen = values == values
            values[~seen] = 0
            pairs = np.count_nonzero((seen[1:] & seen[:-1])[adjacent], axis=0)
            counts[cells] = seen.sum(axis=0)
            squares[cells] = np.einsum("tc,tc->c", values, values) / counts[cells].clip(1)
            products[cells] = adjacent @ (values[1:] * values[:-1]) / pairs.clip(1)
        scales = np.sqrt(np.where(counts > 0, squares, np.nan))
        least = _LEAST_SCALE * np.nanmean(scales) + TINY
        picked = np.flatnonzero(counts > 0)
        if len(picked) > budgets.SAMPLED_CELLS:
            weights = counts[picked] * np.minimum(scales[picked], least) + TINY
            rng = np.random.default_rng(0)
            chances = weights / weights.sum()
            picked = np.sort(rng.choice(picked, budgets.SAMPLED_CELLS, False, chances))
        scales = np.maximum(scales, least)
        sample = np.nan_to_num(errors[:, picked] / scales[picked])
        variances, modes = np.linalg.eigh(sample.T @ sample / len(sample))
        count = min(_MODES, len(picked), max(len(sample) // 4, 1))
        noise = max(variances[:-count].sum() / max(len(picked) - count, 1), 1e-4)
        rho = (products / (squares + TINY)).clip(-0.99, 0.99)
        leading = modes[:, -count:], variances[-count:].clip(noise)
        return cls(errors, time, scales, rho, picked, *leading, noise)

    def history(self, errors: FloatArray, time: TimeSteps) -> "History":
        """Take the errors ``(n, m)`` of the picked cells. Each row must have some."""
        return History(self, errors / self.scales[self.picked], time)

    def expected(
        self, errors: FloatArray, past: TimeSteps, wanted: TimeSteps, lead: int
    ) -> FloatArray:
        """Return the errors to expect in the `wanted` rows, after errors ``(n, cells)``."""
        result = np.zeros((len(wanted), errors.shape[1]))
        if len(seen := np.flatnonzero(~np.isnan(errors[:, self.picked]).all(axis=1))):
            errors = errors[seen]
            plan = self.history(errors[:, self.picked], past[seen]).plan(wanted, lead)
            result[plan.rows] = plan(errors, np.arange(errors.shape[1]))
        return result

    def operator(self, lead: int) -> "Operator | None":
        """Return the regression at a lead, if the training errors span it."""
        if lead not in self._operators:
            self._operators[lead] = Operator.of(self.training, lead)
        return self._operators[lead]

    @cached_property
    def training(self) -> "History":
        """The training errors as a history."""
        return self.history(self.errors[:, self.picked], self.time)

    @cached_property
    def loadings(self) -> FloatArray:
        """``(k, cells)``: the modes, extended to all cells."""
        weights = (np.nan_to_num(self.training.sample) @ self.modes / self.variances).T
        parts = [weights @ np.nan_to_num(self.errors[:, cells]) for cells in strips(self.errors)]
        return np.nan_to_num(np.hstack(parts) / len(self.errors) / self.scales)

    def completed(self, values: FloatArray) -> FloatArray:
        """Fill the gaps in standardised errors ``(n, cells)``, and keep their spread.

        A gap borrows another row of its cell, and is then kriged to agree with the rest of its own.
        """

        def borrowed(part: FloatArray) -> FloatArray:
            missing = np.isnan(part)
            shifted = (np.arange(len(part))[:, None] + len(part) // 2) % (~missing).sum(0).clip(1)
            rows = np.take_along_axis(np.argsort(missing, axis=0, kind="stable"), shifted, axis=0)
            return np.take_along_axis(part, rows, axis=0)

        if not (gaps := np.isnan(values) & ~np.isnan(self.scales)).any():
            return values
        sample, filled = values[:, self.picked], values.copy()
        innovations = self.scores(sample - borrowed(sample))
        for cells in strips(values):
            guess = borrowed(values[:, cells]) + innovations @ self.loadings[:, cells]
            np.copyto(filled[:, cells], guess, where=gaps[:, cells])
        return filled

    def scores(self, sample: FloatArray) -> FloatArray:
        """Return the expected scores ``(n, k)`` of standardised picked cells with gaps."""
        seen, signal = ~np.isnan(sample), self.variances - self.noise
        scores = np.where(seen, sample, 0) @ self.modes
        gappy, prior = np.flatnonzero(~seen.all(axis=1)), np.diag(self.noise / (signal + TINY))
        for part in split_evenly(len(gappy), budgets.CACHE_VALUES // self.modes.size):
            rows = gappy[part]
            gram = (self.modes.T * seen[rows, None]) @ self.modes + prior
            scores[rows] = np.linalg.solve(gram, scores[rows, :, None])[..., 0]
        return scores


class Origins(NamedTuple):
    """The rows of a history that some forecasts start from.

    They are the latest, the one just before it or else itself, and for each cycle the latest in
    the forecast's phase, with its weight.
    """

    latest: IntArray
    previous: IntArray
    cycles: list[tuple[IntArray, FloatArray]]

    def in_runs(self, width: int) -> Iterator[tuple[slice, "Origins"]]:
        """Yield runs of the forecasts that suit the cache with `width` cells, and their origins."""
        for run in split_evenly(len(self.latest), budgets.STRIP_VALUES // (2 * width or 1)):
            cycles = [(rows[run], weights[run]) for rows, weights in self.cycles]
            yield run, Origins(self.latest[run], self.previous[run], cycles)


@dataclass(frozen=True, eq=False)
class Past:
    """The standardised errors ``(n, t)`` of some `cells` in a history, with their gaps filled."""

    time: TimeSteps
    cells: IntArray
    errors: FloatArray
    _cycles: dict[int, FloatArray] = field(default_factory=dict)

    @cached_property
    def level(self) -> FloatArray:
        """``(n, t)``: their recent mean."""
        return self.time.mean(self.errors, LEVEL)

    def feature(self, number: int, origins: Origins) -> FloatArray:
        """Return the latest error, its latest change, or after those each cycle's level."""
        if number < 2:
            latest = self.errors[origins.latest]
            return latest - self.errors[origins.previous] if number else latest
        if number not in self._cycles:
            self._cycles[number] = self.time.phases[number - 2].mean(self.errors, LEVEL)
        rows, weights = origins.cycles[number - 2]
        return self._cycles[number][rows] * weights

    def combined(
        self, first: FloatArray | float, others: FloatArray, origins: Origins
    ) -> FloatArray:
        """Add up the features, times their coefficients."""
        result = first * self.feature(0, origins)
        for number in map(int, np.flatnonzero(others)):
            result += others[number] * self.feature(number + 1, origins)
        return result


@dataclass(frozen=True, eq=False)
class History:
    """The standardised errors ``(n, m)`` of the picked cells, and when they occurred."""

    ar: HilbertAR
    sample: FloatArray
    time: TimeSteps
    _gains: dict[int, FloatArray] = field(default_factory=dict)

    def past(self, errors: FloatArray, cells: IntArray) -> Past:
        """Prepare the errors ``(n, t)`` of any cells."""
        if np.array_equal(cells, self.ar.picked):
            return self.picked
        return self._filled(errors * (1 / self.ar.scales[cells]), cells)

    @cached_property
    def picked(self) -> Past:
        """The past of the picked cells."""
        return self._filled(self.sample.copy(), self.ar.picked)

    def _filled(self, values: FloatArray, cells: IntArray) -> Past:
        values[:, np.isnan(self.ar.scales[cells])] = 0
        if (missing := np.isnan(values)).any():
            # A gap gets the cell's own last error, and the innovations that the other cells bring.
            guess = self._carried(values, cells) + self._innovations @ self.ar.loadings[:, cells]
            values[missing] = guess[missing]
        return Past(self.time, cells, values)

    @cached_property
    def scores(self) -> tuple[FloatArray, FloatArray]:
        """``(n, k)``: of the errors and of their level."""
        return self.picked.errors @ self.ar.modes, self.picked.level @ self.ar.modes

    def origins(self, wanted: TimeSteps, lead: int) -> Origins:
        """Find what is known of some rows, `lead` steps before each."""
        latest = self.time.latest(wanted, lead)[0]
        previous, age = self.time.latest(self.time[latest], 1)
        cycles = []
        for period, phases, own in zip(
            wanted.periods, self.time.phases, wanted.phases, strict=True
        ):
            turns = math.ceil(lead / period)
            rows, ages = phases.latest(own, turns)
            cycles.append((rows, np.where(ages, 0.5 ** ((ages - turns) / LEVEL), 0)[:, None]))
        return Origins(latest, np.where(age == 1, previous, latest), cycles)

    def pairs(self, lead: int) -> tuple[IntArray, Origins]:
        """Return the rows that lie exactly `lead` steps after another, and their origins."""
        rows = np.flatnonzero(self.time.latest(self.time, lead)[1] == lead)
        return rows, self.origins(self.time[rows], lead)

    def plan(self, wanted: TimeSteps, lead: int) -> "ForecastPlan":
        """Plan the forecasts of some rows, each from the latest row that `lead` allows."""
        ages = self.time.latest(wanted, lead)[1]
        leads = np.where(ages == lead, lead, _LEADS[np.searchsorted(_LEADS[:-1], ages)])
        parts = []
        for own in map(int, np.unique(leads[leads > 0])):
            if operator := self.ar.operator(own):
                rows = np.flatnonzero(leads == own)
                origins = self.origins(wanted[rows], min(own, int(ages[rows].min())))
                if own not in self._gains:
                    self._gains[own] = operator.gains(self)
                parts.append(Part(rows, operator, origins, self._gains[own][origins.latest]))
        return ForecastPlan(self, parts)

    def left(self, lead: int, errors: FloatArray, cells: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the rows that can be forecast at exactly `lead`, and their errors after that."""
        rows = self.pairs(lead)[0]
        plan = self.plan(self.time[rows], lead)
        rows = rows[plan.rows]
        expected = plan(errors, cells)
        return rows, np.subtract(errors[rows], expected, out=expected)

    @cached_property
    def _innovations(self) -> FloatArray:
        return self.ar.scores(self.sample - self._carried(self.sample, self.ar.picked))

    def _carried(self, values: FloatArray, cells: IntArray) -> FloatArray:
        """Predict each value from the last observed one in its cell, as an AR(1)."""
        order = self.time.order
        keys, values = self.time.keys[order], values[order]
        last = np.maximum.accumulate((values == values) * np.arange(len(keys))[:, None])[:-1]
        decay = self.ar.rho[cells].clip(0) ** (keys[1:, None] - keys[last])
        carried = np.zeros_like(values)
        carried[order[1:]] = decay * np.nan_to_num(np.take_along_axis(values, last, axis=0))
        return carried


@dataclass(frozen=True, eq=False)
class Operator:
    """The regression of standardised errors on those `lead` steps earlier.

    Attributes
    ----------
    shared, own
        The coefficients of `Past.feature`, and ``(cells,)`` each cell's for the first.
    ridge, coupling
        The regression on the latest scores, and its coefficients ``(k, cells)``.
    """

    lead: int
    ar: HilbertAR
    shared: FloatArray
    own: FloatArray
    ridge: Ridge
    coupling: FloatArray

    @classmethod
    def of(cls, training: History, lead: int) -> Self | None:
        """Fit the shared coefficients and the penalty to the picked cells, and then every cell."""
        ar, (rows, origins) = training.ar, training.pairs(lead)
        if len(rows) < max(_LEAST_PAIRS, lead):
            return None
        scores, targets = training.scores[0][origins.latest], training.picked.errors[rows]
        features = left = np.stack(
            [training.picked.feature(k, origins) for k in range(2 + len(origins.cycles))]
        )
        groups = np.zeros(scores.shape[1], int)
        for _ in range(2):  # the second time, on what the modes cannot tell
            shared = _shared_coefficients(features, left, targets)
            rest = targets - np.tensordot(shared, features, 1)
            own = _shrunk(*_slopes(features[0], left[0], rest))
            ridge = Ridge.tuned(scores, groups, rest - own * features[0])
            left = ridge.residuals(features)

        found = np.empty((2, len(ar.scales)))
        moments = np.empty((2, scores.shape[1], len(ar.scales)))
        for cells in strips(ar.errors):
            past = training.past(ar.errors[:, cells], np.arange(cells.start, cells.stop))
            latest = past.feature(0, origins)
            rest = past.errors[rows] - past.combined(shared[0], shared[1:], origins)
            moments[..., cells] = ridge.coefficients(np.stack([rest, latest]))
            fitted = scores @ moments[..., cells]
            found[:, cells] = _slopes(latest, latest - fitted[1], rest - fitted[0])
        slopes = _shrunk(*found)
        coupling = moments[0] - moments[1] * slopes
        return cls(lead, ar, shared, shared[0] + slopes, ridge, coupling)

    def plain(self, history: History, past: Past, origins: Origins) -> FloatArray:
        """Forecast the errors of some cells, as if their level were 0."""
        result = past.combined(self.own[past.cells], self.shared[1:], origins)
        result += history.scores[0][origins.latest] @ self.coupling[:, past.cells]
        return result

    def correction(self, history: History, past: Past, latest: IntArray) -> FloatArray:
        """Return what `plain` would miss of errors that kept their level in the `latest` rows."""
        missed = past.level[latest] * (1 - self.own[past.cells] - self.shared[2:].sum())
        return missed - history.scores[1][latest] @ self.coupling[:, past.cells]

    def gains(self, history: History) -> FloatArray:
        """``(n, 1)``: the share of the level that would have served best, up to each row."""
        evidence, size = self._evidence(history).T[..., None]
        return np.asarray((evidence - self._chance) / (size + TINY)).clip(0, 1)

    @cached_property
    def _chance(self) -> float:
        """The evidence that the training errors give by chance: two standard deviations."""
        return 2 * float(self._evidence(self.ar.training)[:, 0].std())

    def _evidence(self, history: History) -> FloatArray:
        """``(n, 2)``: the recent moments for regressing what is left on what the level adds."""
        rows, origins = history.pairs(self.lead)
        moments, past = np.zeros((len(history.time), 2)), history.picked
        for run, own in origins.in_runs(len(past.cells)):
            left = past.errors[rows[run]] - self.plain(history, past, own)
            added = self.correction(history, past, own.latest)
            moments[rows[run]] = np.column_stack([np.vecdot(left, added), np.vecdot(added, added)])
        return history.time.mean(moments, EVIDENCE)


class Part(NamedTuple):
    """The rows that one operator forecasts."""

    rows: IntArray
    operator: Operator
    origins: Origins
    gains: FloatArray


@dataclass(frozen=True, eq=False)
class ForecastPlan:
    """Planned forecasts, lead by lead."""

    history: History
    parts: list[Part]

    @cached_property
    def rows(self) -> IntArray:
        """Those of the wanted rows that get a forecast, lead by lead."""
        return np.concatenate([np.arange(0), *(part.rows for part in self.parts)])

    def __call__(self, errors: FloatArray, cells: IntArray) -> FloatArray:
        """Return the expected errors in `rows`, from the history's errors ``(n, t)`` at `cells`."""
        history, ar = self.history, self.history.ar
        result = np.empty((len(self.rows), len(cells)))
        places = spans([len(part.rows) for part in self.parts])
        # If all cells are picked, their past is known already.
        cuts = strips(errors) if len(cells) > budgets.SAMPLED_CELLS else [slice(None)]
        for strip in cuts if self.parts else ():
            past = history.past(errors[:, strip], cells[strip])
            scales = np.nan_to_num(ar.scales[past.cells])
            for place, (_, operator, origins, gains) in zip(places, self.parts, strict=True):
                for run, own in origins.in_runs(len(scales)):
                    found = operator.plain(history, past, own)
                    if gains[run].any():
                        found += gains[run] * operator.correction(history, past, own.latest)
                    np.multiply(found, scales, out=result[place, strip][run])
        return result


def strips(errors: FloatArray) -> list[slice]:
    """Cut the cells of ``(n, cells)`` into runs that suit the cache."""
    return split_evenly(errors.shape[1], max(budgets.STRIP_VALUES // len(errors), 64))


def _slopes(feature: FloatArray, left: FloatArray, targets: FloatArray) -> FloatArray:
    """Regress each column on its own feature; ``(2, t)``, the slopes and their variances."""
    information = np.einsum("tc,tc->c", left, feature) + TINY
    slopes = np.einsum("tc,tc->c", left, targets) / information
    terms = left * (targets - slopes * left)
    squares = np.einsum("tc,tc->c", terms, terms) + TINY
    rho = np.einsum("tc,tc->c", terms[1:], terms[:-1]) / squares
    return np.stack([slopes, redundancy(rho) * squares / information / information])


def _shrunk(slopes: FloatArray, variances: FloatArray) -> FloatArray:
    """Let cells differ from the shared coefficient by as much as chance cannot explain."""
    spread = max(np.average(slopes**2 - variances, weights=1 / (1 + variances)), 0)
    return np.asarray(slopes * spread / (spread + variances))


def _shared_coefficients(features: FloatArray, left: FloatArray, targets: FloatArray) -> FloatArray:
    """Regress targets ``(n, m)`` on features ``(p, n, m)``, of which other terms leave `left`.

    The ridge is adaptive (Frommlet and Nuel 2016), and drops what is within two standard errors.
    """
    # Cells may differ in their first coefficient, and that must not pass for a longer lag.
    moments = np.einsum("ptc,tc->pc", left, features[0])
    left = np.concatenate([left[:1], left[1:] - moments[1:, None] / (moments[0] + TINY) * left[0]])
    flat = left.reshape(len(left), -1)
    gram, moments = flat @ features.reshape(flat.shape).T, flat @ targets.ravel()
    diagonal = np.diag(gram).clip(0) + TINY
    coefficients = np.linalg.solve(gram + np.diag(diagonal * 1e-9), moments)
    terms = np.vecdot(left, targets - np.tensordot(coefficients, features, 1))
    noise = [redundancy(autocorrelation(row)) * np.vdot(row, row) for row in terms] / diagonal
    # A fit by weekday or month leaves errors that repel each other, but only in its own samples.
    coefficients[2:] = coefficients[2:].clip(0)
    for _ in range(ROUNDS):
        penalties = noise / (coefficients**2 + 1e-20) + diagonal * 1e-9
        coefficients = np.linalg.solve(gram + np.diag(penalties), moments)
    return np.where(np.abs(coefficients) > 1e-6, coefficients, 0)
