"""Labelled curves or fields, checked and ready to be decomposed into principal components."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.labels import labels_of
from hsfd.messages import counted
from hsfd.spaces.domain import Domain
from hsfd.spaces.validity import require_valid
from hsfd.streaming.first_pass import Summary, first_pass
from hsfd.streaming.principal import Centred, leading_modes
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import single_threaded_blas

_FINEST_PRECISION = 1e-14


@dataclass(frozen=True, eq=False)
class Curves:
    """Samples of a space along `dim`, which messages call `subject`."""

    subject: str
    source: xr.DataArray
    dim: Hashable
    domain: Domain
    responses: Responses

    @classmethod
    def on(cls, domain: Domain, source: xr.DataArray, dim: Hashable, subject: str) -> Self:
        """Open an array that lies on `domain`, without reading it."""
        return cls(subject, source, dim, domain, domain.open(source, dim))

    def summarise(self, weights: FloatArray) -> Summary:
        """Read the samples of positive weight, and refuse an invalid value."""
        found = first_pass(self.responses, weights)
        require_valid(found, self.domain, self.subject, self.dim, labels_of(self.source))
        return found

    def decompose(
        self, weights: FloatArray, count: int, *, exactly: bool
    ) -> tuple[Centred, FloatArray, FloatArray]:
        """Find the mean and `count` modes; unless `exactly`, fewer will do."""
        if not weights.any():
            raise ValueError(f"{self.subject} is missing in every sample. Check the selection.")
        dtype = self.source.dtype
        rounding = float(np.finfo(dtype).eps) / 4 if dtype == np.float32 else _FINEST_PRECISION
        with single_threaded_blas():
            centred = Centred.of(self.responses, weights)
            modes, variances = leading_modes(centred, count, rounding)
        rank, samples = len(variances), counted(int(np.sum(weights > 0)), "sample")
        if not rank:
            raise ValueError(
                f"{self.subject} does not vary over its {samples}, so its rank is 0 and it has no "
                "principal components. Check the selection."
            )
        if exactly and rank < count:
            raise ValueError(
                f"n_components is {count}, but {self.subject} has rank {rank} once its {samples} "
                f"are centred. Ask for at most {counted(rank, 'component')}."
            )
        return centred, modes, variances


def stack(centred: Centred, vectors: FloatArray, domain: Domain) -> FloatArray:
    """Put the mean before the modes, as ``(1 + k, *shape)`` with NaN where never observed."""
    stacked = np.concatenate([centred.mean[None], vectors])
    stacked[:, np.isnan(centred.mean)] = np.nan
    return stacked.reshape(len(stacked), *domain.shape)
