"""From a fit, an inference or a result to a netCDF file: arrays as variables, the rest as JSON."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inference.inference import Inference
from hsfd.inputs.labels import as_dims
from hsfd.io.builder import DatasetBuilder, Dims
from hsfd.io.checksums import CELL_CHECKSUMS, CHECKED_DIM, checksum
from hsfd.io.schema import ARRAYS, DESCRIPTION, FORMAT_VERSION, KINDS, RECORDS, VERSION_ATTR
from hsfd.io.values import Node, encode_value
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.results.views import View
from hsfd.spaces.domain import Domain
from hsfd.spaces.space import Space
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.term import Term


def save_model(
    model: Fit | Inference, path: str | PathLike[str], *, attrs: Mapping[str, str] | None = None
) -> None:
    """Write it atomically, with any further global `attrs`. A lazy fit streams to disk."""
    fit = model.fit if isinstance(model, Inference) else model
    file = DatasetBuilder(DESCRIPTION, ARRAYS, CELL_CHECKSUMS, CHECKED_DIM)
    # The response's dimensions and the grids go first, and so keep their names if they can.
    dims = _domain_dims(fit.domain, file)
    components = [fit._on_common_grid(effect.name) for effect in fit.effects]
    grids = [
        _add_grids(e, c, fit.domain, file) for e, c in zip(fit.effects, components, strict=True)
    ]
    domain = _describe_domain(fit.domain, file, "domain", scalars=True)
    shown, exact = _add_components(fit, components, file, dims, grids)
    exact += [_add_ranges(fit, effect, file, dims) for effect in fit.effects if effect.own_ends]
    description = {"fit": _describe_record(fit, file, "", domain=domain, coefficients=exact)}
    if isinstance(model, Inference):
        description["inference"] = _describe_inference(model, file)

    by_cell = list(dict.fromkeys(shown + exact))
    description["checksums"] = file.add_checksums(by_cell, dims)
    text = xr.Variable((), json.dumps(description, allow_nan=False))
    text.attrs = {"long_name": "the model as JSON, for hsfd.open_fit", "crc32": checksum(text)}
    file.data[DESCRIPTION] = text
    file.write({**(attrs or {}), **_global_attrs(fit)}, path)


def save_results(
    results: Mapping[Hashable, xr.DataArray], path: str | PathLike[str], *, attrs: Mapping[str, str]
) -> None:
    """Write results such as a prediction, atomically. The last has the dimensions of all."""
    file, whole = DatasetBuilder(), list(results.values())[-1]
    dims = file.dims(whole.sizes, whole.coords.variables)
    file.add_coords(whole.coords, dims, scalars=True)
    for name, result in results.items():
        file.add_numbers(name, result.variable, dims)
    file.write({**attrs, **_provenance()}, path)


def _describe(value: Any, file: DatasetBuilder, name: str) -> Node:
    """Return `value` as JSON. Its arrays go in the file, under names that begin with `name`."""
    match value:
        case float() | int() | str() | None:
            return encode_value(value)
        case np.ndarray() if file.packs and value.ndim and value.dtype.kind in "biufc":
            return file.pack(value)
        case np.number() if file.packs:
            return encode_value(np.asarray(value))
        case tuple() | list() if file.packs or isinstance(value, tuple):
            return [_describe(item, file, name) for item in value]
        case Domain():
            return _describe_domain(value, file, name)
        case xr.DataArray():
            dims = file.dims(value.sizes, value.coords.variables, name)
            data, coords = file.add(name, value.variable, dims), file.add_coords(value.coords, dims)
            label = encode_value(value.name)
            return {"kind": "labelled_array", "data": data, "coords": coords, "name": label}
        case pd.DataFrame():
            return _describe_table(value, file, name)
        case PrincipalScores():
            return _describe_record(value, file, f"{name}_", modes=_add_modes(value, file))
        case _ if type(value) in KINDS:
            return _describe_record(value, file, f"{name}_")
        case Term() | Space():
            raise TypeError(
                f"Cannot save a fit that uses {type(value).__name__}, which is not one of hsfd's "
                "own terms and spaces: opening a file runs no code, so it could not be rebuilt. "
                "Save fit.components or the predictions with xarray instead."
            )
    return encode_value(value)


def _describe_record(value: Any, file: DatasetBuilder, prefix: str, **done: Node) -> Node:
    kind = KINDS[type(value)]
    return {"kind": kind} | {
        key: done[key] if key in done else _describe(getattr(value, field), file, prefix + key)
        for key, field in RECORDS[kind].fields.items()
    }


def _describe_inference(inference: Inference, file: DatasetBuilder) -> Node:
    parts = {
        "series_fit": inference._pilot,
        "training_errors": inference._forecaster.training,
        "area_errors": inference._in_areas,
        "draws": inference.draws,
        "seed": inference.seed,
    }
    file.packs = True
    return {key: _describe(part, file, f"inference_{key}") for key, part in parts.items()}


def _domain_dims(domain: Domain, file: DatasetBuilder, hint: str = "") -> Dims:
    """Return the file's names for the dimensions of a domain, in the user's order."""
    sizes = dict(zip(domain.dims, domain.shape, strict=True))
    return file.dims({dim: sizes[dim] for dim in domain.order}, domain.coords.variables, hint)


def _describe_domain(
    domain: Domain, file: DatasetBuilder, name: str, *, scalars: bool = False
) -> Node:
    """Describe what a domain was made from; its geometry and measure follow from that."""
    dims = _domain_dims(domain, file, name)
    return {
        "kind": "domain",
        "dims": encode_value(tuple(dims.items())),
        "coords": file.add_coords(domain.coords, dims, scalars=scalars),
        "space": _describe(domain.space, file, name),
        "name": encode_value(domain.name),
        "attrs": encode_value(domain.attrs),
    }


def _describe_table(table: pd.DataFrame, file: DatasetBuilder, name: str) -> Node:
    """Describe a table whose rows are numbered consecutively."""
    dim, columns = table.index.name or name, []
    for label, column in table.items():
        values = xr.Variable((dim,), column.to_numpy())
        if values.size:
            node = file.add(f"{name}_{label}", values, file.dims(values.sizes, {}))
        else:  # netCDF takes a dimension of length 0 for an unlimited one
            node = encode_value(values.data)
        columns.append([encode_value(label), node])
    first = int(table.index[0]) if len(table) else 0
    return {"kind": "table", "columns": columns, "first": first, "index": table.index.name}


def _add_modes(projection: PrincipalScores, file: DatasetBuilder) -> Node:
    name, domain, rows = projection.name, projection.domain, f"{projection.name}_mode"
    dims = {**_domain_dims(domain, file, name), **file.dims({rows: len(projection.vectors)}, {})}
    long_name = f"mean of {name}, then its principal components, in flat coordinates"
    vectors = xr.Variable((rows, *domain.dims), projection.vectors, {"long_name": long_name})
    return {"kind": "numbers", "variable": file.add_numbers(f"{name}_modes", vectors, dims)}


def _add_grids(effect: Effect, shown: xr.DataArray, domain: Domain, file: DatasetBuilder) -> Dims:
    sizes = {dim: size for dim, size in shown.sizes.items() if dim not in domain.dims}
    grids = {k: v for k, v in shown.coords.variables.items() if sizes.keys() & set(v.dims)}
    dims = file.dims(sizes, grids, f"in_{effect.name}")
    plain = {k: v for k, v in grids.items() if v.dims != (k,) or v.to_index().nlevels == 1}
    file.add_coords(xr.Coordinates(plain, indexes={}), dims)
    return dims


def _add_components(
    fit: Fit, components: list[xr.DataArray], file: DatasetBuilder, dims: Dims, grids: list[Dims]
) -> tuple[list[str], list[str]]:
    """Add the intercept and the components. Name their variables, and their coefficients'."""
    domain, transform = fit.domain, fit.domain.geometry.transform
    parts: list[tuple[str, xr.Variable, slice, Dims, dict[Hashable, int]]]
    parts = [("intercept", fit.intercept.variable, slice(1), {}, {})]
    for effect, shown, own in zip(fit.effects, components, grids, strict=True):
        shown.attrs |= _term_attrs(effect)
        is_held = View.of(effect, domain).matrix is None
        held: dict[Hashable, int] = {} if is_held else {effect.axes[0].name: effect.points}
        parts.append((f"component_{effect.name}", shown.variable, fit._rows_of(effect), own, held))

    names, exact_names = [], []
    prefix, words = (transform.prefix, transform.name) if transform else ("held", "coefficient")
    for name, variable, rows, leading, held in parts:
        names.append(stored := file.add_numbers(name, variable, {**leading, **dims}))
        # Shown log-ratios lose digits, and all of them where their exp underflows.
        if transform or held:
            sizes = held or {dim: variable.sizes[dim] for dim in leading}
            values = fit.coefficients[rows].reshape((*sizes.values(), *domain.shape))
            about = {"long_name": f"{variable.attrs['long_name']}, as {words}s"} | domain.mapping
            about |= {"units": "1"} if transform else {}
            exact = xr.Variable((*sizes, *domain.dims), values, about).transpose(..., *domain.order)
            own = {**leading, **file.dims(held, {}), **dims}
            stored = file.add_numbers(f"{prefix}_{name}", exact, own)
        exact_names.append(stored)
    return names, exact_names


def _add_ranges(fit: Fit, effect: Effect, file: DatasetBuilder, dims: Dims) -> str:
    """Add each cell's range of a term's predictor, and name the variable."""
    name, domain = f"range_{effect.name}", fit.domain
    rows = f"{name}_end"
    long_name = f"least and greatest {effect.name} in each cell, level by level, as plain numbers"
    ends = fit.coefficients[fit._ends_of(effect)]
    ranges = xr.Variable((rows, *domain.dims), ends, {"long_name": long_name} | domain.mapping)
    leading = file.dims({rows: effect.own_ends}, {})
    return file.add_numbers(name, ranges.transpose(rows, *domain.order), {**leading, **dims})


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
        "sample_dimension": " ".join(map(str, as_dims(training.dim))),
        "samples_used": training.used,
        "cv_rule": training.cv_rule,
        "cv_error": training.cv_error,
        "references": "Jeon and Park (2020), Additive regression with Hilbertian responses",
    }


def _provenance() -> dict[str, str]:
    from hsfd import __version__

    return {"Conventions": "CF-1.11", "source": f"hsfd {__version__}"}
