"""Unfolding daily, weekly or yearly curves into a time series."""

from __future__ import annotations

import datetime as dt
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs import times
from hsfd.inputs.alignment import Stamps, checked_stamps
from hsfd.inputs.labels import index_of
from hsfd.inputs.predictors import read_predictor
from hsfd.prepare.curves import (
    CALENDAR_ATTR,
    DAYS_IN_LONGEST_YEAR,
    SECONDS_PER_DAY,
    ZONE_ATTR,
    time_dim,
    zone_offsets,
)
from hsfd.prepare.raw import describe, relabel
from hsfd.streaming.responses import chunk_if_on_disk


def to_series(
    da: xr.DataArray,
    tz: str | dt.tzinfo | None = None,
    *,
    dim: Hashable | None = None,
    stamps: Stamps | None = None,
) -> xr.DataArray:
    """Unfold curves into a series along ``time``: the inverse of `to_curves`.

    Parameters
    ----------
    da
        Curves along ``hour`` or ``dayofyear``, such as predictions or draws, with any other
        dimensions. Chunked data stay lazy.
    tz
        The time zone of the curves' clock. A slot that the clock skips is left out, and one that
        it repeats comes twice. The stamps are naive UTC, unless those that were folded had a zone.
    dim
        The dimension of the days, weeks or years, if it is not clear.
    stamps
        ``"end"`` to stamp each slot with its end, as hour-ending readings are.

    Examples
    --------
    >>> coords = {"day": pd.to_datetime(["2024-10-27"]), "hour": [1.0, 2.0, 3.0]}
    >>> series = to_series(xr.DataArray([[10, 20, 30]], coords), tz="Europe/Paris")
    >>> series.time.dt.hour.values, series.values
    (array([23,  0,  1,  2]), array([10, 20, 20, 30]))
    """
    da, dim, slot = _curve_dims(da, dim)
    starts, calendar, cftime = (_years if slot == "dayofyear" else _days)(da, dim)
    offsets = _slot_seconds(da, slot)
    local = (starts[:, :1] + offsets).ravel()
    # Only leap years have a 366th day.
    slots = np.flatnonzero(np.all((starts[:, :1] + offsets)[..., None] < starts[:, None, 1:], -1))
    slots = slots[np.argsort(local[slots], kind="stable")]
    if not np.diff(local := local[slots]).all():
        raise ValueError(
            f"{describe(da)} has two values for one time, as labels of {dim!r} or {slot!r} repeat "
            "or its curves overlap. Select each time once."
        )
    spacings = np.diff(np.sort(offsets))
    step = int(spacings.min()) if spacings.size else SECONDS_PER_DAY
    own_zone = getattr(index_of(da, dim), "tz", None) or da[dim].attrs.get(ZONE_ATTR)
    zone = tz or own_zone
    ends = checked_stamps(stamps) == "end"
    if ends and slot == "hour" and not spacings.size:
        raise ValueError("One hour does not show where its slot ends. Select it after to_series.")
    # As in `to_curves`, only an interval of whole days follows the clock.
    whole_days, seconds = divmod(step * ends, SECONDS_PER_DAY)
    instants = local + whole_days * SECONDS_PER_DAY
    if zone:
        instants, which = _instants(instants, step, calendar, zone)
        slots = slots[which]
    time = times.from_days((instants + seconds) / SECONDS_PER_DAY, calendar, cftime=cftime)
    labels = pd.DatetimeIndex(time, tz="UTC").tz_convert(zone) if own_zone and not cftime else time

    curves = da.variable.to_base_variable().transpose(dim, slot, ...)
    data = chunk_if_on_disk(curves, curves.dims, 0).data
    series = relabel(
        da,
        data.reshape(-1, *data.shape[2:])[slots],
        ("time", *curves.dims[2:]),
        consumed=[dim, slot],
        coords={"time": xr.Variable("time", labels, {"stamps": "end"} if ends else {})},
        attrs=da.attrs,
    )
    return series.transpose(*("time" if name == dim else name for name in da.dims if name != slot))


