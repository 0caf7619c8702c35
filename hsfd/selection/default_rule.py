"""The default rule: the search for the candidates with the lowest `criterion`."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import product

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.problem.dependence import Units
from hsfd.selection.criterion import Noise, cell_weights
from hsfd.selection.gram_factor import narrow
from hsfd.selection.partial_residuals import Group, PartialResiduals, RunningFit
from hsfd.selection.search import (
    NARROWEST_SCANNED,
    TIE,
    Choice,
    Selection,
    downhill,
    trial_table,
)
from hsfd.terms.model import Model
from hsfd.terms.term import Tuning

# A search settles within this many sweeps, unless it goes in circles.
_MOST_SWEEPS = 4
# Says that differ by less than this factor are not worth another search.
_SAME_SAY = 2


def by_default_rule(
    model: Model, factor: FloatArray, units: Units, *, full: bool, scale: float = 1
) -> Selection:
    """Choose each term's candidate, given a centred Gram factor; with `full`, try every mix.

    The errors are reported times `scale`.
    """
    fit = RunningFit(model)
    # The longer the record, the fewer columns the search works on.
    fewest = np.clip(budgets.BATCH_VALUES // len(factor), 4, 8)
    width = int(np.clip(budgets.NARROWED_VALUES // len(factor), fewest, 32))

    def begin(columns: FloatArray) -> _Search:
        return _Search(fit.restarted(narrow(columns, width)), units)

    search = begin(factor)
    says, _ = cell_weights(factor, search.fit.fitted, model.weights)
    if says.min() == 1:
        search = search.completed()
    else:
        search = begin(factor * np.sqrt(says)).completed()
        # The first fit is coarse, and what it misses of a strong effect passes for noise.
        better, noise = cell_weights(factor, search.fit.fitted, model.weights)
        if (np.maximum(better, says) > _SAME_SAY * np.minimum(better, says)).any():
            says, search = better, begin(factor * np.sqrt(better)).completed()
        if says.min() < 1:  # the error is reported for all the noise
            scale *= noise.sum() / (says @ noise)
    if full:
        search.try_every_combination()
    return search.selection(model, scale)


class _Search:
    """Improves one term at a time, and measures the noise on the fit that it has reached."""

    def __init__(self, fit: RunningFit, units: Units) -> None:
        self.fit, self._units = fit, units
        self._total = float(np.square(fit.residuals).sum())
        # Rounding must not choose a narrow candidate when a smoother one fits perfectly too.
        self._rounding = TIE * self._total
        # For each term, the scores of the candidates tried at its latest visit.
        self._scores: dict[int, dict[Choice, float]] = {}
        fit.sweep()
        self._measure_noise()

    def completed(self) -> "_Search":
        """Return the search at its end.

        Along ordered samples, detail that a smooth fit misses looks like serial noise, and the
        criterion then sees no gain in fitting it. So a rival takes the noise for independent, and
        goes on if Schwarz's criterion prefers its fit.
        """
        self._sweep(scan=True)
        self._settle()
        if not self._noise.between:
            return self
        rival = copy(self)
        rival.fit, rival._scores = self.fit.copy(), {}
        rival._noise = replace(self._noise, cost=math.log(self._units.count) / 2, between=0.0)
        if not rival._sweep(scan=True) or self._schwarz() <= rival._schwarz():
            return self
        rival._settle()
        return rival

    def _settle(self) -> None:
        """Measure the noise and search again, until that gains nothing."""
        for _ in range(_MOST_SWEEPS):
            self._measure_noise()
            if not self._sweep(scan=False):
                break

    def _sweep(self, *, scan: bool) -> bool:
        """Give each term its best candidate, and tell whether any gained as much as a df costs."""
        fit, gained = self.fit, False
        # A window with a handful of samples is slow to try; a walk may still lead there.
        narrowest = max(NARROWEST_SCANNED, 3 / len(fit.weights)) if scan else None
        fit.refit_unpenalised()
        for group in fit.groups:
            partial = fit.without(group)
            for term in group.terms:
                present, score = fit.choice[term], self._scorer(term, group, partial)
                fit.choice[term] = downhill(fit.terms[term].drafts, present, score, narrowest)
                error = score(fit.choice[term])
                gained |= self._is_gain(score(present), error)
                if not scan:
                    gained |= self._lighten(term, group, partial, error)
            fit.refit(group, partial)
        return gained

    def _is_gain(self, before: float, after: float) -> bool:
        """Tell whether the criterion fell by what a degree of freedom costs."""
        return before > after * (1 + 2 / len(self.fit.weights))

    def _lighten(self, term: int, group: Group, partial: PartialResiduals, error: float) -> bool:
        """Give a term its next lighter penalty, if that gains on the present `error`."""
        fit = self.fit
        heavy, present, scores = fit.terms[term], fit.choice[term], self._scores[term]
        if not heavy.drafts.lighter or math.isinf(error):
            return False
        theta = partial.solve(*fit.members(group))[heavy[present]]
        if heavy[present].shrinkage(theta) < error:  # it takes less than one sample's noise
            return False
        fit.terms[term] = heavy.lightened()
        score = self._scorer(term, group, partial)
        best = downhill(fit.terms[term].drafts, present, score, None)
        if self._is_gain(error, score(best)):
            fit.choice[term] = best
            return True
        fit.terms[term], self._scores[term] = heavy, scores
        return False

    def try_every_combination(self) -> None:
        """Replace the choice by the best of all."""
        fit, scores = self.fit, dict[Choice, float]()
        if not fit.terms:
            return
        *outer, inner = (range(len(term.drafts.tunings)) for term in fit.terms)
        last = len(outer)
        group = next(group for group in fit.groups if last in group.terms)
        for others in product(*outer):
            fit.choice[:last] = others
            fit.sweep()
            score = self._scorer(last, group, fit.copy().without(group))
            scores |= {(*others, index): score(index) for index in inner}
        fit.choice[:] = min(scores, key=scores.__getitem__)
        fit.sweep()
        self._scores = {0: scores}

    def _scorer(self, term: int, group: Group, partial: PartialResiduals) -> Callable[[int], float]:
        """Return the criterion as a function of one term's candidate."""
        fit, noise, smoothers = self.fit, self._noise, self.fit.terms[term]
        before, after = fit.choice[:term], fit.choice[term + 1 :]
        others = fit.present([j for j in range(len(fit.terms)) if j != term])
        trace = fit.unpenalised.df + sum(each.trace(noise) for each in others)
        is_possible, members = all(each.is_supported for each in others), fit.members(group)
        scores = self._scores[term] = {}

        def score(index: int) -> float:
            if (choice := (*before, index, *after)) not in scores:
                scores[choice] = math.inf
                if is_possible and smoothers.is_usable(index):
                    own = members[group.terms.index(term)] = smoothers[index]
                    squares = max(partial.squares_after(*members), 0) + self._rounding
                    scores[choice] = noise.criterion(squares, trace + own.trace(noise))
            return scores[choice]

        return score

    def _trace(self, noise: Noise) -> float:
        """Return ``tr(H R)`` as the sum of the terms' own."""
        pairs = zip(self.fit.terms, self.fit.choice, strict=True)
        return self.fit.unpenalised.df + sum(term[index].trace(noise) for term, index in pairs)

    def _measure_noise(self) -> None:
        weights = self.fit.weights
        self._noise = Noise.of(self.fit.residuals, weights, self._units, self._total / len(weights))

    def _schwarz(self) -> float:
        """Return Schwarz's criterion, for residuals whose sums over units are an AR(1)."""
        fit, units = self.fit, self._units
        sums = units.sum(fit.residuals)
        innovations = np.vdot(sums, sums) * (1 - max(units.autocorrelation(sums), 0) ** 2)
        df = self._trace(Noise(units, fit.weights, np.ones(len(fit.weights))))
        return units.count * math.log(innovations + self._rounding) + math.log(units.count) * df

    def selection(self, model: Model, scale: float) -> Selection:
        """Describe the outcome, with the criterion multiplied by `scale`."""
        fit, units, chosen = self.fit, self._units, tuple(self.fit.choice)
        residuals = fit.residuals
        squares = float(np.vdot(residuals, residuals))
        error = scale * self._noise.criterion(squares, self._trace(self._noise))
        # Each visit scored its own state of the backfitting, so scores are compared within one.
        errors = {chosen: error}
        for scores in self._scores.values():
            if 0 < (own := scores.get(chosen, 0)) < math.inf:
                errors |= {choice: error * (score / own) for choice, score in scores.items()}

        def tunings(choice: Choice) -> list[Tuning]:
            rest = (term.drafts.tunings[i] for term, i in zip(fit.terms, choice, strict=True))
            return [t.draft.tunings[0] if t.spec.is_parametric else next(rest) for t in model.terms]

        table = trial_table(model, list(map(tunings, errors)), list(errors.values()))
        rho = units.autocorrelation(units.sum(residuals)) if self._noise.between else 0.0
        rule = f"generalised, on {units}"
        if rho > 0:
            rule += f" with an autocorrelation of {rho:.2f}"
        return Selection(tunings(chosen), table, rule, error, units.block_length(rho))
