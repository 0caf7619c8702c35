"""Latitudes and longitudes: finding and labelling them, across the dateline or a rotated pole."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from hsfd.arrays import FloatArray, IntArray
from hsfd.plots import style
from hsfd.plots.coordinates import Coordinate
from hsfd.spaces.coordinates import frame, geographic_axis, in_degrees
from hsfd.spaces.measure import misplaced


@dataclass(frozen=True, eq=False)
class Globe:
    """Where the cells of a map lie: true degrees, each ``(y, x)``, or a list of stations."""

    lon: FloatArray
    lat: FloatArray

    @property
    def is_torn(self) -> bool:
        """Whether longitudes jump, as round a pole, so that only a projection can show them."""
        steps = (np.abs(np.diff(self.lon, axis=axis)).max() for axis in (0, 1))
        return self.lon.ndim == 2 and max(steps) > 180

    @property
    def aspect(self) -> float:
        """The length of a degree of latitude over one of longitude, in the middle of the map."""
        middle = (self.lat.min() + self.lat.max()) / 2
        return float(1 / np.cos(np.radians(np.clip(middle, -70, 70))))


def find(coords: xr.Coordinates) -> dict[str, xr.Variable]:
    """Return the "latitude" and "longitude" in degrees, or else the "rotated latitude" and so on.

    Coordinates that only bear such names, and hold metres for instance, are left out.
    """
    found: dict[str, xr.Variable] = {}
    impossible = set()
    for name, variable in sorted(coords.variables.items(), key=lambda item: item[1].ndim):
        axis = geographic_axis(name, variable)
        if axis is None or variable.ndim not in (1, 2):
            continue
        degrees = in_degrees(variable)
        system = frame(coords, name)
        known = np.isfinite(degrees.values)
        if system == "projected" or not (known.all() if variable.ndim == 1 else known.any()):
            impossible.add(variable.ndim)
        else:
            found[f"rotated {axis}" if system == "rotated" else axis] = degrees
    # Eastings may be small enough to pass for degrees, where their northings are not.
    return {axis: degrees for axis, degrees in found.items() if degrees.ndim not in impossible}


def locate(
    coords: xr.Coordinates, found: Mapping[str, xr.Variable], cells: Mapping[Hashable, IntArray]
) -> tuple[tuple[Hashable, ...], Globe | None]:
    """Return the ``(y, x)`` dimensions of the map that `cells` make, if any, and where it lies."""
    for prefix in ("", "rotated "):
        pair = [
            found[axis] for axis in (f"{prefix}latitude", f"{prefix}longitude") if axis in found
        ]
        sizes = {dim: size for degrees in pair for dim, size in degrees.sizes.items()}
        if len(pair) == len(sizes) == 2 and all(len(cells[dim]) > 1 for dim in sizes):
            grid = np.array([degrees.set_dims(sizes).values for degrees in pair])
            if pair[0].ndim == 2:
                grid[:, misplaced(*grid)] = np.nan
            lat, lon = (_filled(degrees)[np.ix_(*(cells[d] for d in sizes))] for degrees in grid)
            if prefix:
                if (pole := _rotated_pole(coords)) is None:
                    return tuple(sizes), None
                lon, lat = _unrotate(lon, lat, pole)
            return tuple(sizes), Globe(joined(lon), lat)
    return (), None


def stations(found: Mapping[str, xr.Variable], dim: Hashable, cells: IntArray) -> Globe | None:
    """Return where the `cells` along one dimension lie, if each has a position."""
    if not all(axis in found and found[axis].dims == (dim,) for axis in ("longitude", "latitude")):
        return None
    return Globe(joined(found["longitude"].values[cells]), found["latitude"].values[cells])


def _filled(degrees: FloatArray) -> FloatArray:
    """Interpolate the positions that an ocean model leaves out over land, in place."""
    for line in (*degrees, *degrees.T):
        known = np.flatnonzero(np.isfinite(line))
        if 0 < len(known) < len(line):
            line[:] = np.interp(np.arange(len(line)), known, np.unwrap(line[known], period=360))
    return degrees


def _rotated_pole(coords: xr.Coordinates) -> Mapping[Any, Any] | None:
    """Return the attributes of the CF grid mapping that places a rotated grid's pole."""
    needed = {"grid_north_pole_latitude", "grid_north_pole_longitude"}
    return next((v.attrs for v in coords.variables.values() if needed <= set(v.attrs)), None)


def _unrotate(lon: FloatArray, lat: FloatArray, pole: Mapping[Any, Any]) -> FloatArray:
    """Turn degrees on CF's ``rotated_latitude_longitude`` grid into true ``(lon, lat)``."""
    lon, lat = np.radians([lon - float(pole.get("north_pole_grid_longitude", 0)), lat])
    tilt = np.radians(float(pole["grid_north_pole_latitude"]))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    x, z = x * np.sin(tilt) - z * np.cos(tilt), x * np.cos(tilt) + z * np.sin(tilt)
    east = np.degrees(np.arctan2(y, x)) + float(pole["grid_north_pole_longitude"])
    return np.stack([east % 360 - 180, np.degrees(np.arctan2(z, np.hypot(x, y)))])


def joined(lon: FloatArray) -> FloatArray:
    """Shift longitudes by whole turns so that a region across the seam is in one piece."""
    if lon.ndim == 2:
        rows = np.unwrap(lon, period=360, axis=1)
        middle = rows[:, rows.shape[1] // 2]
        return np.asarray(rows + (np.unwrap(middle, period=360) - middle)[:, None])
    ordered = np.sort(lon)
    gaps = np.diff(ordered)
    if not len(gaps) or gaps.max() <= 1.5 * max(360 - np.ptp(lon), np.median(gaps)):
        return lon
    return np.where(lon <= ordered[gaps.argmax()], lon + 360, lon)


def coordinate(name: str, axis: str, degrees: FloatArray, bins: int = 4) -> Coordinate:
    """Describe ascending latitudes or longitudes."""
    word = partial(_bearing, axis)
    lower, upper = degrees.min(), degrees.max()
    steps = [1, 1.5, 2, 3, 4.5, 6, 9, 10] if upper - lower > 40 else [1, 2, 5, 10]
    ticks = np.asarray(MaxNLocator(bins, steps=steps).tick_values(lower, upper))
    inside = ticks[np.isclose(ticks, ticks.clip(lower, upper))]
    return Coordinate(name, axis, degrees, word, ticks={tick: word(tick) for tick in inside})


def _bearing(axis: str, degrees: float) -> str:
    signed = degrees if axis.endswith("latitude") else (degrees + 180) % 360 - 180
    signed = round(float(signed), 4)  # Further digits of a float32 coordinate are noise.
    if axis.startswith("rotated"):
        return f"{style.number(signed)}°"
    side = ("SN" if axis == "latitude" else "WE")[int(signed > 0)]
    return f"{style.number(abs(signed))}°{side if signed % 180 else ''}"
