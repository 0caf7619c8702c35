"""Units as text: comparing their spellings, and their products. None is unknown."""

import re
import unicodedata
from functools import lru_cache

import numpy as np
import xarray as xr

# Spellings of one unit; the first of each row stands for the rest.
_SPELLINGS = (
    "K kelvin degk degkelvin",
    "degC C oC degc celsius degcelsius degcentigrade",
    "degF F oF degf fahrenheit degfahrenheit",
    "degN degn degnorth",
    "degE dege degeast",
    "m meter metre",
    "mm millimeter millimetre",
    "km kilometer kilometre",
    "ft foot feet",
    "s sec second",
    "min minute",
    "h hr hour",
    "d day",
    "yr year",
    "kt kn knot",
    "hPa hpa hectopascal mb mbar millibar",
    "Pa pascal",
    "W watt",
    "kW kilowatt",
    "MW megawatt",
    "% percent",
)

_SYMBOLS = {name: row.split()[0] for row in _SPELLINGS for name in row.split()}

_NUMBERS = {"", "1", "-", "none", "n/a", "unitless", "dimensionless", "count"}

_FACTOR = re.compile(r"(/?)\s*([^\W\d]+|%)(?:\^|\*\*)?([-+]?\d+)?")


def of(array: xr.DataArray | xr.Variable) -> str | None:
    """Read an array's units."""
    units = array.attrs.get("units")
    return str(units) if units is not None and str(units) else None


def is_length(units: str | None) -> bool:
    """Tell whether units are those of distances on a map."""
    return _symbol((units or "").lower()) in ("m", "km", "ft")


def is_number(units: str | None) -> bool:
    """Tell whether units are absent, or say that there are none."""
    return (units or "").lower() in _NUMBERS


def shared(first: str | None, second: str | None) -> str | None:
    """Give the units of a sum: unknown if the terms disagree."""
    return (first or second) if None in (first, second) or first == second else None


def power(units: str | None, exponent: int) -> str | None:
    """Raise units to a whole power."""
    if units is None or units == "1" or exponent == 1:
        return units
    return f"{units}^{exponent}" if units.isalpha() else f"({units})^{exponent}"


def product(*factors: str | None) -> str | None:
    """Multiply units.

    Examples
    --------
    >>> product("m s-1", "m s-1", "day")
    '(m s-1)^2 day'
    """
    if None in factors:
        return None
    named = [units for units in factors if units != "1"]
    return " ".join(str(power(units, named.count(units))) for units in dict.fromkeys(named)) or "1"


def agree(first: str | None, second: str | None) -> bool:
    """Tell whether two texts spell one unit, or either is unknown.

    Examples
    --------
    >>> agree("m/s", "m s**-1"), agree("MW", "mW")
    (True, False)
    """
    return not first or not second or first == second or _parse(first) == _parse(second)


def require_same_units(name: str, fitted: str | None, given: str | None) -> None:
    """Refuse `given` units that do not `agree` with the `fitted` ones."""
    if not agree(fitted, given):
        raise ValueError(
            f"{name} is in {given!r}, but was in {fitted!r} in training. Convert it, or correct "
            f"its attribute with .assign_attrs(units={fitted!r})."
        )


@lru_cache
def _parse(units: str) -> tuple[list[tuple[str, int]], str, list[int]]:
    """Split units into symbols with their powers, any other text, and a date to count from."""
    units, _, origin = units.partition(" since ")
    date = np.trim_zeros([int(part) for part in re.findall(r"\d+", origin)], "b")
    units = "" if is_number(units) else _in_ascii(units)
    powers = [
        (_symbol(word), int(power or 1) * (-1 if divided else 1))
        for divided, word, power in _FACTOR.findall(units)
    ]
    rest = re.sub(r"[\s*]|\.(?!\d)", "", _FACTOR.sub("", units))
    return sorted(powers), rest, list(date)


def _in_ascii(units: str) -> str:
    """Undo typesetting, join "degrees" to its scale, and divide by each factor of a bracket."""
    units = unicodedata.normalize("NFKC", units).replace(" per ", "/")
    units = units.translate(str.maketrans({"°": "deg", "\u2212": "-", "μ": "u", "·": " "}))
    units = re.sub(r"(?i)\bdeg(rees?)?[ _.]*", "deg", re.sub("[{}]", "", units))
    return re.sub(r"/\s*\(([^()/]*)\)", lambda inner: "/".join(["", *inner[1].split()]), units)


def _symbol(word: str) -> str:
    """Give a word's usual symbol. Case and a final s matter only in a short one, such as mW."""
    if len(word) <= 3:
        return _SYMBOLS.get(word, word)
    return _SYMBOLS.get(word.lower()) or _SYMBOLS.get(word.lower().removesuffix("s"), word)
