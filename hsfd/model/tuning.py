"""Choosing bandwidths and degrees, from a Gram factor and without touching the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hsfd.core import factor as factors
from hsfd.core import folds
from hsfd.core.arrays import FloatArray, IntArray
from hsfd.core.bases import Constant
from hsfd.core.crossval import CrossValidation
from hsfd.core.search import MOST_COMBINATIONS, Choice, Menu, Search, Tuning
from hsfd.core.system import System
from hsfd.core.tabulation import Design
from hsfd.inputs import Samples
from hsfd.model.binding import BINNED_ABOVE, Model
from hsfd.model.folding import Rule, make_folds
from hsfd.model.timeline import Timeline
from hsfd.terms.term import fixed_menu

_DEFAULT_WIDTH = 16
_BINS = 256
_MANY_FOLDS = 25


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen candidate of each term, and how it was found.

    Attributes
    ----------
    trials
        A row for each combination tried.
    block
        The length of the default rule's blocks, if it used any.
    """

    tunings: Sequence[Tuning]
    trials: pd.DataFrame
    rule: str | None = None
    error: float | None = None
    block: int | None = None

    @classmethod
    def given(cls, model: Model) -> "Selection":
        """Describe a model with nothing to choose."""
        return cls([term.menu.tunings[0] for term in model.terms], _table(model, {}))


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
    given = make_folds(rule, samples, model.rows, seed)
    found, choice = tuner.search(given.labels, stride=given.labels.max() >= _MANY_FOLDS)
    return tuner.selection(found, choice, given.rule)


def pilot_system(model: Model) -> System:
    """Return the system of the starting candidates, for provisional fits."""
    bases = [term.draft.basis(term.draft.tunings[term.draft.start]) for term in model.terms]
    return System.build([Constant(), *bases], _design(model, exact=False)[0])


def _design(model: Model, *, exact: bool) -> tuple[Design, bool]:
    """Return the samples for selection, and whether they are binned because they are many."""
    pays = len(model.rows) > _BINS * folds.DEFAULT_FOLDS * max(len(model.terms) / 2, 1.5)
    binned = pays and (len(model.rows) > BINNED_ABOVE or not exact)
    values = [term.coarse_values(_BINS) if binned else term.values for term in model.terms]
    return model.design(values), binned


class _Tuner:
    """Runs searches on one model and one Gram factor."""

    def __init__(self, model: Model, factor: FloatArray, search: str, *, exact: bool) -> None:
        self._model, self._factor, self._full_grid = model, factor, search == "grid"
        self._design, self._binned = _design(model, exact=exact)
        self._menus: list[Menu] = [fixed_menu(Constant())]
        self._menus += [term.menu if exact else term.draft for term in model.terms]
        self._start = tuple(menu.start for menu in self._menus)

    def search(
        self, labels: IntArray, *, stride: bool, resume: Choice | None = None
    ) -> tuple[Search, Choice]:
        """Search on the given folds, from the start or only locally from `resume`."""
        by_value = self._binned and labels.max() < _MANY_FOLDS
        validation = CrossValidation(self._design, self._factor, labels, by_value=by_value)
        found = Search(self._menus, validation)
        choice = resume or self._start
        self._require_filled_windows(choice, labels)
        if self._full_grid:
            return found, found.exhaustive()
        return found, found.coordinate_wise(choice, stride=stride, scan=resume is None)

    def by_default_rule(self, timeline: Timeline, seed: int) -> Selection:
        """Use ten folds, made of blocks as long as the residuals' memory asks for."""
        remote = np.any([term.remote for term in self._model.terms], axis=0)

        def labels(length: int) -> IntArray:
            dealt = timeline.unsorted(folds.dealt_blocks(len(remote), length, seed))
            # Predicting a lone outlier is extrapolation, whose error would drown all others.
            scored = ~remote if remote.mean() < 0.5 else np.ones_like(remote)
            dealt[scored] = np.unique(dealt[scored], return_inverse=True)[1]
            return np.where(scored, dealt, -1)

        def wanted_length(choice: Choice) -> int:
            if not timeline.is_serial:
                return 1
            bases = [m.basis(m.tunings[i]) for m, i in zip(self._menus, choice, strict=True)]
            residuals = self._factor - System.build(bases, self._design).fitted(self._factor)
            weighted = residuals * np.sqrt(self._design.weights)[:, None]
            return folds.block_length(weighted[timeline.order])

        self._require_filled_windows(self._start, labels(1))
        length = wanted_length(self._start)
        found, choice = self.search(labels(length), stride=True)
        # Signal that the pilot missed looks like memory, so a better fit may need shorter blocks.
        while length > 1 and (shorter := wanted_length(choice)) < 0.6 * length:
            length = shorter
            found, choice = self.search(labels(length), stride=True, resume=choice)
        count = min(folds.DEFAULT_FOLDS, math.ceil(len(remote) / length))
        rule = f"{count} folds of blocks of {length} samples" if length > 1 else f"{count} folds"
        return self.selection(found, choice, rule, length if timeline.is_serial else None)

    def selection(
        self, found: Search, choice: Choice, rule: str, block: int | None = None
    ) -> Selection:
        """Describe the outcome of a search."""
        tunings = [menu.tunings[i] for menu, i in zip(self._menus[1:], choice[1:], strict=True)]
        error = found.error(choice)
        return Selection(tunings, _table(self._model, found.trials), rule, error, block)

    def _require_filled_windows(self, choice: Choice, labels: IntArray) -> None:
        for position, term in enumerate(self._model.terms, start=1):
            if getattr(term.spec, "penalty", None) != 0:
                continue
            menu = self._menus[position]
            tuning = menu.tunings[choice[position]]
            design = self._model.design([self._design.values[position]])
            alone = CrossValidation(design, self._factor[:, :1], labels, by_value=False)
            if np.isinf(alone.errors([Constant(), menu.basis(tuning)], 1, [menu.basis(tuning)])[0]):
                training = [labels != fold for fold in range(min(labels.max() + 1, 1000))]
                raise ValueError(term.empty_window(tuning, training))


def _table(model: Model, trials: dict[Choice, float]) -> pd.DataFrame:
    choices = np.array(list(trials), dtype=int).reshape(len(trials), len(model.terms) + 1)
    columns: dict[str, np.ndarray] = {}
    for term, chosen in zip(model.terms, choices.T[1:], strict=True):
        tunings = term.menu.tunings
        bandwidths = np.array([tuning.bandwidths for tuning in tunings])[chosen]
        for axis, values in enumerate(bandwidths.T):
            suffix = f"[{term.margins[axis].scale.name}]" if bandwidths.shape[1] > 1 else ""
            columns[f"bandwidth_{term.name}{suffix}"] = values
        if tunings[0].degree is not None:
            columns[f"degree_{term.name}"] = np.array([t.degree for t in tunings])[chosen]
    columns["cv_error"] = np.array(list(trials.values()), dtype=float)
    return pd.DataFrame(columns)
