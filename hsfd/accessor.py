"""The ``da.hsbf`` accessor, which only delegates."""

from collections.abc import Callable
from importlib import import_module
from types import MethodType
from typing import Any

import xarray as xr


class _Delegate:
    """A method that is the function of the same name in `module`, imported on first use."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, accessor: "HsbfAccessor | None", owner: type) -> Callable[..., Any]:
        function: Callable[..., Any] = getattr(import_module(self._module), self._name)
        return function if accessor is None else MethodType(function, accessor._da)


@xr.register_dataarray_accessor("hsbf")
class HsbfAccessor:
    """Hilbertian smooth backfitting, and the preparation of responses for it."""

    def __init__(self, da: xr.DataArray) -> None:
        self._da = da

    fit = _Delegate("hsfd.fitting.fitting")
    cross_validate = _Delegate("hsfd.compare")
    fpca = _Delegate("hsfd.prepare")
    smooth = _Delegate("hsfd.prepare")
    to_curves = _Delegate("hsfd.prepare")
    to_series = _Delegate("hsfd.prepare")
    to_density = _Delegate("hsfd.prepare")
