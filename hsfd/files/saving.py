"""From a fit, or a result, to a netCDF file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from hsfd.files.description import describe, describe_domain, domain_dims
from hsfd.files.layout import CONVENTIONS, DESCRIPTION, FORMAT_VERSION, VERSION_ATTR
from hsfd.files.shelf import Dims, Shelf
from hsfd.files.storable import AS_CHARACTERS
from hsfd.files.writing import write_netcdf
from hsfd.model.effects import Effect
from hsfd.model.fit import Fit

# The names that a fit's fields go by in its interface, and so in the file.
_SHOWN_AS = {"trials": "selection", "changes": "convergence", "weights": "sample_weights"}


def save_fit(
    fit: Fit, path: str | PathLike[str], *, attrs: Mapping[str, str] | None = None
) -> None:
    """Write a fit atomically, with any further global `attrs`. A lazy fit streams to disk."""
    shelf = Shelf(reserved=(DESCRIPTION,))
    # The response's dimensions and the grids go first, and so keep their names if they can.
    dims = domain_dims(fit.domain, shelf)
    axes = [_put_axes(effect, shelf) for effect in fit.effects]
    description = {"coefficients": _put_coefficients(fit, shelf, dims, axes)}
    description["domain"] = describe_domain(fit.domain, shelf, "domain", main=True)
    for name in (field.name for field in fields(fit) if field.name not in description):
        description[name] = describe(getattr(fit, name), shelf, _SHOWN_AS.get(name, name))

    dataset = shelf.dataset({**(attrs or {}), **_global_attrs(fit)})
    text = np.array(json.dumps(description, allow_nan=False), object)
    about = {"long_name": "the model as JSON, for hsfd.open_fit"}
    dataset[DESCRIPTION] = xr.Variable((), text, about, AS_CHARACTERS)
    write_netcdf(dataset, path)


def save_result(
    result: xr.DataArray, path: str | PathLike[str], *, name: str, attrs: Mapping[str, str]
) -> None:
    """Write a result such as a prediction, atomically, under `name` if it has none."""
    shelf = Shelf()
    dims = shelf.dims(result.sizes, result.coords.variables)
    shelf.put_coords(result.coords, dims, scalars=True)
    shelf.put_numbers(name if result.name is None else result.name, result.variable, dims)
    write_netcdf(shelf.dataset({**attrs, **_provenance()}), path)


def _put_axes(effect: Effect, shelf: Shelf) -> Dims:
    grids = {axis.name: axis.coordinate for axis in effect.axes}
    sizes = {name: grid.size for name, grid in grids.items()}
    dims = shelf.dims(sizes, grids, f"in_{effect.name}")
    shelf.put_coords(xr.Coordinates(grids, indexes={}), dims)
    return dims


def _put_coefficients(fit: Fit, shelf: Shelf, dims: Dims, axes: list[Dims]) -> list[str]:
    """Add the intercept and the components, and name the variables that hold their coefficients."""
    parts: list[tuple[str, xr.Variable, slice, Dims]]
    parts = [("intercept", fit.intercept.variable, slice(1), {})]
    for effect, own in zip(fit.effects, axes, strict=True):
        shown = fit.components[effect.name].variable
        shown.attrs |= _term_attrs(effect)
        parts.append((f"component_{effect.name}", shown, fit.rows_of(effect), own))

    names = []
    for name, shown, rows, leading in parts:
        along = {**leading, **dims}
        stored = shelf.put_numbers(name, shown, along)
        if fit.domain.geometry.log_ratio:
            # The shown values lose digits, and all of them where their exp underflows.
            order = (*leading, *fit.domain.dims)
            values = fit.coefficients[rows].reshape([shown.sizes[dim] for dim in order])
            attrs = {"long_name": f"{shown.attrs['long_name']}, as centred logs", "units": "1"}
            logs = xr.Variable(order, values, attrs).transpose(*shown.dims)
            stored = shelf.put_numbers(f"clr_{name}", logs, along)
        names.append(stored)
    return names


def _term_attrs(effect: Effect) -> dict[str, Any]:
    return {
        "term": effect.name,
        "kind": effect.term.kind,
        "specification": repr(effect.term),
        "bandwidth": effect.bandwidth,
        "degree": effect.tuning.degree,
        **asdict(effect.diagnostics),
    }


def _global_attrs(fit: Fit) -> dict[str, Any]:
    response, training = fit.domain.name, fit.training
    return {
        **_provenance(),
        "title": "Additive model" + ("" if response is None else f" of {response}"),
        VERSION_ATTR: np.int32(FORMAT_VERSION),
        "space": repr(fit.space),
        "sample_dimension": str(training.dim),
        "samples_used": training.used,
        "cv_rule": training.cv_rule,
        "cv_error": training.cv_error,
        "references": "Jeon and Park (2020), Additive regression with Hilbertian responses",
    }


def _provenance() -> dict[str, str]:
    from hsfd import __version__

    return {"Conventions": CONVENTIONS, "source": f"hsfd {__version__}"}
