"""From a fit, an inference or a result to a netCDF file: arrays as variables, the rest as JSON."""

import json
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import NDPointIndex, PandasIndex, PandasMultiIndex

from hsfd.inference.inference import Inference
from hsfd.inputs.labels import as_dims
from hsfd.io.checksums import CELL_CHECKSUMS, CHECKED_DIM, cell_checksums, checksum
from hsfd.io.netcdf import write_netcdf
from hsfd.io.schema import DESCRIPTION, FORMAT_VERSION, KINDS, RECORDS, VERSION_ATTR
from hsfd.io.values import Node, encode_value, legal_attrs, legal_name, legal_text, to_storable
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.results.views import View
from hsfd.spaces.domain import Domain
from hsfd.spaces.space import Space
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.term import Term

_INFERENCE = "inference_"  # how the names of an inference's variables begin


def save_model(
    model: Fit | Inference, path: str | PathLike[str], *, attrs: Mapping[str, str] | None = None
) -> None:
    """Write it atomically, with any further global `attrs`. A lazy fit streams to disk."""
    fit = model.fit if isinstance(model, Inference) else model
    file = DatasetBuilder(DESCRIPTION, CELL_CHECKSUMS, CHECKED_DIM)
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

    dataset = file.dataset({**(attrs or {}), **_global_attrs(fit)})
    by_cell = list(dict.fromkeys(shown + exact))
    description["checksums"] = _add_checksums(dataset, by_cell, dims)
    text = xr.Variable((), json.dumps(description, allow_nan=False))
    text.attrs = {"long_name": "the model as JSON, for hsfd.open_fit", "crc32": checksum(text)}
    write_netcdf(dataset.assign({DESCRIPTION: text}), path)


def save_results(
    results: Mapping[Hashable, xr.DataArray], path: str | PathLike[str], *, attrs: Mapping[str, str]
) -> None:
    """Write results such as a prediction, atomically. The last has the dimensions of all."""
    file, whole = DatasetBuilder(), list(results.values())[-1]
    dims = file.dims(whole.sizes, whole.coords.variables)
    file.add_coords(whole.coords, dims, scalars=True)
    for name, result in results.items():
        file.add_numbers(name, result.variable, dims)
    write_netcdf(file.dataset({**attrs, **_provenance()}), path)


Dims = Mapping[Hashable, str]  # from the user's names to the file's


