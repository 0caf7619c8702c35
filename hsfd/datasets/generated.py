"""Seeded generators of load curves, a fuel mix and a climate field, each with its known truth."""

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.messages import check_count

_START = "2020-01-01"

_HOLIDAYS = ["01-01", "01-06", "04-10", "05-01", "06-24", "08-15", "11-01", "12-25", "12-26"]

_FUELS = ["nuclear", "gas", "hydro", "wind", "solar"]

_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])

_REST_BY_WEEKDAY = np.array([0.05, 0.0, 0.0, 0.0, 0.1, 0.7, 1.0])


def load_curves(
    n: int = 730, *, slots: int = 24, noise: float = 80.0, persistence: float = 0.6, seed: int = 0
) -> xr.Dataset:
    """Draw daily electricity demand curves that are additive in weather and calendar.

    Cold days add a morning and an evening peak, hot days an afternoon one. Lighting follows the
    season, and weekends and holidays lower the working hours.

    Parameters
    ----------
    n : int
        The number of days, from 1 January 2020.
    slots : int
        The number of readings a day.
    noise : float
        The root mean square of the errors, in MW.
    persistence : float
        The correlation of one day's errors with the next day's.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    xarray.Dataset
        The response ``demand`` and its noise-free ``true_mean`` (day, hour), and the predictors
        ``temperature``, ``weekday`` and ``holiday`` (day). The season is the coordinate ``day``.

    Examples
    --------
    >>> load_curves(365, slots=48).demand.shape
    (365, 48)
    """
    check_count("n", n)
    check_count("slots", slots)
    rng = np.random.default_rng(seed)
    days = pd.date_range(_START, periods=n, freq="D")
    hour = np.arange(slots) * 24 / slots
    winter = _winter(days)
    temperature = 14 - 9 * winter + 4 * autoregressive(rng, (n,), 0.7)
    holiday = days.strftime("%m-%d").isin(_HOLIDAYS)

    morning, afternoon, evening = bump(hour, 8, 1.5), bump(hour, 15.5, 3), bump(hour, 19, 2)
    working = bump(hour, 11.5, 4)
    heating = 2 * np.logaddexp(0, (13 - temperature) / 2)
    cooling = 2 * np.logaddexp(0, (temperature - 21) / 2)
    mean = (
        _daily_profile(hour)
        + np.outer(heating, 25 + 35 * morning + 40 * evening)
        + np.outer(cooling, 25 + 110 * afternoon)
        + np.outer(winter, 250 * bump(hour, 17.5, 1.5))
        - np.outer(_REST_BY_WEEKDAY[days.day_of_week], 120 + 550 * working + 250 * morning)
        - np.outer(holiday, 100 + 500 * working)
    )
    wave = np.arange(12)[:, None]
    modes = np.cos(np.pi * wave * hour / 24) / (1 + wave)
    errors = serial_noise(rng, n, modes, noise=noise, persistence=persistence)

    dims = ("day", "hour")
    return xr.Dataset(
        {
            "demand": (dims, mean + errors, {"long_name": "electricity demand", "units": "MW"}),
            "temperature": ("day", temperature, {"long_name": "mean temperature", "units": "degC"}),
            "weekday": ("day", _WEEKDAYS[days.day_of_week], {"long_name": "day of the week"}),
            "holiday": ("day", holiday, {"long_name": "public holiday"}),
            "true_mean": (dims, mean, {"long_name": "demand without noise", "units": "MW"}),
        },
        coords={"day": days, "hour": ("hour", hour, {"long_name": "hour of the day"})},
        attrs={"title": "Generated daily load curves"},
    )


