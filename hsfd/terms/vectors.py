"""What the terms share whose predictor is more than one number: a curve, a field or a place."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.columns import has_own_dims
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples, read_samples
from hsfd.streaming.principal import Projection
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.scales import Scale
from hsfd.terms.term import Key, Specification, Term


@dataclass(frozen=True)
class VectorScale(Scale):
    """The scale of a `VectorGrid`: the numbers of its `parts` side by side."""

    members: tuple[Scale, ...]

    @property
    def parts(self) -> tuple[Scale, ...]:
        """The scales of the predictors that it reads."""
        return self.members

    def encode(self, predictor: Predictor) -> FloatArray:
        """Encode its only predictor."""
        return self.members[0].encode(predictor)

    def locate(self, value: Any) -> FloatArray:
        """Encode a value of its predictor, or a tuple with one of each."""
        values = value if isinstance(value, tuple) else (value,)
        if len(values) != len(self.members):
            names = tuple(member.name for member in self.members)
            raise ValueError(f"Give a tuple with a value for each of {names}, not {value!r}.")
        return np.hstack([m.locate(v) for m, v in zip(self.members, values, strict=True)])

    def decode(self, points: FloatArray) -> np.ndarray:
        """Number the points."""
        return np.arange(len(points))


@dataclass(frozen=True, eq=False)
class CurveScale(Scale):
    """Turns each curve into a few numbers, once `principal` has filled its gaps."""

    principal: PrincipalScores

    @property
    @abstractmethod
    def directions(self) -> FloatArray:
        """The curves, in flat coordinates, with which inner products are taken."""

    @abstractmethod
    def numbers(self, seen: Projection) -> FloatArray:
        """Return the numbers ``(n, k)`` that stand for the curves."""

    def read(self, samples: Samples) -> "Coordinates":
        """Reduce the curves of some samples."""
        seen, missing = self.principal.project(samples, self.directions)
        values = np.where(missing[:, None], np.nan, self.numbers(seen))
        return Coordinates(self.name, values, missing, "curve", scale=self)

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the numbers of curves that were `read`."""
        return predictor.values

    def locate(self, value: Any) -> FloatArray:
        """Encode one curve that the user gave."""
        dims = self.principal.domain.order
        if isinstance(value, xr.DataArray) and set(value.dims) == set(dims):
            one = read_samples({self.name: value}, dim=object(), functional=[self.name])
            if not (found := self.read(one)).missing[0]:
                return np.asarray(found.values[0])
        raise ValueError(
            f"A value of {self.name!r} is a whole curve or field: give a DataArray over {dims} "
            "with few gaps, such as one sample of it, or the mean of some."
        )


@dataclass(frozen=True, eq=False)
class Coordinates(Predictor):
    """Curves as the numbers ``(n, k)`` that `scale` gave them."""

    scale: CurveScale = field(kw_only=True)


@dataclass(frozen=True, repr=False)
class CurveTerm(Term):
    """A term that can take curves or fields whole."""

    def takes_curves(self, key: Key, X: Any, dim: Any) -> bool:
        """Take them if the predictor has dimensions of its own."""
        return not isinstance(key, tuple) and has_own_dims(X, key, dim)

    def reduce(
        self, name: str, samples: Samples, weights: FloatArray
    ) -> tuple[tuple[()], dict[str, Predictor]]:
        """Return the numbers that stand in for the curves."""
        return (), {name: self.scale(name, samples, weights).read(samples)}

    @abstractmethod
    def scale(self, name: str, samples: Samples, weights: FloatArray) -> CurveScale:
        """Learn from the curves of positive weight how to reduce any."""


def curve_terms(terms: Any, X: Any, dim: Any) -> list[str]:
    """Name the predictors in `X` that their terms take as curves."""
    return [
        str(key)
        for key, term in (terms.items() if isinstance(terms, Mapping) else ())
        if isinstance(term, Specification) and term.takes_curves(key, X, dim)
    ]


def reduce_curves(
    terms: Any, samples: Samples, weights: FloatArray
) -> tuple[tuple[PrincipalScores, ...], dict[str, Predictor]]:
    """Return the principal components of each `Functional`, and what stands in for all curves."""
    projections: list[PrincipalScores] = []
    predictors: dict[str, Predictor] = {}
    for key, term in terms.items() if samples.curves else ():
        if str(key) in samples.curves:
            kept, reduced = term.reduce(str(key), samples, weights)
            projections += kept
            predictors |= reduced
    return tuple(projections), predictors
