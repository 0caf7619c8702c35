"""Choosing each term's bandwidth and degree, by the default rule or on the user's folds."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from hsfd.arrays import TINY, FloatArray
from hsfd.inputs.samples import Samples
from hsfd.messages import check_count
from hsfd.problem.dependence import Units
from hsfd.problem.problem import Problem
from hsfd.sbf.estimating_equation import require_dense
from hsfd.selection.by_folds import by_folds
from hsfd.selection.default_rule import by_default_rule
from hsfd.selection.folds import Rule, make_folds, read_rule
from hsfd.selection.gram_factor import centre, fill, filled_factor, gram_factor, narrow, read_pilot
from hsfd.selection.search import Selection
from hsfd.streaming.first_pass import Summary
from hsfd.terms.model import Model
from hsfd.terms.term import BoundTerm, Tuning

MOST_COMBINATIONS = 200_000

# A pilot fit is this many default bandwidths narrower than the best, if it stays this small.
_PILOT_STEPS, _PILOT_SIZE = 2, 200

# Gaps are filled well enough if the signal missed in them is less than the noise of so many
# samples. It can then pay for only a few degrees of freedom.
_HARMLESS = 10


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
        offered = (term.draft if self.rule is None else term.candidates for term in model.terms)
        combinations = math.prod(len(candidates.tunings) for candidates in offered)
        if self.search == "grid" and combinations > MOST_COMBINATIONS:
            raise ValueError(
                f"search='grid' would try {combinations:,} combinations, and the limit is "
                f"{MOST_COMBINATIONS:,}. Give fewer candidates, or use search='cbs'."
            )

    def fill(self, problem: Problem, summary: Summary, progress: bool | None) -> Summary:
        """Fill the gaps in the sketch of a large domain, which takes a read unless they are few."""
        model, tunings = problem.model, []
        if summary.sketch is None or not summary.gappy.any():
            return summary
        gaps = (len(model.rows) - summary.observed_by_element) * summary.gappy
        if not model.is_tuned:
            first = _by_default(problem, summary, model, gram_factor(summary, model))
            missed = float(gaps @ summary.variances) / _noise(problem, summary, first)
            if max(missed, _mean_gaps(summary)) < _HARMLESS:
                return summary
            tunings = _pilot_tunings(model, first, missed)
        return fill(problem, summary, *read_pilot(problem, tunings, progress))

    def select(self, problem: Problem, summary: Summary, model: Model) -> Selection:
        """Score the model's candidates on the first pass's summary, without reading the data."""
        # With gaps, a `first` choice by the default rule tells whether they are filled well enough.
        full, first = self.search == "grid", None
        if summary.missing is None or not summary.gappy.any() or model.is_tuned:
            factor = gram_factor(summary, model)
        else:
            factor, errors = filled_factor(summary, model)
            first = _by_default(problem, summary, model, factor)
            missed = abs(errors / _noise(problem, summary, first) - _mean_gaps(summary))
            if missed > _HARMLESS:
                factor = gram_factor(summary, model, _pilot_tunings(model, first, missed))
                first = None
        if self.rule is not None:
            folds = make_folds(self.rule, problem.samples, model.rows, self.seed)
            factor = narrow(centre(factor, model.weights))
            found = by_folds(model, factor, folds, full=full, scale=_scale(problem, summary))
        elif first is None or full:
            found = _by_default(problem, summary, model, factor, full=full)
        else:
            found = first
        is_exact = found.is_exact and summary.sketch is None and not summary.gappy.any()
        return replace(found, is_exact=is_exact)


def _by_default(
    problem: Problem, summary: Summary, model: Model, factor: FloatArray, *, full: bool = False
) -> Selection:
    is_whole = np.array_equal(model.rows, np.flatnonzero(problem.weights))
    units = problem.units if is_whole else Units.of(problem.samples, model.rows)
    factor, scale = centre(factor, model.weights), _scale(problem, summary)
    return by_default_rule(model, factor, units, full=full, scale=scale)


def _extent(problem: Problem, summary: Summary) -> float:
    """Return the measure of the part of the domain that has any data."""
    return problem.domain.extent(summary.observed_by_element > 0) or 1


def _scale(problem: Problem, summary: Summary) -> float:
    """Errors are means over the observed values, and a cell's noise counts by its coverage."""
    coverage = summary.coverage
    return float(np.mean(coverage**2) / np.mean(coverage) / _extent(problem, summary))


def _noise(problem: Problem, summary: Summary, found: Selection) -> float:
    """Return the variance of one sample's error, summed over the domain."""
    return cast(float, found.error) * _extent(problem, summary) + TINY


def _mean_gaps(summary: Summary) -> float:
    """Return the number of samples that a cell lacks, on average."""
    return float(np.mean(1 - summary.coverage) * np.count_nonzero(summary.observed_by_sample))


def _pilot_tunings(model: Model, first: Selection, missed: float) -> list[Tuning]:
    """Choose the fit that fills gaps. Whatever detail it misses, they turn into noise.

    If the signal so `missed` was much of the noise that a `first` choice saw, that is too smooth.
    """
    if missed < len(model.rows) / 4:
        return list(first.tunings)
    return list(map(_narrower, model.terms, first.tunings))


def _narrower(term: BoundTerm, chosen: Tuning) -> Tuning:
    """Go up to `_PILOT_STEPS` further down the ladder of a chosen candidate."""
    if term.empty_window is not None:
        return chosen
    below = [
        replace(chosen, bandwidths=other.bandwidths)
        for other in term.draft.tunings
        if other.adaptive == chosen.adaptive and other.bandwidths < chosen.bandwidths
    ]
    small = [each for each in below[:_PILOT_STEPS] if term.draft.basis(each).size <= _PILOT_SIZE]
    return small[-1] if small else chosen
