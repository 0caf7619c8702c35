"""Searches over the terms' candidates: coordinate-wise (paper 5.1) or all combinations."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.basis import Basis, Constant
from hsfd.sbf.system import System
from hsfd.sbf.tabulation import Design, pool
from hsfd.selection import folds
from hsfd.selection.cross_validation import CrossValidation, GroupedCrossValidation
from hsfd.terms.model import Model
from hsfd.terms.term import Candidates, Tuning, no_choice

MOST_COMBINATIONS = 200_000

# Errors this close, as a fraction of the variance, differ only by rounding.
_TIE = 1e-10

_SCAN_STRIDE = 3

_MOST_TRIED = 1000

_SMALL_GAIN = 5

_NARROWEST_SCANNED = 0.04

_BINS = 256

_MOST_VALUES = 4096

_MOST_EXACT_SAMPLES = 100_000

_MANY_FOLDS = 25

_MANY_TERMS = 15

Choice = tuple[int, ...]
"""For each term, the position of a candidate among its own."""


class Search:
    """Tries combinations of candidates, and keeps their CV errors in `trials`.

    Among default candidates it prefers the smoother: each degree of freedom of a term raises
    the error that it compares by that term's fraction in `df_penalties`.
    """

    def __init__(
        self,
        by_term: Sequence[Candidates],
        validation: CrossValidation,
        *,
        df_penalties: Sequence[float] = (),
    ) -> None:
        self.trials: dict[Choice, float] = {}
        self._by_term, self._validation, self._df_penalties = by_term, validation, df_penalties
        self._rounding = _TIE * validation.variance + sys.float_info.min
        self._basis = cache(lambda term, index: by_term[term].basis_at(index))
        self._open = [
            term for term, candidates in enumerate(by_term) if len(candidates.tunings) > 1
        ]

    def bases(self, choice: Choice) -> list[Basis]:
        """Return the bases of a combination."""
        return [self._basis(term, index) for term, index in enumerate(choice)]

    def report(self, choice: Choice) -> dict[Choice, float]:
        """Return the CV error of every combination tried, that of `choice` among them."""
        self._best(choice, len(choice) - 1, [])
        drift = self._validation.drift(self.bases(choice))
        return {trial: error - drift for trial, error in self.trials.items()}

    def exhaustive(self) -> Choice:
        """Try every combination."""
        *outer, last = self._open or [len(self._by_term) - 1]
        ranges = [
            range(len(m.tunings)) if j in outer else [m.start] for j, m in enumerate(self._by_term)
        ]
        for choice in product(*ranges):
            if all(math.isfinite(self._alone(term, choice[term])) for term in outer):
                self._best(choice, last, range(len(self._by_term[last].tunings)))
        return self._lowest(self.trials)

    def coordinate_wise(self, choice: Choice, *, stride: bool, scan: bool = True) -> Choice:
        """Improve one term at a time until none moves: the CBS algorithm.

        With `stride`, ladders are not tried in full. They are scanned coarsely on the first sweep,
        if `scan`, and then walked downhill.
        """
        settled = visits = 0
        while settled < len(self._open):
            term = self._open[visits % len(self._open)]
            candidates, before = self._by_term[term], choice
            if stride and candidates.fractions is not None:
                if scan and visits < len(self._open):
                    choice = self._scan(choice, term, candidates.fractions)
                choice = self._descend(choice, term, candidates.fractions)
            else:
                choice = self._best(choice, term, range(len(candidates.tunings)))
            # A gain that is small beside a degree of freedom will not move the other terms.
            gain = 1 - self.trials[choice] / max(self.trials[before], self._rounding)
            unmoved = choice == before or abs(gain) < _SMALL_GAIN * min(
                self._df_penalties, default=0
            )
            settled, visits = (settled + 1 if unmoved else 1), visits + 1
        return choice

    def _alone(self, term: int, index: int) -> float:
        start = tuple(candidates.start for candidates in self._by_term)
        return self.trials[self._best(_replaced(start, term, index), term, [])]

    def _scan(self, choice: Choice, term: int, fractions: Sequence[float]) -> Choice:
        """Try the smoothest candidate of all, and every third fraction at the present degree."""
        tunings = self._by_term[term].tunings
        degree = tunings[choice[term]].degree
        scanned = [
            index
            for index, tuning in enumerate(tunings)
            if tuning.degree == degree
            and (index - choice[term]) % _SCAN_STRIDE == 0
            and fractions[index] >= _NARROWEST_SCANNED
        ]
        return self._best(choice, term, [0, *scanned])

    def _descend(self, choice: Choice, term: int, fractions: Sequence[float]) -> Choice:
        degrees = [tuning.degree for tuning in self._by_term[term].tunings]
        while True:
            here = choice[term]
            around = [i for i in (here - 1, here + 1) if 0 <= i < len(fractions)]
            better = self._best(choice, term, [i for i in around if degrees[i] == degrees[here]])
            if better == choice:
                # Local constants do best at a somewhat narrower bandwidth than local lines.
                aim = min(fractions[here], 1.0) * (0.7 if degrees[here] else 1.4)
                other = [i for i, degree in enumerate(degrees) if degree != degrees[here]]
                other.sort(key=lambda i: abs(math.log(fractions[i] / aim)))
                better = self._best(choice, term, other[:1])
            if better == choice:
                return choice
            choice = better

    def _best(self, choice: Choice, term: int, indices: Iterable[int]) -> Choice:
        """Return the best of `choice` and its variants in one term."""
        variants = list(dict.fromkeys([choice, *(_replaced(choice, term, i) for i in indices)]))
        variants[1:] = [v for v in variants[1:] if self._affordable(term, v[term])]
        new = [variant for variant in variants if variant not in self.trials]
        if new:
            candidates = [self._basis(term, variant[term]) for variant in new]
            errors = self._validation.errors(self.bases(choice), term, candidates)
            self.trials.update(zip(new, errors.tolist(), strict=True))
        return self._lowest(variants)

    def _affordable(self, term: int, index: int) -> bool:
        """Tell whether a candidate is the user's own, or else of a size that solves quickly."""
        candidates = self._by_term[term]
        if candidates.fractions is None:
            return True
        return self._basis(term, index).size <= max(
            _MOST_TRIED, self._basis(term, candidates.start).size
        )

    def _charge(self, choice: Choice) -> float:
        """Charge for the ladders' degrees of freedom, estimated from range over bandwidth."""
        return sum(
            df_penalty
            * (0.75 / candidates.fractions[index]) ** len(candidates.tunings[index].bandwidths)
            for candidates, index, df_penalty in zip(
                self._by_term, choice, self._df_penalties, strict=False
            )
            if candidates.fractions is not None
        )

    def _lowest(self, choices: Iterable[Choice]) -> Choice:
        """Return the first of the choices that tie for the lowest error."""
        errors = {c: self.trials[c] * (1 + self._charge(c)) for c in choices}
        good_enough = min(errors.values()) + self._rounding
        return next(choice for choice, error in errors.items() if error <= good_enough)


