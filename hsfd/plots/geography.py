"""Latitudes and longitudes: finding them, wording them, and mending the dateline."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from hsfd.core.arrays import FloatArray
from hsfd.plots import style
from hsfd.plots.rulers import Ruler
from hsfd.spaces.measure import geographic_axis, in_degrees


@dataclass(frozen=True, eq=False)
class Globe:
    """Where the cells of a map lie: degrees, each ``(y, x)``."""

    lon: FloatArray
    lat: FloatArray

    @property
    def is_torn(self) -> bool:
        """Whether longitudes jump, as round a pole, so that only a projection can show them."""
        return any(np.abs(np.diff(self.lon, axis=axis)).max() > 180 for axis in (0, 1))

    @property
    def stretch(self) -> float:
        """The length of a degree of latitude over one of longitude, in the middle of the map."""
        middle = (self.lat.min() + self.lat.max()) / 2
        return float(1 / np.cos(np.radians(np.clip(middle, -70, 70))))


def find(coords: xr.Coordinates, axis: str) -> xr.Variable | None:
    """Return the "latitude" or the "longitude" in degrees, preferring a true one to a rotated."""
    found = [
        in_degrees(variable)
        for name, variable in coords.variables.items()
        if variable.ndim in (1, 2) and geographic_axis(name, variable) == axis
    ]
    usable = [degrees for degrees in found if np.isfinite(degrees.values).all()]
    return max(usable, key=lambda degrees: degrees.ndim, default=None)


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


def ruler(name: str, axis: str, degrees: FloatArray) -> Ruler:
    """Describe ascending latitudes or longitudes."""
    word = partial(_bearing, axis)
    lower, upper = degrees.min(), degrees.max()
    steps = [1, 1.5, 2, 3, 4.5, 6, 9, 10] if upper - lower > 40 else [1, 2, 5, 10]
    ticks = np.asarray(MaxNLocator(4, steps=steps).tick_values(lower, upper))
    inside = ticks[(ticks >= lower) & (ticks <= upper)]
    return Ruler(name, axis, degrees, word, ticks={tick: word(tick) for tick in inside})


def _bearing(axis: str, degrees: float) -> str:
    signed = degrees if axis == "latitude" else (degrees + 180) % 360 - 180
    signed = round(float(signed), 4)  # Further digits of a float32 coordinate are noise.
    side = ("SN" if axis == "latitude" else "WE")[int(signed > 0)]
    return f"{style.number(abs(signed))}°{side if signed % 180 else ''}"
