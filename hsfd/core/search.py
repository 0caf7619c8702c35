"""Searches over the terms' candidates: coordinate-wise (paper 5.1) or all combinations."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

from hsfd.core.bases import Basis
from hsfd.core.crossval import CrossValidation

MOST_COMBINATIONS = 200_000

Choice = tuple[int, ...]
"""For each term, the position of a candidate in its menu."""

# Errors this close, as a fraction of the variance, differ only by rounding.
_TIE = 1e-10
_SCAN_STRIDE = 3
_MOST_TRIED = 1000
_SMALL_GAIN = 5
_NARROWEST_SCANNED = 0.04


@dataclass(frozen=True)
class Tuning:
    """One candidate: a bandwidth for each kernel, and a degree."""

    bandwidths: tuple[float, ...] = ()
    degree: int | None = None


@dataclass(frozen=True, eq=False)
class Menu:
    """A term's candidates, smoothest first within each degree.

    Attributes
    ----------
    basis
        Builds the basis of a candidate.
    start
        The candidate to begin with.
    rungs
        For default candidates, each bandwidth as a fraction of the predictor's range. They form
        a ladder, along which a search may take strides.
    """

    tunings: Sequence[Tuning]
    basis: Callable[[Tuning], Basis]
    start: int = 0
    rungs: Sequence[float] | None = None

    def basis_at(self, index: int) -> Basis:
        """Build the basis of the candidate at a position."""
        return self.basis(self.tunings[index])


class Search:
    """Tries combinations of candidates, and keeps their CV errors in `trials`.

    Among default candidates it leans towards the smoother: each degree of freedom of a term raises
    the error that it compares by that term's fraction in `leans`.
    """

    def __init__(
        self, menus: Sequence[Menu], validation: CrossValidation, *, leans: Sequence[float] = ()
    ) -> None:
        self.trials: dict[Choice, float] = {}
        self._menus, self._validation, self._leans = menus, validation, leans
        self._rounding = _TIE * validation.variance + sys.float_info.min
        self._basis = cache(lambda term, index: menus[term].basis_at(index))
        self._open = [term for term, menu in enumerate(menus) if len(menu.tunings) > 1]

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
        *outer, last = self._open or [len(self._menus) - 1]
        ranges = [
            range(len(m.tunings)) if j in outer else [m.start] for j, m in enumerate(self._menus)
        ]
        for choice in product(*ranges):
            if all(math.isfinite(self._alone(term, choice[term])) for term in outer):
                self._best(choice, last, range(len(self._menus[last].tunings)))
        return self._lowest(self.trials)

    def coordinate_wise(self, choice: Choice, *, stride: bool, scan: bool = True) -> Choice:
        """Improve one term at a time until none moves: the CBS algorithm.

        With `stride`, ladders are not tried in full. They are scanned coarsely on the first sweep,
        if `scan`, and then walked downhill.
        """
        settled = visits = 0
        while settled < len(self._open):
            term = self._open[visits % len(self._open)]
            menu, before = self._menus[term], choice
            if stride and menu.rungs is not None:
                if scan and visits < len(self._open):
                    choice = self._scan(choice, term, menu.rungs)
                choice = self._descend(choice, term, menu.rungs)
            else:
                choice = self._best(choice, term, range(len(menu.tunings)))
            # A gain that is small beside a degree of freedom will not move the other terms.
            gain = 1 - self.trials[choice] / max(self.trials[before], self._rounding)
            unmoved = choice == before or abs(gain) < _SMALL_GAIN * min(self._leans, default=0)
            settled, visits = (settled + 1 if unmoved else 1), visits + 1
        return choice

    def _alone(self, term: int, index: int) -> float:
        start = tuple(menu.start for menu in self._menus)
        return self.trials[self._best(_replaced(start, term, index), term, [])]

    def _scan(self, choice: Choice, term: int, rungs: Sequence[float]) -> Choice:
        """Try the smoothest candidate of all, and every third rung at the present degree."""
        tunings = self._menus[term].tunings
        degree = tunings[choice[term]].degree
        scanned = [
            index
            for index, tuning in enumerate(tunings)
            if tuning.degree == degree
            and (index - choice[term]) % _SCAN_STRIDE == 0
            and rungs[index] >= _NARROWEST_SCANNED
        ]
        return self._best(choice, term, [0, *scanned])

    def _descend(self, choice: Choice, term: int, rungs: Sequence[float]) -> Choice:
        degrees = [tuning.degree for tuning in self._menus[term].tunings]
        while True:
            here = choice[term]
            around = [i for i in (here - 1, here + 1) if 0 <= i < len(rungs)]
            better = self._best(choice, term, [i for i in around if degrees[i] == degrees[here]])
            if better == choice:
                # Local constants do best at a somewhat narrower bandwidth than local lines.
                aim = min(rungs[here], 1.0) * (0.7 if degrees[here] else 1.4)
                other = [i for i, degree in enumerate(degrees) if degree != degrees[here]]
                other.sort(key=lambda i: abs(math.log(rungs[i] / aim)))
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
        menu = self._menus[term]
        if menu.rungs is None:
            return True
        return self._basis(term, index).size <= max(_MOST_TRIED, self._basis(term, menu.start).size)

    def _charge(self, choice: Choice) -> float:
        """Charge for the ladders' degrees of freedom, estimated from range over bandwidth."""
        return sum(
            lean * (0.75 / menu.rungs[index]) ** len(menu.tunings[index].bandwidths)
            for menu, index, lean in zip(self._menus, choice, self._leans, strict=False)
            if menu.rungs is not None
        )

    def _lowest(self, choices: Iterable[Choice]) -> Choice:
        """Return the first of the choices that tie for the lowest error."""
        errors = {c: self.trials[c] * (1 + self._charge(c)) for c in choices}
        good_enough = min(errors.values()) + self._rounding
        return next(choice for choice, error in errors.items() if error <= good_enough)


def _replaced(choice: Choice, term: int, index: int) -> Choice:
    return (*choice[:term], index, *choice[term + 1 :])
