"""Telling numbers that name things, such as stations, from those of an axis, such as depth."""

import re
from collections.abc import Hashable
from itertools import takewhile

import numpy as np
import xarray as xr

from hsfd.inputs import units

# Steps along an axis change gradually, and those between identifiers at random.
_ERRATIC_RATIO = 5

# Identifiers become floats in a table that has had a gap, but so are most axes with small values.
_LEAST_SERIAL = 1000

_THINGS = re.compile(
    r"id|identifier|code|station|site|gauge|gage|meter|sensor|buoy|well|member|ensemble"
    r"|reali[sz]ation|run|model|scenario|cell|node|location|region|zone|basin|catchment|county"
    r"|country|state|district|zip|postcode|fips|customer|household|building|store|product|plant"
    r"|turbine|feeder|subject|patient|gene|species|channel|category|class|plot|stn|wmo"
    r"|sku|bus|reach|series|city|sector|item|asset|mode|ncell|ncol|face"
)

_QUANTITIES = re.compile(
    r"p?lev|level|depth[tuvw]?|height|altitude|elevation|pres|pressure|distance|radius|angle|size"
    r"|time|second|minute|hour|day|week|month|year|age|lag|lead|step|horizon|maturity|tenor"
    r"|nm|wave|wavelength|wavenumber|lambda|freq|frequency|energy|dose|quantile|percentile"
)

_PREPOSITIONS = {"of", "in", "at", "to", "from", "since", "along", "above", "below"}


def names_a_quantity(name: Hashable) -> bool:
    """Tell whether a name is a symbol, or has a word such as depth or wavelength."""
    return len(str(name)) == 1 or any(_is_among(_QUANTITIES, word) for word in _words(name))


def is_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a coordinate's name or attributes say that it names things."""
    words = _words(variable.attrs.get("standard_name", "")) + _words(name)
    if "cf_role" in variable.attrs or "id" in words:
        return True
    if not units.is_number(units.of(variable)) or "positive" in variable.attrs:
        return False
    # The noun decides: a wave buoy is a thing, but not a station depth or a distance from a site.
    for word in reversed(list(takewhile(lambda word: word not in _PREPOSITIONS, words))):
        if _is_among(_THINGS, word) or _is_among(_QUANTITIES, word):
            return _is_among(_THINGS, word)
    return "number" in words


def seems_identifier(name: Hashable, variable: xr.Variable) -> bool:
    """Judge sorted whole numbers of unknown meaning by their spacing."""
    if variable.dtype.kind not in "iuf" or _is_quantity(name, variable):
        return False
    points = np.sort(variable.to_numpy()).astype(np.float64)
    if variable.dtype.kind == "f" and (points[0] < _LEAST_SERIAL or (points % 1).any()):
        return False
    steps = np.diff(points)
    if steps.min() == steps.max():
        return False
    erratic = np.abs(np.diff(np.log(steps))).max() > np.log(_ERRATIC_RATIO)
    # An uneven axis spreads out from near zero, and serial numbers start anywhere.
    return bool(erratic or points[0] > np.ptp(points))


def _is_quantity(name: Hashable, variable: xr.Variable) -> bool:
    is_axis = bool(variable.attrs.keys() & {"axis", "positive"})
    return is_axis or not units.is_number(units.of(variable)) or names_a_quantity(name)


def _words(name: Hashable) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))]


def _is_among(vocabulary: re.Pattern[str], word: str) -> bool:
    return bool(vocabulary.fullmatch(word) or vocabulary.fullmatch(word.removesuffix("s")))
