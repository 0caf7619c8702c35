"""What either way of solving gives, and the `Fit` that is made of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.problem import Problem
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.results.summary import Training
from hsfd.selection.search import Selection
from hsfd.streaming.first_pass import Summary


@dataclass(frozen=True, eq=False)
class Solution:
    """The terms and their coefficients, as a `Fit` holds them.

    Attributes
    ----------
    gappy, undetermined
        How many elements have gaps, and how many of those are NaN, unless the fit is lazy.
    changes
        ``(iterations, terms)``, if the solver iterated.
    """

    effects: Sequence[Effect]
    coefficients: Any
    gappy: int
    undetermined: int | None
    changes: FloatArray | None = None

    def as_fit(self, problem: Problem, summary: Summary, selection: Selection) -> Fit:
        """Add what the samples were, and how the bandwidths were chosen."""
        samples = problem.samples
        training = Training(
            dim=samples.dim,
            align=samples.alignment.period,
            stamps=samples.alignment.stamps,
            unbounded=bool(samples.alignment.unbounded),
            samples=samples.size,
            used=len(problem.model.rows),
            units=str(problem.units),
            value_range=summary.value_range,
            gappy_cells=self.gappy,
            undetermined_cells=self.undetermined,
            cv_rule=selection.rule,
            cv_error=selection.error,
            cv_is_exact=selection.is_exact,
            block=selection.block,
            chunked=problem.responses.chunked,
            loss=problem.loss,
            by_cell=problem.is_by_cell,
        )
        weights = None if problem.given_weights is None else samples.label(problem.given_weights)
        changes = None
        if self.changes is not None:
            iterations = pd.RangeIndex(1, len(self.changes) + 1, name="iteration")
            changes = pd.DataFrame(self.changes, iterations, [e.name for e in self.effects])
        return Fit(
            domain=problem.domain,
            effects=tuple(self.effects),
            coefficients=self.coefficients,
            projections=problem.projections,
            training=training,
            weights=problem.cell_weights.source if problem.cell_weights else weights,
            groups=_group_numbers(problem),
            trials=selection.trials,
            changes=changes,
        )


def _group_numbers(problem: Problem) -> xr.DataArray | None:
    if problem.units.kind != "group":
        return None
    numbers = np.full(problem.samples.size, -1)
    numbers[problem.model.rows] = problem.units.of_sample
    return problem.samples.label(numbers)
