"""A generated monthly climate field."""

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.datasets.sampling import autoregressive, bump, check_count, serial_noise


def field(
    n: int = 360,
    *,
    shape: tuple[int, int] = (18, 36),
    noise: float = 0.3,
    persistence: float = 0.5,
    seed: int = 0,
) -> xr.Dataset:
    """Draw monthly sea-surface temperatures that are additive in an index, season and trend.

    The index acts like El Nino: its warm phase is stronger than its cold phase, and lies further
    east. The seasons are opposite in the two hemispheres, the warming is linear in time, and two
    continents are NaN throughout.

    Parameters
    ----------
    n : int
        The number of months, from January 1991.
    shape : (int, int)
        The numbers of latitudes, between 60 S and 60 N, and of longitudes.
    noise : float
        The root mean square of the errors, in degrees.
    persistence : float
        The correlation of one month's errors with the next month's.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    xarray.Dataset
        The response ``sst`` and its noise-free ``true_mean`` (time, lat, lon), the predictor
        ``index`` (time) and the mask ``land`` (lat, lon). Season and trend are in the coordinate
        ``time``.

    Examples
    --------
    >>> field(120, shape=(6, 12)).sst.shape
    (120, 6, 12)
    """
    check_count("n", n)
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be (latitudes, longitudes), such as (18, 36), not {shape!r}.")
    check_count("shape[0]", shape[0])
    check_count("shape[1]", shape[1])
    rng = np.random.default_rng(seed)
    # In seconds, because nanoseconds end in the year 2262.
    times = pd.date_range("1991-01-01", periods=n, freq="MS", unit="s")
    latitudes = (np.arange(shape[0]) + 0.5) * 120 / shape[0] - 60
    longitudes = (np.arange(shape[1]) + 0.5) * 360 / shape[1]
    lat, lon = np.meshgrid(latitudes, longitudes, indexing="ij")
    land = bump(lat, 25, 30) * bump(lon, 60, 35) + bump(lat, -10, 35) * bump(lon, 305, 15) > 0.6

    index = autoregressive(rng, (n,), 0.85)
    season = np.cos(2 * np.pi * (times.month.to_numpy() - 8) / 12)
    decades = np.arange(n) / 120
    equator = bump(lat, 0, 12)
    outer = np.multiply.outer
    mean = (
        (2 + 26 * np.cos(np.radians(lat)) ** 2)
        + outer(index, equator * (0.9 * bump(lon, 200, 30) - 0.3 * bump(lon, 130, 20)))
        + outer(np.logaddexp(0, 2 * index), 0.5 * equator * bump(lon, 255, 22))
        + outer(season, 4 * np.sin(np.radians(lat)))
        + outer(decades, 0.12 + 0.15 * bump(lat, 60, 25))
    )
    mean[:, land] = np.nan
    errors = serial_noise(rng, n, _waves(rng, lat, lon), noise=noise, persistence=persistence)

    dims = ("time", "lat", "lon")
    return xr.Dataset(
        {
            "sst": (dims, mean + errors, {"long_name": "sea-surface temperature", "units": "degC"}),
            "index": ("time", index, {"long_name": "oscillation index", "units": "1"}),
            "land": (dims[1:], land, {"long_name": "land mask"}),
            "true_mean": (dims, mean, {"long_name": "temperature without noise", "units": "degC"}),
        },
        coords={
            "time": times,
            "lat": ("lat", latitudes, {"standard_name": "latitude", "units": "degrees_north"}),
            "lon": ("lon", longitudes, {"standard_name": "longitude", "units": "degrees_east"}),
        },
        attrs={"title": "Generated monthly sea-surface temperature"},
    )


def _waves(rng: np.random.Generator, lat: FloatArray, lon: FloatArray) -> FloatArray:
    """Plane waves (k, lat, lon) that close round the globe, the longest being the strongest."""
    size = (40, 1, 1)
    zonal, meridional = rng.integers(0, 7, size), rng.normal(0, 5, size)
    phase = zonal * np.radians(lon) + meridional * np.radians(lat) + rng.uniform(0, 2 * np.pi, size)
    return np.cos(phase) / (2 + np.hypot(zonal, meridional))
