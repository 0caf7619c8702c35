"""Functional predictors as their principal-component scores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.inputs import Predictor
from hsfd.spaces import Domain
from hsfd.terms import Functional


@dataclass(frozen=True, eq=False)
class Projection:
    """The principal components of one functional predictor, as found in training.

    Attributes
    ----------
    vectors
        The mean and then the modes, in flat coordinates: ``(1 + k, *domain.shape)``.
    """

    name: str
    domain: Domain
    vectors: FloatArray

    @classmethod
    def train(
        cls, name: str, term: Functional, curves: xr.DataArray, dim: Hashable, weights: FloatArray
    ) -> tuple[Self, dict[str, Predictor]]:
        """Find the modes of the curves of positive weight, and score all curves."""
        raise NotImplementedError

    @property
    def score_names(self) -> list[str]:
        """The names of the predictors that stand in for this one."""
        return [f"{self.name}_pc{number}" for number in range(1, len(self.vectors))]

    def scores(self, curves: xr.DataArray, dim: Hashable) -> dict[str, Predictor]:
        """Score new curves; one with a gap gets missing scores."""
        raise NotImplementedError
