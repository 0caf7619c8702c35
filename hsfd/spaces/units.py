"""Products and powers of unit strings. ``"1"`` is dimensionless and None is unknown."""

import xarray as xr

_LENGTHS = {"m", "km", "metre", "meter", "kilometre", "kilometer", "ft", "feet"}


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
