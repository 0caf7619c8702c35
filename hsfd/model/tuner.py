"""Searches over a model's candidates, on a Gram factor and without touching the data."""

from collections.abc import Sequence

import numpy as np

from hsfd.core import folds
from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis, Constant
from hsfd.core.crossval import CrossValidation
from hsfd.core.grouped_crossval import GroupedCrossValidation
from hsfd.core.search import Choice, Menu, Search
from hsfd.core.system import System
from hsfd.core.tabulation import Design, pool
from hsfd.model.binding import Model
from hsfd.model.selection import Selection, trial_table
from hsfd.terms.term import fixed_menu

_BINS = 256
_MOST_VALUES = 4096
_MOST_EXACT_SAMPLES = 100_000
_MANY_FOLDS = 25
_MANY_TERMS = 15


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
        self._menus: list[Menu] = [fixed_menu(Constant())]
        self._menus += [term.menu if exact else term.draft for term in model.terms]
        self._needs_whole = self._full_grid or any(term.empty_window for term in model.terms)
        self.start = tuple(menu.start for menu in self._menus)

    def search(
        self,
        labels: IntArray,
        *,
        leans: Sequence[float] = (),
        resume: Choice | None = None,
        scan: bool = True,
    ) -> tuple[Search, Choice]:
        """Search on the given folds. `leans` and `scan` are those of `Search`."""
        search = self._prepare(labels, leans)
        if self._full_grid:
            return search, search.exhaustive()
        stride = bool(leans) or labels.max() >= _MANY_FOLDS
        return search, search.coordinate_wise(resume or self.start, stride=stride, scan=scan)

    def _prepare(self, labels: IntArray, leans: Sequence[float]) -> Search:
        by_value = self._by_value and labels.max() < _MANY_FOLDS
        grouped = bool(leans) and len(self.model.terms) > _MANY_TERMS and not self._needs_whole
        kind = GroupedCrossValidation if grouped else CrossValidation
        validation = kind(self._design, self._factor, labels, by_value=by_value)
        bases = self._bases(self.start)
        for position, term in enumerate(self.model.terms, start=1):
            own = bases[position : position + 1]
            if term.empty_window and np.isinf(validation.errors(bases, position, own)).any():
                training = [labels != fold for fold in range(min(labels.max() + 1, 1000))]
                term.refuse(term.menu.tunings[term.menu.start], training)
        return Search(self._menus, validation, leans=leans)

    def _bases(self, choice: Choice) -> list[Basis]:
        return [menu.basis_at(i) for menu, i in zip(self._menus, choice, strict=True)]

    def residuals(self, choice: Choice, rows: IntArray) -> FloatArray:
        """Return the weighted residuals of a candidate fit at some `rows`."""
        fitted = System.build(self._bases(choice), self._design).fitted(self._factor, rows)
        return (self._factor[rows] - fitted) * np.sqrt(self._design.weights[rows])[:, None]

    def selection(
        self, search: Search, choice: Choice, rule: str, block: int | None = None
    ) -> Selection:
        """Describe the outcome of a search."""
        tunings = [menu.tunings[i] for menu, i in zip(self._menus[1:], choice[1:], strict=True)]
        trials = search.report(choice)
        return Selection(
            tunings, trial_table(self.model, trials), rule, trials[choice], block, self._exact
        )
