"""Predictors that are curves or fields, by their principal-component scores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.attributes import require_same_units
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.messages import check_count
from hsfd.spaces import Domain, Space
from hsfd.spaces.principal import Curves, stack
from hsfd.streaming.principal import Centred

_MOST_BY_DEFAULT = 6

_DEFAULT_SHARE = 0.95


@dataclass(frozen=True)
class Functional:
    """A curve or field as a predictor: one smooth component per principal-component score.

    The components are named ``name_pc1``, ``name_pc2`` and so on, and ``terms=`` may set each
    under that name. ``predict`` takes new curves. A curve with a gap counts as a missing
    predictor; cells that are missing in every training sample are ignored.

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


@dataclass(frozen=True, eq=False)
class PrincipalScores:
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
        """Find the modes of the whole curves of positive weight, and score all curves."""
        domain = Domain.of(curves, dim, term.space)
        opened = Curves.on(domain, curves, dim, repr(name))
        found = opened.summarise(weights)
        whole = weights * (found.observed_by_sample == np.count_nonzero(found.observed_by_element))
        if not whole.any():
            raise ValueError(
                f"The predictor {name!r} has a gap in every sample. Fill the gaps, or mask the "
                f"cells that have them with .where(da.notnull().all({dim!r}))."
            )
        whole = whole * found.observed_by_element.any()
        count = term.n_components
        centred, modes, variances = opened.decompose(
            whole, count or _MOST_BY_DEFAULT, exactly=bool(count)
        )
        if count is None:
            same = np.array_equal(whole, weights)
            variance = (found if same else opened.summarise(whole)).variance
            count = 1 + int(np.sum(np.cumsum(variances) < _DEFAULT_SHARE * variance))
        projection = cls(name, domain, stack(centred, modes[:count], domain))
        return projection, projection._score(opened)

    @property
    def score_names(self) -> list[str]:
        """The names of the predictors that stand in for this one."""
        return [f"{self.name}_pc{number}" for number in range(1, len(self.vectors))]

    def scores(self, curves: xr.DataArray, dim: Hashable) -> dict[str, Predictor]:
        """Score new curves; one with a gap gets missing scores."""
        try:
            self.domain.arrange(curves, dim)
        except ValueError as error:
            raise ValueError(
                f"The predictor {self.name!r} must lie on its training grid, with the dimensions "
                f"{(dim, *self.domain.order)} and the same labels. Select or interpolate it."
            ) from error
        stated = self.domain.space.response_units(curves)
        require_same_units(repr(self.name), self.domain.units, stated)
        if not curves.sizes[dim]:
            return {name: read_predictor(name, []) for name in self.score_names}
        opened = Curves.on(self.domain, curves, dim, repr(self.name))
        opened.summarise(np.ones(curves.sizes[dim]))
        return self._score(opened)

    def _score(self, curves: Curves) -> dict[str, Predictor]:
        vectors = self.vectors.reshape(len(self.vectors), len(self.domain.measure), -1)
        centred = Centred(curves.responses, np.ones(len(curves.responses.data)), vectors[0])
        scores, missing = centred.scores(np.nan_to_num(vectors[1:]))
        scores[missing] = np.nan
        subject = self.domain.attrs.get("long_name", self.name)
        columns = enumerate(zip(self.score_names, scores.T.copy(), strict=True), start=1)
        return {
            name: Predictor(
                name, values, missing, "number", attrs={"long_name": f"score {number} of {subject}"}
            )
            for number, (name, values) in columns
        }
