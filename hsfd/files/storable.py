"""Names, attributes and labels in a form that netCDF holds, and the way back."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.files.values import Node, decode_value, encode_value
from hsfd.inputs.times import zone_name

# With variable-length strings, netCDF-C can crash on opening a file that is already open.
AS_CHARACTERS = {"dtype": "S1"}

_LONGEST_NAME = 60  # characters of up to 4 bytes; netCDF allows 256 bytes
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
# With these, a reader would unpack or mask the values, or look for variables that are not there.
_STORAGE_ATTRS = {"scale_factor", "add_offset", "missing_value", "dtype", "coordinates", "bounds"}
_HDF5_ATTRS = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST"}


def legal_name(name: Hashable, taken: Collection[str] = ()) -> str:
    """Return a netCDF name like `name` that is not taken.

    Examples
    --------
    >>> legal_name("wind m/s", taken={"wind_m_s"})
    'wind_m_s_2'
    """
    # xarray names the dimension of the characters of a text string1, string2 and so on.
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
        if value is not None and key not in _STORAGE_ATTRS | _HDF5_ATTRS and str(key)[:1] != "_"
    }


def to_storable(variable: xr.Variable, dims: tuple[str, ...]) -> tuple[xr.Variable, Node]:
    """Return a variable that netCDF holds, on `dims`, and the recipe that restores its values.

    Labels of a kind that netCDF lacks become text, and the recipe lists the true ones.
    """
    dtype: Any = variable.dtype
    attrs = legal_attrs(variable.attrs)
    recipe: dict[str, Any] = {"dtype": str(dtype)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        recipe = {"dtype": f"datetime64[{dtype.unit}]", "zone": zone_name(dtype.tz)}
        values = pd.DatetimeIndex(variable.data).tz_convert(None).to_numpy()
    else:
        values = variable.to_numpy()
    native = isinstance(dtype, np.dtype) or "zone" in recipe
    if native and values.size and _is_cf_time(values):
        attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
        recipe["time"] = True
    elif not (values.size and (native or _is_string(dtype)) and _is_plain(values)):
        labels = values.flat if native else variable.data
        recipe["values"] = [encode_value(label) for label in labels]
        if isinstance(dtype, pd.CategoricalDtype):
            recipe["categories"] = encode_value(tuple(dtype.categories))
            recipe["ordered"] = bool(dtype.ordered)
        if not (values.size and _is_plain(values)):
            values = np.array([legal_text(label) for label in values.flat], str)
            values = values.reshape(variable.shape)
    encoding: dict[str, Any] = {}
    if values.dtype.kind in "UOT" and "time" not in recipe:
        encoding = dict(AS_CHARACTERS)
    elif values.dtype.kind == "f" and not np.isnan(values).any():
        # CF allows no missing values in a coordinate, and xarray would declare one for any float.
        encoding = {"_FillValue": None}
    return xr.Variable(dims, values, attrs, encoding), recipe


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


def _decode_times(stored: xr.Variable, dtype: np.dtype) -> np.ndarray:
    unit: Any = "ns" if dtype.kind == "O" else np.datetime_data(dtype)[0]
    coder = xr.coders.CFDatetimeCoder(use_cftime=dtype.kind == "O", time_unit=unit)
    alone = xr.Dataset({"_": stored.to_base_variable()})
    return xr.decode_cf(alone, decode_times=coder, decode_timedelta=True)["_"].to_numpy()


def _is_cf_time(values: np.ndarray) -> bool:
    """Tell whether xarray can write the values as CF times."""
    import cftime

    if values.dtype.kind in "mM":
        return not np.isnat(values).any()
    kinds = set(map(type, values.flat)) if values.dtype == object else set()
    return len(kinds) == 1 and issubclass(kinds.pop(), cftime.datetime)


def _is_string(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype)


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