class DatasetBuilder:
    """Collects the variables of a file under legal, distinct names, first come first served."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._axes: list[tuple[Hashable, int, xr.Variable | None, str]] = []
        self._coords: dict[str, xr.Variable] = {}
        self._data: dict[str, xr.Variable] = {}
        self._arrays: dict[int, Node] = {}

    def dataset(self, attrs: Mapping[str, Any]) -> xr.Dataset:
        """Return all that was added."""
        coords = xr.Coordinates(self._coords, indexes={})
        return xr.Dataset(self._data, coords, legal_attrs(attrs))

    def dims(self, sizes: Mapping[Any, int], coords: Mapping[Any, Any], hint: str = "") -> Dims:
        """Name dimensions, sharing those of equal name and labels. A taken name gets `hint`."""
        return {dim: self._dim(dim, size, coords.get(dim), hint) for dim, size in sizes.items()}

    def add_numbers(self, name: Hashable, variable: xr.Variable, dims: Dims) -> str:
        """Add floats as they are, lazy or not, and return their name in the file."""
        claimed, attrs = self._claim(name), legal_attrs(variable.attrs)
        for stored, coordinate in self._coords.items():
            if coordinate.attrs.get("original_name", stored) == variable.attrs.get("grid_mapping"):
                attrs["grid_mapping"] = stored
        self._data[claimed] = xr.Variable([dims[d] for d in variable.dims], variable.data, attrs)
        return claimed

    def add(self, name: str, variable: xr.Variable, dims: Dims) -> Node:
        """Add a variable of any type, and describe it."""
        claimed = self._claim(name)
        self._data[claimed], node = _stored(claimed, variable, dims)
        return node

    def add_array(self, name: str, array: np.ndarray) -> Node:
        """Add plain numbers, once however often they are met, and describe them."""
        if id(array) not in self._arrays:
            variable = xr.Variable([f"axis{k}_of_{n}" for k, n in enumerate(array.shape)], array)
            data = self.add(name, variable, self.dims(variable.sizes, {}))
            # Sums are rounded in the order in which their terms lie in memory.
            layout = np.argsort(-np.abs(array.strides), kind="stable").tolist()
            self._arrays[id(array)] = {"kind": "array", "data": data, "layout": layout}
        return self._arrays[id(array)]

    def add_coords(self, coords: xr.Coordinates, dims: Dims, *, scalars: bool = False) -> Node:
        """Add coordinates, and describe them and their indexes.

        A scalar coordinate applies to everything in a file, so it is data unless `scalars`.
        """
        groups = coords.xindexes.group_by_index()
        stacks = {i.dim: i.index for i, _ in groups if isinstance(i, PandasMultiIndex)}
        points = tuple(tuple(on) for index, on in groups if isinstance(index, NDPointIndex))
        nodes = []
        for name, variable in coords.variables.items():
            if name in stacks:
                continue
            claimed = dims[name] if variable.dims == (name,) else self._claim(name)
            stored, node = _stored(claimed, variable, dims)
            if claimed != name:
                stored.attrs["original_name"] = legal_text(name)
            (self._coords if variable.ndim or scalars else self._data).setdefault(claimed, stored)
            node["indexed"] = isinstance(coords.xindexes.get(name), PandasIndex)
            # A stacked grid is measured on its whole levels, used or not.
            if node["indexed"] and (stack := stacks.get(variable.dims[0])) is not None:
                node["levels"] = encode_value(tuple(stack.levels[stack.names.index(name)]))
            nodes.append(node | {"name": encode_value(name)})
        stacked = tuple(tuple(stack.names) for stack in stacks.values())
        return {"variables": nodes, "stacks": encode_value(stacked), "points": encode_value(points)}

    def _claim(self, name: Hashable) -> str:
        claimed = legal_name(name, self._taken)
        self._taken.add(claimed)
        return claimed

    def _dim(self, dim: Hashable, size: int, labels: xr.Variable | None, hint: str) -> str:
        for known, known_size, known_labels, name in self._axes:
            if (known, known_size) == (dim, size) and _same(labels, known_labels):
                return name
        name = self._claim(f"{dim}_{hint}" if hint and legal_name(dim) in self._taken else dim)
        self._axes.append((dim, size, labels, name))
        return name


def _describe(value: Any, file: DatasetBuilder, name: str) -> Node:
    """Return `value` as JSON. Its arrays go in the file, under names that begin with `name`."""
    match value:
        case np.ndarray() | np.number() if name.startswith(_INFERENCE):
            array = np.asarray(value)
            return file.add_array(name, array) if array.ndim and array.size else encode_value(array)
        case list() if name.startswith(_INFERENCE):
            return _describe(tuple(value), file, name)
        case tuple():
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
    return {key: _describe(part, file, _INFERENCE + key) for key, part in parts.items()}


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


def _add_checksums(dataset: xr.Dataset, by_cell: list[str], dims: Dims) -> Node:
    whole = {name: checksum(v) for name, v in dataset.variables.items() if name not in by_cell}
    sums = [cell_checksums(dataset.variables[name], list(dims.values())) for name in by_cell]
    dataset[CELL_CHECKSUMS] = xr.Variable.concat(sums, CHECKED_DIM)
    return {"whole": whole, "by_cell": by_cell}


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


def _stored(name: str, variable: xr.Variable, dims: Dims) -> tuple[xr.Variable, Node]:
    try:
        values, attrs, recipe = to_storable(variable)
    except TypeError as error:
        raise TypeError(f"In {name!r}: {error}") from error
    true_attrs = encode_value({key: _saveable(value) for key, value in variable.attrs.items()})
    node = {"variable": name, "dims": encode_value(variable.dims), "attrs": true_attrs}
    return xr.Variable([dims[dim] for dim in variable.dims], values, attrs), node | recipe


def _saveable(attribute: Any) -> Any:
    """Return an attribute, as text if it is some other object: no reason to lose a fit."""
    with suppress(TypeError):
        encode_value(attribute)
        return attribute
    return str(attribute)


def _same(labels: xr.Variable | None, known: xr.Variable | None) -> bool:
    if labels is None or known is None:
        return labels is known
    return labels.dtype == known.dtype and labels.equals(known)
