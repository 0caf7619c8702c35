"""The ``da.hsbf`` accessor, which only delegates."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

import xarray as xr

from hsfd import compare, prepare
from hsfd.model import fitting

Options = ParamSpec("Options")
Result = TypeVar("Result")


def _method(
    function: Callable[Concatenate[xr.DataArray, Options], Result],
) -> Callable[Concatenate["HsbfAccessor", Options], Result]:
    """Turn a function of a DataArray into a method, with its signature and docstring."""

    @wraps(function)
    def method(self: "HsbfAccessor", /, *args: Options.args, **kwargs: Options.kwargs) -> Result:
        return function(self._da, *args, **kwargs)

    return method


@xr.register_dataarray_accessor("hsbf")
class HsbfAccessor:
    """Hilbertian smooth backfitting, and the preparation of responses for it."""

    def __init__(self, da: xr.DataArray) -> None:
        self._da = da

    fit = _method(fitting.fit)
    cross_validate = _method(compare.cross_validate)
    fpca = _method(prepare.fpca)
    smooth = _method(prepare.smooth)
    to_curves = _method(prepare.to_curves)
    to_density = _method(prepare.to_density)
