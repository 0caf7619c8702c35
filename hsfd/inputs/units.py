"""Units as text: comparing their spellings, and their products. None is unknown."""

import re

import xarray as xr

_LENGTHS = {"m", "km", "metre", "meter", "kilometre", "kilometer", "ft", "feet"}

# Spellings of one unit; the first of each row stands for the rest.
_SPELLINGS = (
    "K kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin",
    "degC C degc degreec degreesc celsius degcelsius degreecelsius degreescelsius",
    "degF F degf degreef degreesf fahrenheit degreefahrenheit degreesfahrenheit",
    "m meter meters metre metres",
    "mm millimeter millimeters millimetre millimetres",
    "s sec second seconds",
    "h hr hour hours",
    "d day days",
    "yr year years",
    "hPa hpa mb mbar millibar millibars",
    "Pa pascal pascals",
    "% percent",
    "degree degrees deg",
)


def of(array: xr.DataArray | xr.Variable) -> str | None:
    """Read an array's units."""
    units = array.attrs.get("units")
    return str(units) if units is not None and str(units) else None


def is_length(units: str | None) -> bool:
    """Tell whether units are those of distances on a map."""
    return (units or "").lower().rstrip("s") in _LENGTHS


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


_SYMBOLS = {name: row.split()[0] for row in _SPELLINGS for name in row.split()}

_FACTOR = re.compile(r"(/?)\s*([^\W\d]+|%)(?:\^|\*\*)?([-+]?\d+)?")


def require_same_units(name: str, fitted: str | None, given: str | None) -> None:
    """Refuse `given` units unless they are unknown, or a spelling of the `fitted` ones.

    Examples
    --------
    >>> require_same_units("'wind'", "m/s", "m s**-1")
    """
    if fitted and given and fitted != given and _parse(fitted) != _parse(given):
        raise ValueError(
            f"{name} is in {given!r}, but was in {fitted!r} in training. Convert it, or correct "
            f"its attribute with .assign_attrs(units={fitted!r})."
        )


def _parse(units: str) -> tuple[list[tuple[str, int]], str]:
    """Split units into symbols with their powers, and whatever else they hold."""
    units = units.replace("°", "deg").replace("℃", "degC").replace(" per ", "/")
    units = re.sub(r"(?i)\b(deg(?:rees?)?)[ _]+", r"\1", units.replace("²", "2").replace("³", "3"))
    powers = [
        (
            _SYMBOLS.get(word.lower() if len(word) > 3 else word, word),
            int(power or 1) * (-1 if divided else 1),
        )
        for divided, word, power in _FACTOR.findall(units)
    ]
    rest = re.sub(r"[\s*]|\.(?!\d)", "", _FACTOR.sub("", units))
    return sorted(powers), rest or "1"
