"""The pass that comes before tuning: it finds the gaps and gives a Gram factor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.gaps import fill_gaps
from hsfd.model.binding import Model
from hsfd.model.problem import Problem
from hsfd.model.tuner import pilot_system
from hsfd.passes import Scan, read_elements

_SKETCH_WIDTH = 128
# A long record gets a narrower sketch, to keep the factor within this many values.
_FACTOR_VALUES = 2**25
# Responses up to this size are their own factor, where an exact one is wanted.
_EXACT_VALUES = 2**22
_MOST_STAND_IN_CELLS = 512


@dataclass(frozen=True, eq=False)
class Survey:
    """A problem whose empty samples are left out, and what its scan found."""

    problem: Problem
    scan: Scan

    @classmethod
    def of(cls, problem: Problem, *, exact: bool, seed: int, progress: bool | None) -> "Survey":
        """Read the responses once. If `exact`, sketch them only where they are very large."""
        count = problem.samples.size
        width = int(np.clip(_FACTOR_VALUES // count, 32, _SKETCH_WIDTH))
        if exact:
            width = max(width, _EXACT_VALUES // count)
        return cls(*problem.scan(factor_width=width, seed=seed, progress=progress))

    @property
    def gappy(self) -> np.ndarray:
        """Which elements are observed in some of the samples in use, but not in all."""
        observed = self.scan.observed_by_element
        return (observed > 0) & (observed < np.count_nonzero(self.problem.weights))

    @property
    def is_exact(self) -> bool:
        """Whether `factor` has the responses' own Gram matrix."""
        return self.scan.factor_is_exact and not self.gappy.any()

    def factor(self, model: Model) -> FloatArray:
        """Return a Gram factor of the model's samples; with gaps, the first costs a pass."""
        if self.gappy.any():
            values = self._stand_in_cells[model.rows]
            return fill_gaps(pilot_system(model), values[:, ~np.isnan(values).all(axis=0)])
        factor = np.asarray(self.scan.factor)
        return factor if len(model.rows) == len(factor) else factor[model.rows]

    @cached_property
    def _stand_in_cells(self) -> FloatArray:
        """Some elements that stand in for the whole domain, embedded, with NaN in their gaps."""
        domain, observed = self.problem.domain, self.scan.observed_by_element
        # A mostly filled element would only echo the provisional fit.
        eligible = np.flatnonzero((observed >= observed.max() / 2) & (domain.measure > 0))
        cells = min(_MOST_STAND_IN_CELLS, _FACTOR_VALUES // 4 // self.problem.samples.size)
        count = min(len(eligible), max(cells // domain.geometry.size, 1))
        chosen = np.sort(np.random.default_rng(0).choice(eligible, count, replace=False))
        values = read_elements(self.problem.responses, chosen)
        measure = domain.measure[chosen]
        measure = measure * domain.measure[observed > 0].sum() / measure.sum()
        # Samples that the fit ignores are read too, and their values may be invalid.
        values[self.problem.weights == 0] = np.nan
        embedded = domain.geometry.embed(values) * np.sqrt(measure)[:, None]
        return embedded.reshape(len(values), -1)
