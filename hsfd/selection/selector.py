"""Choosing each term's bandwidth and degree, by the default rule or on the user's folds."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.dependence import Timeline
from hsfd.inputs.alignment import Samples
from hsfd.messages import check_count
from hsfd.problem import Problem
from hsfd.selection.default_rule import by_default_rule
from hsfd.selection.folds import Rule, make_folds, read_rule
from hsfd.selection.gram_factor import centre, gram_factor, narrow
from hsfd.selection.search import MOST_COMBINATIONS, Selection, Tuner
from hsfd.streaming.first_pass import Summary
from hsfd.terms.model import Model

_DEFAULT_WIDTH = 16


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

    def check_size(self, model: Model) -> None:
        """Refuse a full search that would not end."""
        combinations = math.prod(len(term.candidates.tunings) for term in model.terms)
        if self.search == "grid" and combinations > MOST_COMBINATIONS:
            raise ValueError(
                f"search='grid' would try {combinations:,} combinations, and the limit is "
                f"{MOST_COMBINATIONS:,}. Give fewer candidates, or use search='cbs'."
            )

    def select(self, problem: Problem, summary: Summary, model: Model) -> Selection:
        """Score the model's candidates on the first pass's summary, without reading the data."""
        extent = problem.domain.extent(summary.observed_by_element > 0)
        factor = centre(gram_factor(summary, model) / np.sqrt(extent or 1), model.weights)
        if self.rule is None:
            tuner = Tuner(model, narrow(factor, _DEFAULT_WIDTH), self.search, exact=False)
            return by_default_rule(tuner, Timeline.of(problem.samples, model.rows), self.seed)
        folds = make_folds(self.rule, problem.samples, model.rows, self.seed)
        tuner = Tuner(model, narrow(factor), self.search, exact=True)
        selection = tuner.selection(*tuner.search(folds.labels), folds.rule)
        is_exact = selection.is_exact and summary.factor_is_exact and not summary.gappy.any()
        return replace(selection, is_exact=is_exact)
