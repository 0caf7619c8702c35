"""Telling numbers that name things, such as meters, from numbers that place them on an axis."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from hsfd.spaces import units

_THINGS = re.compile(
    r"id|identifier|code|number|station|site|gauge|gage|meter|sensor|buoy|well|member|ensemble"
    r"|reali[sz]ation|run|model|scenario|cell|node|location|region|zone|basin|catchment|county"
    r"|country|state|district|zip|postcode|fips|customer|household|building|store|product|plant"
    r"|turbine|feeder|subject|patient|gene|species|channel|category|class|plot"
)
_QUANTITIES = re.compile(
    r"p?lev|level|depth|height|altitude|elevation|pres|pressure|distance|radius|angle|size"
    r"|time|second|minute|hour|day|week|month|year|age|lag|lead|step|horizon|maturity|tenor"
    r"|wave|wavelength|wavenumber|lambda|freq|frequency|energy|dose|quantile|percentile"
)
# Steps along an axis change gradually, and those between identifiers at random.
_ERRATIC_RATIO = 5


def names_a_quantity(name: Hashable) -> bool:
    """Tell whether a name is a symbol, or has a word such as depth or wavelength."""
    return len(str(name)) == 1 or _mentions(_QUANTITIES, _words(name))


def is_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a coordinate's name or attributes say that it names things."""
    words = _words(name) + _words(variable.attrs.get("standard_name", ""))
    if "cf_role" in variable.attrs or "id" in words:
        return True
    return _mentions(_THINGS, words) and not _is_quantity(name, variable)


def seems_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Judge sorted integers of unknown meaning by their spacing."""
    if variable.dtype.kind not in "iu" or _is_quantity(name, variable):
        return False
    points = np.sort(variable.to_numpy()).astype(np.float64)
    steps = np.diff(points)
    if steps.min() == steps.max():
        return False
    erratic = np.abs(np.diff(np.log(steps))).max() > np.log(_ERRATIC_RATIO)
    # An uneven axis spreads out from near zero, and serial numbers start anywhere.
    return bool(erratic or points[0] > np.ptp(points))


def _is_quantity(name: Hashable, variable: xr.Variable) -> bool:
    has_units = units.of(variable) not in (None, "", "1")
    return has_units or bool(variable.attrs.keys() & {"axis", "positive"}) or names_a_quantity(name)


def _words(name: Hashable) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]


def _mentions(vocabulary: re.Pattern[str], words: list[str]) -> bool:
    return any(vocabulary.fullmatch(w) or vocabulary.fullmatch(w.removesuffix("s")) for w in words)
