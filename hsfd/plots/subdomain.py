"""The part of the response's domain that a figure shows: what ``sel=`` does."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.plots import geography, style
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.geography import Globe
from hsfd.spaces.coordinates import geographic_axis
from hsfd.spaces.domain import Domain
from hsfd.spaces.measure import positions

FEW = len(style.PALETTE)
"""As many labels as can each have a colour or a panel."""

_PRESSURE_UNITS = r"[hk]?pa|(hecto|kilo)?pascals?|(m|d|milli|deci)?bars?|mb|atm"
_DOWNWARD_NAMES = {"depth", "plev", "pres", "pressure", "air_pressure", "sea_water_pressure"}


@dataclass(frozen=True, eq=False)
class Subdomain:
    """A selection from the domain, with a role for each dimension.

    Attributes
    ----------
    cells
        The indices taken along each dimension, in drawing order.
    coords
        The plot coordinate of each dimension, at those indices.
    plane
        The dimensions drawn within a panel: none, one, or a map's ``(y, x)``.
    panelled
        At most one dimension whose labels get a panel each. All others are held at one index.
    globe
        Where the plane lies, if it is geographic.
    """

    domain: Domain
    cells: Mapping[Hashable, IntArray]
    coords: Mapping[Hashable, Coordinate]
    plane: tuple[Hashable, ...]
    panelled: tuple[Hashable, ...]
    globe: Globe | None

    @classmethod
    def of(cls, domain: Domain, sel: Mapping[Hashable, Any] | None) -> Self:
        """Apply the user's selection, and hold any dimensions that are still too many."""
        sel = {} if sel is None else sel
        if not isinstance(sel, Mapping):
            raise TypeError(f"sel must map dimensions of {domain.order} to labels, not {sel!r}.")
        if unknown := [dim for dim in sel if dim not in domain.dims]:
            raise ValueError(f"sel names {unknown[0]!r}. Choose from {list(domain.order)}.")
        angles = geography.find(domain.coords)
        cells, coords = {}, {}
        for dim in domain.order:
            cells[dim], coords[dim] = _along(domain, dim, angles, sel.get(dim, slice(None)))

        free = [dim for dim in domain.order if len(cells[dim]) > 1]
        mapped, globe = geography.locate(domain.coords, angles, cells)
        plane = mapped or _plane(domain, free, coords)
        if len(plane) == 1:
            globe = geography.stations(angles, plane[0], cells[plane[0]])
        rest = [dim for dim in free if dim not in plane]
        listed = [d for d in rest if d in sel or d == _parts(domain) or _is_few(coords[d])]
        panelled = tuple(sorted(listed, key=lambda dim: dim == _parts(domain))[-1:])
        for dim in set(rest) - set(panelled):
            # The first level is usually the surface, but the first quantile is only an extreme.
            is_inside = dim in domain.space.element_dims
            held = len(cells[dim]) // 2 if is_inside else int(cells[dim].argmin())
            cells[dim], coords[dim] = cells[dim][[held]], coords[dim].at([held])
        return cls(domain, cells, coords, plane, panelled, globe)

    @property
    def fixed_labels(self) -> list[str]:
        """The dimensions that are cut down to one label, as a title states them."""
        sizes = dict(zip(self.domain.dims, self.domain.shape, strict=True))
        cut = [self.coords[d] for d, cells in self.cells.items() if len(cells) == 1 < sizes[d]]
        return [coord.describe(coord.positions[0]) for coord in cut]

    @property
    def element(self) -> str | None:
        """What a panel shows, if that is one whole composition, density or quantile function."""
        space = self.domain.space
        return space.element if set(self.plane) == set(space.element_dims) else None


def _parts(domain: Domain) -> Hashable | None:
    """Return the dimension along which a composition's parts lie."""
    return domain.space.element_dims[0] if domain.space.element == "composition" else None


def _is_few(coord: Coordinate) -> bool:
    return coord.discrete and len(coord.positions) <= FEW


def _plane(
    domain: Domain, free: list[Hashable], coords: Mapping[Hashable, Coordinate]
) -> tuple[Hashable, ...]:
    """Choose the dimensions to draw within a panel, where there is no map."""
    own = [dim for dim in free if dim in domain.space.element_dims]
    if own and domain.space.element == "density":
        return tuple(own[-2:][::-1])
    others = [dim for dim in free if dim != _parts(domain)]
    long = [dim for dim in others if not _is_few(coords[dim])]
    upright_first = sorted(long[-2:], key=lambda d: (not coords[d].downward, not _is_y(domain, d)))
    return tuple(upright_first or others[-1:] or free)


