"""Values in forms that a file holds, and the way back.

Single values and containers become JSON, where what JSON lacks is ``{"type": ..., "value": ...}``.
Names, attributes and arrays of labels become what netCDF allows.
"""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.labels import STALE_ATTRS
from hsfd.inputs.times import zone_name

Node: TypeAlias = Any  # what the json module reads and writes

_LONGEST_NAME = 60  # characters of up to 4 bytes; netCDF allows 256 bytes

_UNWRITABLE = re.compile("[\0\ud800-\udfff]")

_DROPPED_ATTRS = {
    *STALE_ATTRS,
    # With these, a reader would unpack or mask the values, or look for a variable that is absent.
    *("scale_factor", "add_offset", "missing_value", "dtype", "grid_mapping"),
    # HDF5 keeps these for itself.
    *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),
}

# The classes whose values are saved as their text.
_PARSERS: dict[str, Callable[[str], Any]] = {
    **{number.__name__: number for number in (float, complex, Decimal, Fraction)},
    **{time.__name__: time.fromisoformat for time in (dt.date, dt.time, dt.datetime)},
    "bytes": bytes.fromhex,
    "NAType": lambda _: pd.NA,
}


def encode_value(value: Any) -> Node:
    """Return `value` as JSON, or raise TypeError."""
    if value is None or type(value) in (bool, int, str):
        return value
    import cftime

    match value:
        case float() if math.isfinite(value):
            return float(value)
        case np.ndarray() | np.datetime64() | np.timedelta64():
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            dtype = "T" if value.dtype.kind == "T" else value.dtype.str
            return _typed("array", dtype, value.shape, tuple(items.flat))
        case np.generic():
            return encode_value(float(value) if isinstance(value, np.floating) else value.item())
        case float():
            return _typed("text", "float", str(value))
        case int() | str():
            return value
        case tuple():
            return [encode_value(item) for item in value]
        case list():
            return _typed("list", *value)
        case Mapping():
            return _typed("mapping", *value.items())
        case _ if isinstance(value, pd.Timestamp) or value is pd.NaT:
            zone = getattr(value, "tz", None)
            return _typed("time", value.to_datetime64(), zone and zone_name(zone))
        case dt.timedelta():
            return _typed("duration", pd.Timedelta(value).to_timedelta64())
        case pd.offsets.Tick() | pd.offsets.Day():
            return _typed("duration", np.timedelta64(value.nanos, "ns"))
        case pd.Period():
            return _typed("period", value.ordinal, value.freqstr)
        case pd.Interval():
            return _typed("interval", value.left, value.right, value.closed)
        case cftime.datetime():
            clock = (*value.timetuple()[:6], value.microsecond)
            return _typed("cftime", clock, value.calendar, value.has_year_zero)
        case _ if (name := type(value).__name__) in _PARSERS:
            return _typed("text", name, value.hex() if name == "bytes" else str(value))
    raise TypeError(
        f"Cannot save {value!r}, of type {type(value).__name__}, in a netCDF file. Use strings, "
        "numbers or times as names, labels and levels."
    )


def decode_value(node: Node) -> Any:
    """Undo `encode_value`."""
    if isinstance(node, list):
        return tuple(map(decode_value, node))
    if isinstance(node, dict):
        return _TYPES[node["type"]](*decode_value(node["value"]))
    return node


def _typed(name: str, *parts: Any) -> Node:
    return {"type": name, "value": encode_value(parts)}


def _time(instant: np.datetime64, zone: str | None) -> pd.Timestamp:
    stamp = pd.Timestamp(instant)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _cftime(clock: tuple[int, ...], calendar: str, has_year_zero: bool) -> Any:
    import cftime

    # Only num2date gives the subclass of the calendar, by which xarray knows such dates.
    kind: Any = type(cftime.num2date(0, "days since 2000-01-01", calendar))
    return kind(*clock, has_year_zero=has_year_zero)


def _array(dtype: str, shape: tuple[int, ...], items: tuple[Any, ...]) -> Any:
    return np.fromiter(items, object).astype(dtype).reshape(shape)[()]


_TYPES: dict[str, Callable[..., Any]] = {
    "array": _array,
    "list": lambda *items: list(items),
    "mapping": lambda *items: dict(items),
    "time": _time,
    "cftime": _cftime,
    "duration": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "text": lambda name, text: _PARSERS[name](text),
}


def legal_name(name: Hashable, taken: Collection[str] = ()) -> str:
    """Return a netCDF name like `name` that is not taken.

    Examples
    --------
    >>> legal_name("wind m/s", taken={"wind_m_s"})
    'wind_m_s_2'
    """
    # The dimension of the characters of a text is named string1, string2 and so on.
    text = re.sub(r"[^\w\x80-\U0010ffff]|\s|(?<=^string)(?=\d+$)", "_", legal_text(name))
    stem = unicodedata.normalize("NFC", text).strip("_")[:_LONGEST_NAME] or "unnamed"
    numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 2))
    return next(free for free in (stem, *numbered) if free not in taken)


def legal_text(value: Any) -> str:
    """Return `value` as text without the characters that netCDF cannot hold."""
    return _UNWRITABLE.sub("\N{REPLACEMENT CHARACTER}", str(value))