def _replaced(choice: Choice, term: int, index: int) -> Choice:
    return (*choice[:term], index, *choice[term + 1 :])


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen candidate of each term, and how it was found.

    Attributes
    ----------
    trials
        A row for each combination tried.
    block
        The length of the default rule's blocks, if it used any.
    is_exact
        Whether the errors are those that refitting would give.
    """

    tunings: Sequence[Tuning]
    trials: pd.DataFrame
    rule: str | None = None
    error: float | None = None
    block: int | None = None
    is_exact: bool = False

    @classmethod
    def given(cls, model: Model) -> "Selection":
        """Describe a model with nothing to choose."""
        return cls([term.candidates.tunings[0] for term in model.terms], trial_table(model, {}))


def trial_table(model: Model, trials: dict[Choice, float]) -> pd.DataFrame:
    """Return a row for each combination tried: its bandwidths, degrees and CV error."""
    choices = np.array(list(trials), dtype=int).reshape(len(trials), len(model.terms) + 1)
    columns: dict[str, np.ndarray] = {}
    for term, chosen in zip(model.terms, choices.T[1:], strict=True):
        tunings = term.candidates.tunings
        bandwidths = np.array([tuning.bandwidths for tuning in tunings])[chosen]
        for axis, values in enumerate(bandwidths.T):
            suffix = f"[{term.margins[axis].scale.name}]" if bandwidths.shape[1] > 1 else ""
            columns[f"bandwidth_{term.name}{suffix}"] = values
        if tunings[0].degree is not None:
            columns[f"degree_{term.name}"] = np.array([t.degree for t in tunings])[chosen]
    columns["cv_error"] = np.array(list(trials.values()), dtype=float)
    return pd.DataFrame(columns)


def pilot_system(model: Model) -> System:
    """Return the system of the starting candidates, for provisional fits."""
    bases = [term.draft.basis_at(term.draft.start) for term in model.terms]
    return System.build([Constant(), *bases], _draft_design(model))


def _is_long(model: Model) -> bool:
    """Tell whether folds hold so many samples that pooling equal values pays."""
    count = len(model.rows)
    return count > _BINS * folds.fold_count(count, 1) * max(len(model.terms) / 3, 1)


def _draft_design(model: Model) -> Design:
    if not _is_long(model):
        return model.final_design
    return model.design([term.coarse_values(_BINS) for term in model.terms])


def _has_few_values(design: Design) -> bool:
    most = min(_MOST_VALUES, len(design.weights) // 8)
    return all(len(pool(values)[0]) <= most for values in design.values)


class Tuner:
    """Runs searches on one model and one Gram factor."""

    def __init__(self, model: Model, factor: FloatArray, search: str, *, exact: bool) -> None:
        self.model, self._factor, self._full_grid = model, factor, search == "grid"
        self._design = model.final_design if exact else _draft_design(model)
        self._by_value = _is_long(model) and (not exact or _has_few_values(self._design))
        self._exact = exact and (self._by_value or len(factor) <= _MOST_EXACT_SAMPLES)
        if exact and not self._exact:
            self._design, self._by_value = _draft_design(model), True
        self._by_term: list[Candidates] = [no_choice(Constant())]
        self._by_term += [term.candidates if exact else term.draft for term in model.terms]
        self._needs_whole = self._full_grid or any(term.empty_window for term in model.terms)
        self.start = tuple(candidates.start for candidates in self._by_term)

    def search(
        self,
        labels: IntArray,
        *,
        df_penalties: Sequence[float] = (),
        resume: Choice | None = None,
        scan: bool = True,
    ) -> tuple[Search, Choice]:
        """Search on the given folds. `df_penalties` and `scan` are those of `Search`."""
        search = self._prepare(labels, df_penalties)
        if self._full_grid:
            return search, search.exhaustive()
        stride = bool(df_penalties) or labels.max() >= _MANY_FOLDS
        return search, search.coordinate_wise(resume or self.start, stride=stride, scan=scan)

    def _prepare(self, labels: IntArray, df_penalties: Sequence[float]) -> Search:
        by_value = self._by_value and labels.max() < _MANY_FOLDS
        grouped = (
            bool(df_penalties) and len(self.model.terms) > _MANY_TERMS and not self._needs_whole
        )
        kind = GroupedCrossValidation if grouped else CrossValidation
        validation = kind(self._design, self._factor, labels, by_value=by_value)
        bases = self._bases(self.start)
        for position, term in enumerate(self.model.terms, start=1):
            own = bases[position : position + 1]
            if term.empty_window and np.isinf(validation.errors(bases, position, own)).any():
                training = [labels != fold for fold in range(min(labels.max() + 1, 1000))]
                term.refuse(term.candidates.tunings[term.candidates.start], training)
        return Search(self._by_term, validation, df_penalties=df_penalties)

    def _bases(self, choice: Choice) -> list[Basis]:
        return [candidates.basis_at(i) for candidates, i in zip(self._by_term, choice, strict=True)]

    def residuals(self, choice: Choice, rows: IntArray) -> FloatArray:
        """Return the weighted residuals of a candidate fit at some `rows`."""
        fitted = System.build(self._bases(choice), self._design).fitted(self._factor, rows)
        return (self._factor[rows] - fitted) * np.sqrt(self._design.weights[rows])[:, None]

    def selection(
        self, search: Search, choice: Choice, rule: str, block: int | None = None
    ) -> Selection:
        """Describe the outcome of a search."""
        tunings = [
            candidates.tunings[i]
            for candidates, i in zip(self._by_term[1:], choice[1:], strict=True)
        ]
        trials = search.report(choice)
        return Selection(
            tunings, trial_table(self.model, trials), rule, trials[choice], block, self._exact
        )
