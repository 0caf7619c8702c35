"""Smooth functions on a metric space: the kernel (6.2) of Jeon and Park (2020)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples
from hsfd.sbf.basis import Basis
from hsfd.sbf.forms import Diagonals, Form
from hsfd.sbf.grids import Grid, interpolation
from hsfd.sbf.kernels import epanechnikov
from hsfd.sbf.landmarks import Landmarks
from hsfd.spaces.l2 import L2
from hsfd.spaces.space import Space
from hsfd.streaming.principal import Projection
from hsfd.terms.functional import Functional, PrincipalScores
from hsfd.terms.kernel_term import check_bandwidths, frozen, read_bandwidth
from hsfd.terms.scales import NumberScale, Scale, continuous_scale
from hsfd.terms.series import Modes, TermSeries, series_length
from hsfd.terms.smooth import Smooth
from hsfd.terms.support import CANDIDATE_RATIO
from hsfd.terms.term import STORED, BoundTerm, Candidates, Key, Margin, Term, Tuning
from hsfd.terms.vectors import Coordinates, CurveScale, CurveTerm, VectorScale

# Landmarks are added until every sample is this near to one, in bandwidths, within these numbers.
_NEAR, _FEWEST, _MOST = 1 / 8, 41, 500
# Fewer will do while bandwidths are compared.
_NEAR_IN_DRAFTS = 1 / 3

# Default bandwidths, as fractions of the distance across the bulk of the samples.
_FRACTIONS = 2 / CANDIDATE_RATIO ** np.arange(16)

_MOST_MODES = 160

_PICTURE_POINTS = {1: 201, 2: 37}


@dataclass(frozen=True, repr=False)
class Metric(CurveTerm):
    """A kernel-smoothed function of whole curves, densities or places, by their distances.

    It takes one predictor of curves, fields or numbers, or a tuple of numbers such as
    ``("lat", "lon")``, which then have no terms of their own. The component is held at
    landmarks drawn from the samples, and interpolated between them.

    Parameters
    ----------
    bandwidth
        The kernel's radius as a distance, a sequence of candidates, or None to search.
    space
        The predictor's own space, or ``"sphere"`` for latitude and longitude in degrees. Distances
        are then along great circles, in degrees of arc (111 km on the Earth).

    Examples
    --------
    >>> terms = {"yesterday": Metric(), ("lat", "lon"): Metric(space="sphere")}
    """

    bandwidth: Any = None
    _: KW_ONLY
    space: Space | str = "l2"

    kind = "metric"
    takes_several = True

    def __post_init__(self) -> None:
        """Check the bandwidth, and freeze a sequence of candidates."""
        object.__setattr__(self, "bandwidth", frozen(self.bandwidth))
        if self.bandwidth is not None:
            check_bandwidths(self._given)

    @property
    def _given(self) -> tuple[Any, ...]:
        return self.bandwidth if isinstance(self.bandwidth, tuple) else (self.bandwidth,)

    def needs(self, key: Key) -> tuple[str, ...]:
        """Return its predictor, or the several that make a point."""
        names = (key,) if isinstance(key, str) else key
        if key != names[0] and len(set(names)) < max(len(names), 2):
            raise TypeError(f"A Metric goes under a name or several different ones, not {key!r}.")
        if self.space == "sphere" and (len(names) != 2 or "lon" in names[0].lower()[:3]):
            raise ValueError(
                "Metric(space='sphere') goes under the names of a latitude and a longitude, in "
                f"that order, as in ('lat', 'lon'), not under {key!r}."
            )
        return names

    def absorbs(self, key: Key) -> tuple[str, ...]:
        """Return the coordinates of a point."""
        return self.needs(key)

    def margin(self, predictor: Predictor) -> Margin:
        """Encode numbers or times, as an axis of an interaction."""
        return Smooth().margin(predictor)

    def tuned(self, tuning: Tuning) -> Self:
        """Return the specification with the chosen bandwidth."""
        return replace(self, bandwidth=tuning.bandwidths[0])

    def scale(self, name: str, samples: Samples, weights: FloatArray) -> CurveScale:
        """Find the leading principal components, along which distances are measured."""
        self.needs(name)
        term = Functional(space=self.space)
        return DistanceScale(name, PrincipalScores.train(name, term, samples, weights)[0])

    def bind(
        self, key: Key, predictors: Mapping[str, Predictor], model: Mapping[Key, Term]
    ) -> BoundTerm:
        """Meet the training samples."""
        name, own = ":".join(self.needs(key)), [predictors[each] for each in self.needs(key)]
        scales = self._scales(own)
        values = np.column_stack([s.encode(p) for s, p in zip(scales, own, strict=True)])
        most = min(round(8 * math.sqrt(len(values))), _MOST)
        landmarks = Landmarks.among(values, most, on_sphere=self.space == "sphere")
        if not landmarks.radii[0] > 1e-12 * np.abs(values).max():
            raise ValueError(
                f"The predictor {name!r} is constant over the samples in use, so its effect "
                "cannot be told from the intercept. Drop it from X."
            )
        first = cache(landmarks.first)

        def basis(tuning: Tuning, near: float = _NEAR) -> Basis:
            needed = np.count_nonzero(landmarks.radii > near * tuning.bandwidths[0]) + 1
            count = min(max(int(needed), _FEWEST), landmarks.size)
            return Radial(first(count), tuning.bandwidths[0])

        if self.bandwidth is None:
            width = landmarks.width(values)
            # Narrower than the landmarks' spacing, a kernel holds only the nearest.
            narrowest = min(landmarks.radii[-2] / 2 / width, 1)
            fractions = _FRACTIONS[narrowest <= _FRACTIONS].tolist()
            tunings = [Tuning((width * fraction,), 0) for fraction in fractions]
            candidates = Candidates(tunings, basis, min(5, len(tunings) - 1), fractions)
        else:
            given = sorted({read_bandwidth(scales[0], h) for h in self._given}, reverse=True)
            candidates = Candidates([Tuning((h,), 0) for h in given], basis)
        scale = VectorScale(f"{name.replace(':', '_')}_landmark", scales, attrs=self._unit(scales))
        margin = Margin(scale, values, landmarks)
        drafts = replace(candidates, basis=partial(basis, near=_NEAR_IN_DRAFTS))
        return BoundTerm(name, self, (margin,), candidates, drafts, None)

    def series(
        self, grids: Sequence[Grid], values: FloatArray, tuning: Tuning, model: Mapping[Key, Any]
    ) -> TermSeries:
        """Return the smoothest functions on the landmarks."""
        grid = cast(Landmarks, grids[0])
        most = min(len(values) / 4 + 2, _MOST_MODES)
        if values.shape[1] == 1:
            most = series_length(values[:, 0], grid.radii[0] / tuning.bandwidths[0])
        return TermSeries((LandmarkModes(grid, min(round(most), grid.size)),))

    def view(self, scale: Scale, grid: Grid) -> xr.DataArray:
        """Label the landmarks by where they lie; curves by their first two scores."""
        coords = {
            axis.name: (scale.name, axis.decode(column), dict(axis.attrs))
            for axis, column in zip(_axes(scale), grid.points.T, strict=False)
        }
        return xr.DataArray(np.zeros(grid.size), coords, [scale.name])

    def picture(self, scale: Scale, grid: Grid) -> xr.DataArray:
        """Interpolate over the first two coordinates that vary, with the rest at their medians."""
        places, axes = grid.points, _axes(scale)
        varying = np.flatnonzero(np.ptp(places[:, : len(axes)], axis=0))[:2]
        axes = [axes[column] for column in varying]
        size = _PICTURE_POINTS[len(axes)]
        lines = [np.linspace(x.min(), x.max(), size) for x in places.T[varying]]
        mesh = np.tile(np.median(places, axis=0), (size ** len(axes), 1))
        mesh[:, varying] = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(len(mesh), -1)
        weights = interpolation([grid], mesh)
        weights[(grid.held(mesh) != mesh).any(axis=1)] = np.nan
        coords = {axis.name: axis.coordinate(line) for axis, line in zip(axes, lines, strict=True)}
        return xr.DataArray(weights.reshape(*map(len, lines), -1), coords, [*coords, STORED])

    def _scales(self, predictors: Sequence[Predictor]) -> tuple[Scale, ...]:
        first, *others = predictors
        if isinstance(first, Coordinates) and not others:
            return (first.scale,)
        if self.space == "sphere":
            if radians := [p.name for p in predictors if p.attrs.get("units", "")[:3] == "rad"]:
                raise ValueError(f"{radians[0]!r} is in radians. Convert it with np.degrees.")
            kinds = LatitudeScale, NumberScale
            return tuple(k(p.name, attrs=p.attrs) for k, p in zip(kinds, predictors, strict=True))
        if self.space not in ("l2", L2()):
            raise ValueError(
                f"{first.name!r} has one number a sample, which space={self.space!r} cannot "
                "measure. Use 'l2' or 'sphere', or give a DataArray with dimensions of its own."
            )
        return tuple(map(continuous_scale, predictors))

    def _unit(self, scales: Sequence[Scale]) -> dict[str, str]:
        """Return the unit of distance as attributes, if it is known."""
        unit, *others = {"degrees"} if self.space == "sphere" else {s.unit for s in scales}
        return {} if unit is None or others else {"units": unit}


def _axes(scale: Scale) -> list[Scale]:
    """Return the scales of a point's leading coordinates."""
    first = scale.parts[0]
    if isinstance(first, DistanceScale):
        return [NumberScale(f"{first.name}_pc{k + 1}") for k in range(len(first.directions[:2]))]
    return list(scale.parts)