def _is_y(domain: Domain, dim: Hashable) -> bool:
    """Tell whether a dimension is a projected grid's northing."""
    variable = domain.coords.variables.get(dim)
    return variable is not None and (
        dim == "y"
        or variable.attrs.get("axis") == "Y"
        or geographic_axis(dim, variable) == "latitude"
    )


def _points_down(labels: xr.DataArray) -> bool:
    """Tell whether greater values lie lower, as for a pressure or a depth."""
    if labels.dtype.kind not in "iuf":
        return False
    attrs = {key: str(value).lower() for key, value in labels.attrs.items()}
    if re.fullmatch(_PRESSURE_UNITS, attrs.get("units", "")):
        return True
    if "positive" in attrs:
        return attrs["positive"] == "down"
    names = {str(labels.name).lower(), attrs.get("standard_name")}
    return bool(names & _DOWNWARD_NAMES and (labels >= 0).all())


def _along(
    domain: Domain, dim: Hashable, angles: Mapping[str, xr.Variable], wanted: Any
) -> tuple[IntArray, Coordinate]:
    """Return the indices wanted along one dimension, in drawing order, and their coordinate."""
    name, size = str(dim), domain.shape[domain.dims.index(dim)]
    labelled = dim in domain.coords
    labels = domain.coords[dim] if labelled else xr.DataArray(np.arange(size), dims=[dim])
    index = labels.to_index()
    label = labels.attrs.get("long_name", name)
    located = positions(labels, dim) if labelled else (np.arange(float(size)), None)
    downward = labelled and _points_down(labels)
    counted = domain.describe_measure()[name] == "counting" and (labelled or size <= FEW)
    # Both latitude and longitude along one dimension are a list of places, not an axis.
    own_angles = [(key, v) for key, v in angles.items() if v.dims == (dim,)]

    if len(own_angles) == 1:
        axis, degrees = own_angles[0]
        turn = axis.endswith("longitude")
        cells = _select(pd.Index(degrees.values), dim, wanted, turn=turn)
        points = degrees.values[cells]
        points = geography.joined(points) if turn else points
        return cells[points.argsort()], geography.coordinate(name, axis, np.sort(points))
    if located is None or (counted and not downward) or dim == _parts(domain):
        cells = _select(index, dim, wanted, exact=True)
        return cells, Coordinate.of_labels(name, label, list(index[cells]))
    cells = _select(index, dim, wanted)
    cells = cells[located[0][cells].argsort()]
    if times.is_time(stamps := labels.values[cells]):
        calendar = times.calendar_of(stamps)
        return cells, Coordinate.of_times(name, label, times.to_days(stamps, calendar), calendar)
    unit = located[1]
    label = style.with_unit(label, unit)
    coord = Coordinate(name, label, located[0][cells], unit=unit, downward=downward)
    return cells, coord.by_the_clock()


def _select(
    index: pd.Index, dim: Hashable, wanted: Any, *, exact: bool = False, turn: bool = False
) -> IntArray:
    """Find a label, a list or a slice; the nearest unless `exact`, and modulo 360 if `turn`."""
    places = xr.DataArray(np.arange(len(index)), {"label": index.to_flat_index().rename("label")})
    is_range = isinstance(wanted, slice)
    if is_range and wanted == slice(None):
        return places.values
    try:
        if turn and not is_range:
            gaps = (index.to_numpy() - np.reshape(wanted, (-1, 1)) + 180) % 360 - 180
            found = np.abs(gaps).argmin(axis=1)
        elif turn and None not in (wanted.start, wanted.stop):
            width = (wanted.stop - wanted.start) % 360 or 360
            found = np.flatnonzero((index.to_numpy() - wanted.start) % 360 <= width)
        elif exact:
            found = places.sel(label=wanted).values
        else:
            if is_range and None not in (wanted.start, wanted.stop):
                start, stop = sorted([wanted.start, wanted.stop])
                wanted = slice(start, stop, wanted.step)
            method = None if is_range else "nearest"
            found = places.sortby("label").sel(label=wanted, method=method).values
    except (KeyError, TypeError, ValueError):
        found = np.empty(0, np.intp)
    if not found.size:
        known = ", ".join(map(str, index[:12])) + ", ..." * (len(index) > 12)
        raise ValueError(f"sel finds no {wanted!r} along {dim!r}. Choose from {known}.")
    return np.asarray(pd.unique(found.ravel()))
