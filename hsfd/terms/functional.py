"""Predictors that are curves or fields, by their principal-component scores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inputs.labels import as_dims
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.inputs.units import require_same_units
from hsfd.messages import check_count
from hsfd.spaces.domain import Domain
from hsfd.spaces.principal import Curves
from hsfd.spaces.space import Space
from hsfd.streaming.principal import Projection
from hsfd.terms.term import Key, Specification

_MOST_BY_DEFAULT = 6

_DEFAULT_SHARE = 0.95

_MOST_MISSING = 0.5


@dataclass(frozen=True)
class Functional(Specification):
    """A curve or field as a predictor: one smooth component per principal-component score.

    The components are named ``name_pc1``, ``name_pc2`` and so on, and ``terms=`` may set each
    under that name. ``predict`` takes new curves. A curve with gaps gets the scores that are
    expected given what it has; one that lacks over half its cells counts as a missing predictor.
    Cells that are missing in every training sample are ignored.

    Parameters
    ----------
    n_components
        How many scores. By default enough for 95% of the predictor's variance, at most 6.
    space
        The predictor's own space.

    Examples
    --------
    >>> terms = {"temperature": Functional(2)}
    """

    n_components: int | None = None
    space: Space | str = "l2"

    def __post_init__(self) -> None:
        """Check the number of components."""
        if self.n_components is not None:
            check_count("n_components", self.n_components)

    def takes_curves(self, key: Key, X: Any, dim: Any) -> bool:
        """Take nothing else."""
        return True

    def reduce(
        self, name: str, samples: Samples, weights: FloatArray
    ) -> tuple[tuple["PrincipalScores"], dict[str, Predictor]]:
        """Return the principal components, and the scores that take the predictor's place."""
        projection, scores = PrincipalScores.train(name, self, samples, weights)
        return (projection,), scores


@dataclass(frozen=True, eq=False)
class PrincipalScores:
    """The principal components of one functional predictor, as found in training.

    Attributes
    ----------
    vectors
        The mean and then the modes, in flat coordinates: ``(1 + k, *domain.shape)``.
    spare
        How many of the last modes give no predictor, and only serve to fill gaps.
    noise_ratios
        Each mode's noise over its signal. A fit saved without them cannot score a curve with gaps.
    """

    name: str
    domain: Domain
    vectors: FloatArray
    spare: int = 0
    noise_ratios: FloatArray | None = None

    @classmethod
    def train(
        cls, name: str, term: Functional, samples: Samples, weights: FloatArray
    ) -> tuple[Self, dict[str, Predictor]]:
        """Find the modes of the curves of positive weight, and score all curves."""
        curves, dim = _own_samples(samples, name)
        domain = Domain.of(curves, dim, term.space)
        opened = Curves.on(domain, curves, dim, repr(name))
        rows = samples.positions(opened.layout.dims)
        weights = np.bincount(rows, weights).astype(np.float64)
        summary = opened.summarise(weights)
        least = (1 - _MOST_MISSING) * np.count_nonzero(summary.observed_by_element)
        usable = weights * (summary.observed_by_sample >= least)
        if not usable.any():
            raise ValueError(
                f"The predictor {name!r} lacks over half its cells in every sample. Mask the cells "
                f"that are seldom observed, as in da.where(da.notnull().mean({dim!r}) > 0.5)."
            )
        count = term.n_components
        found = opened.decompose(
            usable * (least > 0), count or _MOST_BY_DEFAULT, exactly=bool(count), for_gaps=True
        )
        if count is None:
            short = np.cumsum(found.variances) < _DEFAULT_SHARE * found.total
            count = min(1 + int(short.sum()), _MOST_BY_DEFAULT, len(short))
        spare = len(found.variances) - int(count)
        projection = cls(name, domain, found.vectors, spare, found.noise_ratios)
        return projection, projection._predictors(
            found.scores[rows], projection._missing(found.gaps[rows])
        )

    @property
    def score_names(self) -> list[str]:
        """The names of the predictors that stand in for this one."""
        return [f"{self.name}_pc{number}" for number in range(1, len(self.vectors) - self.spare)]

    def scores(self, samples: Samples) -> dict[str, Predictor]:
        """Score new curves."""
        seen, missing = self.project(samples, np.nan_to_num(self.vectors[1:]))
        return self._predictors(seen.products, missing)

    def project(self, samples: Samples, directions: FloatArray) -> tuple[Projection, BoolArray]:
        """Project curves, centred and filled, on `directions`. Flag those that lack too much."""
        curves, dim = _own_samples(samples, self.name)
        try:
            self.domain.require_same(curves, dim)
        except ValueError as error:
            raise ValueError(
                f"The predictor {self.name!r} must lie on its training grid, with the dimensions "
                f"{(*as_dims(dim), *self.domain.order)} and the same labels. Select or "
                "interpolate it."
            ) from error
        stated = self.domain.space.response_units(curves)
        require_same_units(repr(self.name), self.domain.units, stated)
        if not samples.size:
            none = np.zeros(0, np.intp)
            return Projection(np.zeros((0, len(directions))), np.zeros(0), none, []), none > 0
        opened = Curves.on(self.domain, curves, dim, repr(self.name))
        opened.summarise(np.ones(opened.layout.size))
        ratios = np.ones(len(self.vectors) - 1) if self.noise_ratios is None else self.noise_ratios
        seen = opened.project(self.vectors, ratios, directions)
        rows = samples.positions(opened.layout.dims)
        seen = Projection(seen.products[rows], seen.squares[rows], seen.gaps[rows], [])
        return seen, self._missing(seen.gaps)

    def _missing(self, gaps: IntArray) -> BoolArray:
        elements = np.count_nonzero(~np.isnan(self.vectors[0])) // self.domain.geometry.size
        return gaps > (0 if self.noise_ratios is None else _MOST_MISSING * elements)

    def _predictors(self, scores: FloatArray, missing: BoolArray) -> dict[str, Predictor]:
        scores = np.where(missing[:, None], np.nan, scores[:, : len(self.score_names)])
        subject = self.domain.attrs.get("long_name", self.name)
        columns = enumerate(zip(self.score_names, scores.T.copy(), strict=True), start=1)
        return {
            name: Predictor(
                name, values, missing, "number", attrs={"long_name": f"score {number} of {subject}"}
            )
            for number, (name, values) in columns
        }


def _own_samples(samples: Samples, name: str) -> tuple[xr.DataArray, Hashable]:
    """Give a predictor's curves and its sample dimensions. Curves that runs share are read once."""
    curves = samples.curves[name]
    dims = tuple(dim for dim in samples.dims if dim in curves.dims)
    return curves, dims if dims[1:] else dims[0]
