"""Names, attributes and labels in a form that netCDF holds, and the way back."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.times import zone_name
from hsfd.io.values import Node, decode_value, encode_value

_LONGEST_NAME = 60  # characters of up to 4 bytes; netCDF allows 256 bytes

_UNWRITABLE = re.compile("[\0\ud800-\udfff]")

_DROPPED_ATTRS = {
    # With these, a reader would unpack or mask the values,
    *("scale_factor", "add_offset", "missing_value", "dtype"),
    *("valid_min", "valid_max", "valid_range", "actual_range"),
    # or look for variables that are not there.
    *("coordinates", "bounds", "climatology", "formula_terms", "grid_mapping"),
    *("ancillary_variables", "cell_measures"),
    # HDF5 keeps these for itself.
    *("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"),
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