def generation_mix(
    n: int = 8784, *, noise: float = 0.08, persistence: float = 0.8, seed: int = 0
) -> xr.Dataset:
    """Draw hourly shares of generation by fuel, in which solar is exactly zero at night.

    Wind follows a turbine's power curve, hydro peaks in spring, and gas grows with the demand
    that the other fuels leave. The zeros rule out a log-ratio metric unless they are replaced:
    fit with ``Simplex("fuel", metric="euclidean")`` or ``Simplex("fuel", zeros=...)``.

    Parameters
    ----------
    n : int
        The number of hours, from 1 January 2020.
    noise : float
        The root mean square of the errors in the logarithm of each fuel's output.
    persistence : float
        The correlation of one hour's errors with the next hour's.
    seed : int
        The same seed gives the same data.

    Returns
    -------
    xarray.Dataset
        The response ``share`` and its noise-free ``true_mean`` (time, fuel), and the predictors
        ``demand`` and ``wind_speed`` (time). Hour and season are in the coordinate ``time``.

    Examples
    --------
    >>> float(generation_mix(48).share.sel(fuel="solar", time="2020-01-01T00"))
    0.0
    """
    check_count("n", n)
    rng = np.random.default_rng(seed)
    times = pd.date_range(_START, periods=n, freq="h")
    hour, winter = times.hour.to_numpy(float), _winter(times)
    demand = _daily_profile(hour) + 400 * winter + 250 * autoregressive(rng, (n,), 0.97)
    # The length of a Gaussian wind vector has the Rayleigh distribution of real wind speeds.
    wind_speed = (5 + 0.7 * winter) * np.hypot(*autoregressive(rng, (n, 2), 0.95).T)

    nuclear = np.full(n, 1500.0)
    hydro = 550 + 300 * bump(times.day_of_year.to_numpy(float), 130, 35)
    wind = 20 + 1400 / (1 + np.exp((8.5 - wind_speed) / 1.6))
    solar = 900 * np.maximum(np.cos(2 * np.pi * (hour - 12) / 24) - 0.35 * winter, 0)
    gas = 100 + 300 * np.logaddexp(0, (demand - nuclear - hydro - wind - solar) / 300)
    output = np.column_stack([nuclear, gas, hydro, wind, solar])
    errors = serial_noise(rng, n, np.eye(len(_FUELS)), noise=noise, persistence=persistence)

    def as_shares(values: FloatArray, long_name: str) -> xr.Variable:
        shares = values / values.sum(axis=1, keepdims=True)
        return xr.Variable(("time", "fuel"), shares, {"long_name": long_name, "units": "1"})

    return xr.Dataset(
        {
            "share": as_shares(output * np.exp(errors), "share of generation"),
            "demand": ("time", demand, {"long_name": "electricity demand", "units": "MW"}),
            "wind_speed": ("time", wind_speed, {"long_name": "wind speed", "units": "m s-1"}),
            "true_mean": as_shares(output, "share of generation without noise"),
        },
        coords={"time": times, "fuel": _FUELS},
        attrs={"title": "Generated hourly fuel mix"},
    )


def _winter(times: pd.DatetimeIndex) -> FloatArray:
    """1 in mid-January and -1 in mid-July."""
    return np.cos(2 * np.pi * (times.day_of_year.to_numpy(float) - 15) / 365.25)


def _daily_profile(hour: FloatArray) -> FloatArray:
    """Demand in MW on a mild working day."""
    return 3400 + 450 * bump(hour, 8, 1.5) + 1100 * bump(hour, 13, 4) + 900 * bump(hour, 19, 2)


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


def autoregressive(
    rng: np.random.Generator, shape: tuple[int, ...], persistence: float
) -> FloatArray:
    """Draw stationary AR(1) series of unit variance along the first axis."""
    from scipy.signal import lfilter

    if not -1 < persistence < 1:
        raise ValueError(
            f"persistence is a lag-one autocorrelation and must lie strictly between -1 and 1, "
            f"not {persistence}."
        )
    shocks = rng.standard_normal(shape)
    # The first value keeps its full variance, so that the series needs no burn-in.
    shocks[1:] *= np.sqrt(1 - persistence**2)
    return lfilter([1.0], [1.0, -persistence], shocks, axis=0)


def serial_noise(
    rng: np.random.Generator, n: int, modes: FloatArray, *, noise: float, persistence: float
) -> FloatArray:
    """Mix `modes` (k, *shape) by AR(1) scores into errors (n, *shape) of RMS `noise`."""
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise is a standard deviation and must be 0 or more, not {noise}.")
    scores = autoregressive(rng, (n, len(modes)), persistence)
    size = np.sqrt((modes**2).sum(axis=0).mean())
    return np.tensordot(scores, modes * (noise / size), axes=1)


def bump(x: FloatArray, centre: float, width: float) -> FloatArray:
    """A Gaussian curve of height 1."""
    return np.exp(-0.5 * ((x - centre) / width) ** 2)
