"""Choosing each term's bandwidth and degree, by the default rule or on the user's folds."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.inputs.samples import Samples
from hsfd.messages import check_count
from hsfd.problem.dependence import Units
from hsfd.problem.problem import Problem
from hsfd.sbf.estimating_equation import require_dense
from hsfd.selection.default_rule import by_default_rule
from hsfd.selection.folds import Rule, make_folds, read_rule
from hsfd.selection.gram_factor import centre, fill_sketch, gram_factor, narrow
from hsfd.selection.search import MOST_COMBINATIONS, Selection, by_folds
from hsfd.streaming.first_pass import Summary
from hsfd.terms.model import Model
from hsfd.terms.term import Tuning

# A pilot fit is this many default bandwidths narrower than the best, if it stays this small.
_PILOT_STEPS, _PILOT_SIZE = 2, 200


@dataclass(frozen=True, eq=False)
class Selector:
    """The options ``cv``, ``search`` and ``seed`` of a fit. No `rule` means the default rule."""

    rule: Rule | None
    search: str
    seed: int

    @classmethod
    def of(cls, da: xr.DataArray, samples: Samples, *, cv: Any, search: str, seed: int) -> Self:
        """Check the options, and match any fold labels to the samples."""
        check_count("seed", seed, least=0)
        if search not in ("cbs", "grid"):
            raise ValueError(f"search must be 'cbs' or 'grid', not {search!r}.")
        return cls(None if cv is None else read_rule(cv, da, samples), search, seed)

    @property
    def sketch_seed(self) -> int:
        """The seed of a large domain's sketch, which must not sway the default rule."""
        return 0 if self.rule is None else self.seed

    def check_size(self, model: Model) -> None:
        """Refuse a full search that would not end, and folds whose matrices would not fit."""
        if self.rule is not None:
            require_dense(sum(t.candidates.basis_at(t.candidates.start).size for t in model.terms))
        combinations = math.prod(len(term.candidates.tunings) for term in model.terms)
        if self.search == "grid" and combinations > MOST_COMBINATIONS:
            raise ValueError(
                f"search='grid' would try {combinations:,} combinations, and the limit is "
                f"{MOST_COMBINATIONS:,}. Give fewer candidates, or use search='cbs'."
            )

    def fill(self, problem: Problem, summary: Summary, progress: bool | None) -> Summary:
        """Fill any gaps in the sketch of a large domain, which takes a read."""
        if summary.sketch is None:
            return summary
        pilot = _pilot_tunings(problem, summary, problem.model)
        return fill_sketch(problem, summary, progress, tunings=pilot)

    def select(self, problem: Problem, summary: Summary, model: Model) -> Selection:
        """Score the model's candidates on the first pass's summary, without reading the data."""
        pilot = _pilot_tunings(problem, summary, model) if summary.sketch is None else []
        factor = centre(gram_factor(summary, model, pilot), model.weights)
        # Errors are means over the observed values, and a cell's noise counts by its coverage.
        extent = problem.domain.extent(summary.observed_by_element > 0) or 1
        scale = float(np.mean(summary.coverage**2) / np.mean(summary.coverage) / extent)
        full = self.search == "grid"
        if self.rule is None:
            found = by_default_rule(model, factor, _units(problem, model), full=full, scale=scale)
        else:
            folds = make_folds(self.rule, problem.samples, model.rows, self.seed)
            found = by_folds(model, narrow(factor), folds, full=full, scale=scale)
        is_exact = found.is_exact and summary.sketch is None and not summary.gappy.any()
        return replace(found, is_exact=is_exact)


def _units(problem: Problem, model: Model) -> Units:
    is_whole = np.array_equal(model.rows, np.flatnonzero(problem.weights))
    return problem.units if is_whole else Units.of(problem.samples, model.rows)


def _pilot_tunings(problem: Problem, summary: Summary, model: Model) -> list[Tuning]:
    """Choose the fit that fills gaps. Whatever detail it misses, the gaps turn into noise.

    So it is narrower than the default rule's choice for responses with means in their gaps.
    """
    if model.is_tuned or not summary.gappy.any():
        return []
    factor = centre(np.asarray(summary.factor)[model.rows], model.weights)
    tunings = list(by_default_rule(model, factor, _units(problem, model), full=False).tunings)
    for j, term in enumerate(model.terms):
        place = term.draft.tunings.index(tunings[j]) + 1
        for tuning in term.draft.tunings[place : place + _PILOT_STEPS]:
            is_next = tuning.bandwidths < tunings[j].bandwidths and term.empty_window is None
            if is_next and term.draft.basis(tuning).size <= _PILOT_SIZE:
                tunings[j] = tuning
    return tunings
