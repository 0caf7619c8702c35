"""The search on the user's folds: coordinate-wise (paper 5.1), or over all combinations."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.sbf.basis import Basis, Constant
from hsfd.sbf.tabulation import Design, pool
from hsfd.selection.cross_validation import CrossValidation
from hsfd.selection.folds import Folds
from hsfd.selection.search import (
    MOST_TRIED,
    NARROWEST_SCANNED,
    SCAN_STRIDE,
    TIE,
    Choice,
    Selection,
    trial_table,
)
from hsfd.terms.model import Model
from hsfd.terms.term import Candidates, Tuning, no_choice

# With this many folds, ladders are walked and not tried in full.
_MANY_FOLDS = 25
# Pooling equal values pays beyond these numbers of samples, if no term has more values than this.
_FEW_SAMPLES, _SAMPLES_A_TERM, _MOST_VALUES = 2500, 1280 / 3, 4096
# A longer record than the budget is put in so many bins, so that it can be pooled.
_BINS = 256


def by_folds(
    model: Model, factor: FloatArray, folds: Folds, *, full: bool, scale: float = 1
) -> Selection:
    """Cross-validate on the user's folds, given a Gram factor; with `full`, try every mix.

    The errors are reported times `scale`.
    """
    by_term = [no_choice(Constant()), *(term.candidates for term in model.terms)]
    start, labels = tuple(candidates.start for candidates in by_term), folds.labels
    design, by_value, is_exact = _design(model)
    many = labels.max() >= _MANY_FOLDS
    validation = CrossValidation(design, factor, labels, by_value=by_value and not many)
    search = _FoldSearch(by_term, validation)
    bases = search.bases(start)
    for j, term in enumerate(model.terms, start=1):
        if term.empty_window and np.isinf(validation.errors(bases, j, [bases[j]])).any():
            training = [labels != fold for fold in range(min(labels.max() + 1, 1000))]
            term.refuse(term.candidates.tunings[start[j]], training)
    choice = search.exhaustive() if full else search.coordinate_wise(start, stride=many)
    trials = {tried: scale * error for tried, error in search.report(choice).items()}

    def tunings(choice: Choice) -> list[Tuning]:
        return [each.tunings[i] for each, i in zip(by_term[1:], choice[1:], strict=True)]

    table = trial_table(model, list(map(tunings, trials)), list(trials.values()))
    return Selection(tunings(choice), table, folds.rule, trials[choice], is_exact=is_exact)


def _design(model: Model) -> tuple[Design, bool, bool]:
    """Return the samples to validate on, whether to pool equal values, and whether it is exact."""
    count, design = len(model.rows), model.final_design([t.draft.tunings[0] for t in model.terms])
    if count <= max(_FEW_SAMPLES, _SAMPLES_A_TERM * len(model.terms)):
        return design, False, True
    if all(len(pool(values)[0]) <= min(_MOST_VALUES, count // 8) for values in design.values):
        return design, True, True
    if count <= budgets.EXACT_CV_SAMPLES:
        return design, False, True
    return model.design([term.coarse_values(_BINS) for term in model.terms]), True, False


class _FoldSearch:
    """Tries combinations of candidates, and keeps their CV errors in `trials`."""

    def __init__(self, by_term: Sequence[Candidates], validation: CrossValidation) -> None:
        self.trials: dict[Choice, float] = {}
        self._by_term, self._validation = by_term, validation
        self._rounding = TIE * validation.variance + sys.float_info.min
        self._basis = cache(lambda term, index: by_term[term].basis_at(index))
        self._tunable = [
            term for term, candidates in enumerate(by_term) if len(candidates.tunings) > 1
        ]

    def bases(self, choice: Choice) -> list[Basis]:
        """Return the bases of a combination."""
        return [self._basis(term, index) for term, index in enumerate(choice)]

    def report(self, choice: Choice) -> dict[Choice, float]:
        """Return the CV error of every combination tried, that of `choice` among them."""
        self._best(choice, len(choice) - 1, [])
        return self.trials

    def exhaustive(self) -> Choice:
        """Try every combination."""
        *outer, last = self._tunable or [len(self._by_term) - 1]
        ranges = [
            range(len(own.tunings)) if j in outer else [own.start]
            for j, own in enumerate(self._by_term)
        ]
        for choice in product(*ranges):
            if all(math.isfinite(self._alone(term, choice[term])) for term in outer):
                self._best(choice, last, range(len(self._by_term[last].tunings)))
        return self._lowest(self.trials)

    def coordinate_wise(self, choice: Choice, *, stride: bool) -> Choice:
        """Improve one term at a time until none moves: the CBS algorithm.

        With `stride`, ladders are not tried in full. They are scanned coarsely on the first sweep,
        and then walked downhill.
        """
        settled = visits = 0
        while settled < len(self._tunable):
            term = self._tunable[visits % len(self._tunable)]
            candidates, before = self._by_term[term], choice
            if stride and candidates.fractions is not None:
                if visits < len(self._tunable):
                    choice = self._scan(choice, term, candidates.fractions)
                choice = self._descend(choice, term, candidates.fractions)
            else:
                choice = self._best(choice, term, range(len(candidates.tunings)))
            settled, visits = (settled + 1 if choice == before else 1), visits + 1
        return choice

    def _alone(self, term: int, index: int) -> float:
        """Return the error of a candidate, with all other terms at their start."""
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
            and (index - choice[term]) % SCAN_STRIDE == 0
            and fractions[index] >= NARROWEST_SCANNED
        ]
        return self._best(choice, term, [0, *scanned])

    def _descend(self, choice: Choice, term: int, fractions: Sequence[float]) -> Choice:
        """Walk to a neighbouring bandwidth, or else to the other degree, until neither gains."""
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
            MOST_TRIED, self._basis(term, candidates.start).size
        )

    def _lowest(self, choices: Iterable[Choice]) -> Choice:
        """Return the first of the choices that tie for the lowest error."""
        errors = {c: self.trials[c] for c in choices}
        good_enough = min(errors.values()) + self._rounding
        return next(choice for choice, error in errors.items() if error <= good_enough)


def _replaced(choice: Choice, term: int, index: int) -> Choice:
    return (*choice[:term], index, *choice[term + 1 :])
