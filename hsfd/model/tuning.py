"""Choosing bandwidths and degrees, from a Gram factor and without touching the data."""

import math

import numpy as np
import pandas as pd

from hsfd.core import factor as factors
from hsfd.core import folds, serial
from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Basis, Constant
from hsfd.core.crossval import CrossValidation
from hsfd.core.grouped_crossval import GroupedCrossValidation
from hsfd.core.search import MOST_COMBINATIONS, Choice, Menu, Search
from hsfd.core.system import System
from hsfd.core.tabulation import Design, pool
from hsfd.inputs import Samples
from hsfd.model.binding import Model
from hsfd.model.folding import Folds, Rule, make_folds
from hsfd.model.selection import Selection, trial_table
from hsfd.model.timeline import Timeline
from hsfd.terms.term import fixed_menu

_DEFAULT_WIDTH = 16
_BINS = 256
_MOST_VALUES = 4096
_MOST_EXACT_SAMPLES = 100_000
_MANY_FOLDS = 25
_MANY_TERMS = 15
_SHORT_BLOCK = 3
# Enough consecutive residuals to measure their memory.
_RESIDUALS = 20_000
# What the default rule charges for a degree of freedom, in units of one sample's error.
_LEAN = 0.3


def check_search(model: Model, search: str) -> None:
    """Refuse an unknown search, or a full one that would not end."""
    if search not in ("cbs", "grid"):
        raise ValueError(f"search must be 'cbs' or 'grid', not {search!r}.")
    combinations = math.prod(len(term.menu.tunings) for term in model.terms)
    if search == "grid" and combinations > MOST_COMBINATIONS:
        raise ValueError(
            f"search='grid' would try {combinations:,} combinations, and the limit is "
            f"{MOST_COMBINATIONS:,}. Give fewer candidates, or use search='cbs'."
        )


def select(
    model: Model, samples: Samples, factor: FloatArray, *, rule: Rule | None, search: str, seed: int
) -> Selection:
    """Choose by cross-validation, given a Gram factor ``(samples in use, r)``."""
    width = _DEFAULT_WIDTH if rule is None else None
    factor = factors.narrow(factors.centre(factor, model.weights), width)
    tuner = _Tuner(model, factor, search, exact=rule is not None)
    if rule is None:
        return tuner.by_default_rule(Timeline.of(samples, model.rows), seed)
    return tuner.by_given_folds(make_folds(rule, samples, model.rows, seed))


def pilot_system(model: Model) -> System:
    """Return the system of the starting candidates, for provisional fits."""
    bases = [term.draft.basis(term.draft.tunings[term.draft.start]) for term in model.terms]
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


class _Tuner:
    """Runs searches on one model and one Gram factor."""

    def __init__(self, model: Model, factor: FloatArray, search: str, *, exact: bool) -> None:
        self._model, self._factor, self._full_grid = model, factor, search == "grid"
        self._design = model.final_design if exact else _draft_design(model)
        self._by_value = _is_long(model) and (not exact or _has_few_values(self._design))
        self._exact = exact and (self._by_value or len(factor) <= _MOST_EXACT_SAMPLES)
        if exact and not self._exact:
            self._design, self._by_value = _draft_design(model), True
        self._menus: list[Menu] = [fixed_menu(Constant())]
        self._menus += [term.menu if exact else term.draft for term in model.terms]
        self._needs_whole = self._full_grid or any(term.empty_window for term in model.terms)
        self._start = tuple(menu.start for menu in self._menus)

    def by_given_folds(self, given: Folds) -> Selection:
        """Minimise the plain CV error."""
        search = self._prepare(given.labels, lean=0.0)
        choice = self._run(search, self._start, stride=given.labels.max() >= _MANY_FOLDS)
        return self._selection(search, choice, given.rule)

    def by_default_rule(self, timeline: Timeline, seed: int) -> Selection:
        """Use folds made of blocks as long as the residuals' memory asks for."""
        count = len(self._factor)
        # Predicting a lone outlier is extrapolation, whose error would drown all others.
        remote = np.any([term.remote for term in self._model.terms], axis=0)
        scored = ~remote if remote.mean() < 0.5 else np.ones_like(remote)

        def run(length: int, start: Choice, *, scan: bool) -> tuple[Search, Choice]:
            labels = timeline.unsorted(folds.dealt_blocks(count, length, seed))
            labels[scored] = pd.factorize(labels[scored])[0]
            search = self._prepare(np.where(scored, labels, -1), lean=_LEAN / count)
            return search, self._run(search, start, stride=True, scan=scan)

        if not timeline.is_serial:
            return self._selection(*run(1, self._start, scan=True), _in_words(count, 1))
        residuals = self._residuals(self._start, timeline)
        memory = min(serial.lag_one(residuals), serial.short_range_bound(residuals))
        length = serial.block_length(memory, count)
        search, choice = run(length, self._start, scan=True)
        if length > _SHORT_BLOCK:
            # Signal that the pilot missed looks like memory, and a better fit tells them apart.
            bound = serial.short_range_bound(self._residuals(choice, timeline))
            if (shorter := serial.block_length(min(memory, bound), count)) < length / 2:
                length, (search, choice) = shorter, run(shorter, choice, scan=False)
        return self._selection(search, choice, _in_words(count, length), length)

    def _prepare(self, labels: IntArray, *, lean: float) -> Search:
        by_value = self._by_value and labels.max() < _MANY_FOLDS
        grouped = lean > 0 and len(self._model.terms) > _MANY_TERMS and not self._needs_whole
        kind = GroupedCrossValidation if grouped else CrossValidation
        validation = kind(self._design, self._factor, labels, by_value=by_value)
        bases = self._bases(self._start)
        for position, term in enumerate(self._model.terms, start=1):
            own = bases[position : position + 1]
            if term.empty_window and np.isinf(validation.errors(bases, position, own)).any():
                training = [labels != fold for fold in range(min(labels.max() + 1, 1000))]
                term.refuse(term.menu.tunings[term.menu.start], training)
        return Search(self._menus, validation, lean=lean)

    def _run(self, search: Search, start: Choice, *, stride: bool, scan: bool = True) -> Choice:
        if self._full_grid:
            return search.exhaustive()
        return search.coordinate_wise(start, stride=stride, scan=scan)

    def _bases(self, choice: Choice) -> list[Basis]:
        return [menu.basis(menu.tunings[i]) for menu, i in zip(self._menus, choice, strict=True)]

    def _residuals(self, choice: Choice, timeline: Timeline) -> FloatArray:
        """Return a fit's weighted residuals in time order."""
        rows = timeline.order[:_RESIDUALS]
        fitted = System.build(self._bases(choice), self._design).fitted(self._factor, rows)
        return (self._factor[rows] - fitted) * np.sqrt(self._design.weights[rows])[:, None]

    def _selection(
        self, search: Search, choice: Choice, rule: str, block: int | None = None
    ) -> Selection:
        tunings = [menu.tunings[i] for menu, i in zip(self._menus[1:], choice[1:], strict=True)]
        trials = search.report(choice)
        return Selection(
            tunings, trial_table(self._model, trials), rule, trials[choice], block, self._exact
        )


def _in_words(samples: int, length: int) -> str:
    count = folds.fold_count(samples, length)
    return (
        f"{count} folds of blocks of {length} samples" if length > 1 else f"{count} shuffled folds"
    )