def _curve_dims(da: xr.DataArray, dim: Hashable | None) -> tuple[xr.DataArray, Hashable, str]:
    """Find the dimensions of the curves and of their slots, restoring any that were selected."""
    slot = next((name for name in ("hour", "dayofyear") if name in da.dims), None)
    if slot is None or slot not in da.coords or da[slot].dtype.kind not in "iuf" or not da.size:
        raise ValueError(
            f"{describe(da)} has no curves along 'hour' or 'dayofyear', labelled with numbers as "
            f"to_curves labels them; its sizes are {dict(da.sizes)}. Rename or label the slots."
        )
    usual = ("day", "week") if slot == "hour" else ("year",)
    dim = dim or next((name for name in usual if name in da.coords), None)
    if dim in da.coords and not da[dim].ndim:
        da = da.expand_dims([dim], da.dims.index(slot))
    if slot == "hour":
        return da, time_dim(da, dim), slot
    if dim not in da.coords or da[dim].dims != (dim,) or da[dim].dtype.kind not in "iu":
        raise ValueError(
            f"{describe(da)} has no dimension {dim or 'year'!r} labelled with whole years among "
            f"{da.dims}. Assign one, or name it with dim=."
        )
    return da, dim, slot


def _slot_seconds(da: xr.DataArray, slot: str) -> IntArray:
    labels = da[slot].to_numpy().astype(np.float64)
    seconds = labels * 3600 if slot == "hour" else (labels - 1) * SECONDS_PER_DAY
    if not np.isfinite(seconds).all():
        raise ValueError(f"{slot!r} has a missing label. Drop that slot.")
    return np.asarray(np.rint(seconds), np.int64)


def _days(da: xr.DataArray, dim: Hashable) -> tuple[IntArray, str, bool]:
    """Return each curve's midnight ``(n, 1)`` in seconds, the calendar, and if it is cftime's."""
    index = index_of(da, dim)
    clock = index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index
    dates = read_predictor(str(dim), clock)
    if dates.missing.any():
        raise ValueError(f"{dim!r} has no date at position {dates.missing.argmax()}. Drop it.")
    midnights = times.day_and_clock(dates.values)[0][:, None] * SECONDS_PER_DAY
    return midnights, times.calendar_of(dates.values), dates.values.dtype == object


def _years(da: xr.DataArray, dim: Hashable) -> tuple[IntArray, str, bool]:
    """As `_days`, with each year's start and end ``(n, 2)``."""
    by_width = {width: calendar for calendar, width in DAYS_IN_LONGEST_YEAR.items()}
    implied = by_width.get(da.sizes["dayofyear"], times.PROLEPTIC)
    calendar = da.dayofyear.attrs.get(CALENDAR_ATTR, implied)
    cftime = calendar != times.PROLEPTIC
    first, length = times.year_spans(da[dim].to_numpy().astype(np.int64), calendar, cftime=cftime)
    return np.c_[first, first + length].astype(np.int64) * SECONDS_PER_DAY, calendar, cftime


def _instants(
    local: IntArray, step: int, calendar: str, zone: str | dt.tzinfo
) -> tuple[IntArray, IntArray]:
    """Return the instants at which a zone's clock enters the `local` slots, and whose each is."""
    before, after = (
        zone_offsets(local + days * SECONDS_PER_DAY, calendar, zone) for days in (-1, 1)
    )
    early, late = (zone_offsets(local - own, calendar, zone) == own for own in (before, after))
    # A slot that is longer than the change is neither skipped nor repeated by it.
    is_long = step > np.abs(after - before)
    early |= is_long & ~late
    late &= ~(is_long & early)
    which = np.r_[np.flatnonzero(early), np.flatnonzero(late)]
    instants = np.r_[(local - before)[early], (local - after)[late]]
    order = np.argsort(instants, kind="stable")
    return instants[order], which[order]