def legal_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Keep the attributes that describe a variable: numbers as they are, the rest as text."""
    return {
        legal_name(key): value if _is_numeric(value) else legal_text(value)
        for key, value in attrs.items()
        if value is not None and key not in _DROPPED_ATTRS and str(key)[:1] != "_"
    }


def to_storable(variable: xr.Variable) -> tuple[np.ndarray, dict[str, Any], Node]:
    """Return values and attributes that netCDF holds, and the recipe that restores the values.

    Labels of a kind that netCDF lacks become text, and the recipe lists the true ones.
    """
    dtype: Any = variable.dtype
    attrs, values = legal_attrs(variable.attrs), variable.to_numpy()
    recipe: dict[str, Any] = {"dtype": str(dtype)}
    if isinstance(dtype, np.dtypes.StringDType):
        recipe["dtype"] = "object" if hasattr(dtype, "na_object") else "T"
    elif isinstance(dtype, pd.CategoricalDtype):
        recipe |= {"categories": encode_value(tuple(dtype.categories)), "ordered": dtype.ordered}
    elif isinstance(dtype, pd.DatetimeTZDtype):
        recipe = {"dtype": f"datetime64[{dtype.unit}]", "zone": zone_name(dtype.tz)}
        values = pd.DatetimeIndex(variable.data).tz_convert(None).to_numpy()

    native = isinstance(dtype, np.dtype | pd.DatetimeTZDtype | pd.StringDtype)
    labels = values.flat if native else variable.data
    if native and _is_cf_time(values):
        times = _encode_times(values)
        attrs.pop("calendar", None)
        values, attrs = times.to_numpy(), attrs | times.attrs
        recipe["time"] = True
        exact = values.dtype.kind == "i"
    elif _is_plain(values):
        exact = native
        values = np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
    else:
        exact = False
        values = np.array([legal_text(label) for label in values.flat], str).reshape(values.shape)
    if not exact:
        recipe["values"] = [encode_value(label) for label in labels]
    return values, attrs, recipe


def from_storable(stored: xr.Variable, recipe: Node) -> Any:
    """Return the values that went into `to_storable`, given the variable as it lies on disk."""
    if "values" in recipe:
        values = np.fromiter(map(decode_value, recipe["values"]), object).reshape(stored.shape)
    elif "time" in recipe:
        values = _decode_times(stored, np.dtype(recipe["dtype"]))
    else:
        values = stored.to_numpy()
    if "zone" in recipe:
        instants = pd.DatetimeIndex(values.astype(recipe["dtype"]), tz="UTC")
        return instants.tz_convert(recipe["zone"])
    if "categories" in recipe:
        return pd.Categorical(values, list(decode_value(recipe["categories"])), recipe["ordered"])
    dtype: Any = pd.api.types.pandas_dtype(recipe["dtype"])
    return values.astype(dtype) if isinstance(dtype, np.dtype) else pd.array(values, dtype)


def _encode_times(values: np.ndarray) -> xr.Variable:
    """Count in whole days, hours, minutes or seconds, or else in fractions of a second."""
    times = xr.Variable([f"dim_{axis}" for axis in range(values.ndim)], values)
    if values.dtype.kind == "m":
        return xr.coders.CFTimedeltaCoder().encode(times)
    encoded = xr.coders.CFDatetimeCoder().encode(times)
    # CDO and ncdump know no finer unit, and no fraction in the origin.
    unit, origin = encoded.attrs["units"].split(" since ")
    if unit in ("days", "hours", "minutes", "seconds") and "." not in origin:
        return encoded
    times.encoding = {
        "units": f"seconds since {origin.partition('.')[0]}",
        "dtype": np.dtype(float),
    }
    return xr.coders.CFDatetimeCoder().encode(times)


def _decode_times(stored: xr.Variable, dtype: np.dtype) -> np.ndarray:
    unit: Any = "ns" if dtype.kind == "O" else np.datetime_data(dtype)[0]
    coder = xr.coders.CFDatetimeCoder(use_cftime=dtype.kind == "O", time_unit=unit)
    alone = xr.Dataset({"_": stored.to_base_variable()})
    return xr.decode_cf(alone, decode_times=coder, decode_timedelta=True)["_"].to_numpy()


def _is_cf_time(values: np.ndarray) -> bool:
    """Tell whether xarray can write the values as CF times."""
    import cftime

    if values.dtype.kind in "mM":
        return values.size > 0 and not np.isnat(values).any()
    kinds = set(map(type, values.flat)) if values.dtype == object else set()
    return len(kinds) == 1 and issubclass(kinds.pop(), cftime.datetime)


def _is_plain(values: np.ndarray) -> bool:
    """Tell whether the values are numbers of a netCDF type, or text."""
    if values.dtype.kind in "UOT":
        return all(isinstance(text, str) and not _UNWRITABLE.search(text) for text in values.flat)
    return values.dtype.kind in "biu" or values.dtype in (np.float32, np.float64)


def _is_numeric(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, int | float | np.number | np.ndarray) for item in items):
        return False
    array = np.asarray(value, object if len(items) > 1 and np.ndim(items[0]) else None)
    return array.ndim < 2 and array.size > 0 and array.dtype.kind in "iuf" and _is_plain(array)