@dataclass(frozen=True)
class LatitudeScale(NumberScale):
    """Degrees north."""

    def encode(self, predictor: Predictor) -> FloatArray:
        """Return the numbers, which must not lie past a pole."""
        degrees = super().encode(predictor)
        if (wrong := np.abs(degrees) > 90.001).any():
            raise ValueError(
                f"{self.name!r} has the value {degrees[wrong][0]:g}, which is no latitude. "
                "Give degrees from -90 to 90, and name the latitude before the longitude."
            )
        return degrees


@dataclass(frozen=True, eq=False)
class DistanceScale(CurveScale):
    """A curve as its principal-component scores, followed by the norm of what they leave.

    That norm keeps a curve of a wholly new shape far from all others.
    """

    @property
    def directions(self) -> FloatArray:
        """The modes."""
        return np.nan_to_num(self.principal.vectors[1:])

    def numbers(self, seen: Projection) -> FloatArray:
        """Append the norm, without the rounding error that its root would magnify."""
        left = seen.squares * (1 - 1e-12) - np.vecdot(seen.products, seen.products)
        return np.c_[seen.products, np.sqrt(left.clip(0))]


@dataclass(frozen=True, eq=False)
class Radial(Basis):
    """A local constant at each landmark, with the gap penalty of `Local` in its general form."""

    grid: Landmarks
    bandwidth: float

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The landmarks."""
        return (self.grid,)

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return (6.2), twice. A window that would be empty holds the nearest landmark."""
        distances = self.grid.distances(values)
        distances /= np.maximum(self.bandwidth, distances.min(axis=-1, keepdims=True) * (1 + 1e-6))
        kernel = epanechnikov(distances)
        kernel *= self.grid.quadrature
        kernel /= kernel.sum(axis=-1, keepdims=True)
        return kernel, kernel

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the kernel's mass on the diagonal, with the penalty and the centring."""
        penalty = unit * min(self.bandwidth, 300 * self.grid.radii[0]), self.grid.roughness
        return Diagonals(sums[:, None], penalty, (sums, sums.sum(axis=1)))


class LandmarkModes(Modes):
    """The eigenvectors of the landmarks' roughness. On a line they are cosines."""

    grid: Landmarks

    @cached_property
    def _spectrum(self) -> tuple[FloatArray, FloatArray]:
        energies, vectors = np.linalg.eigh(self.grid.roughness)
        vectors[:, 0] = self.grid.size**-0.5
        return energies[: self.count], vectors[:, : self.count] * self.grid.size**0.5

    @property
    def frequencies(self) -> FloatArray:
        """In multiples of the lowest."""
        energies = self._spectrum[0]
        return np.append(0, np.sqrt(energies[1:] / energies[1]))

    def at(self, x: FloatArray) -> FloatArray:
        """Interpolate the eigenvectors."""
        return interpolation([self.grid], x) @ self._spectrum[1]
