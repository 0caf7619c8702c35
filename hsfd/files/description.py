"""The parts of a fit as JSON, with their arrays kept as variables of the file.

Dataclasses are written field by field and rebuilt from an allow-list, so a new field or term needs
no code here. A field added later needs a default, which is what older files then get.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core.diagnostics import Diagnostics
from hsfd.core.grids import Grid
from hsfd.core.search import Tuning
from hsfd.core.stretch import Stretch
from hsfd.files.shelf import Dims, Shelf, take, take_coords
from hsfd.files.values import Node, decode_value, encode_value, tagged
from hsfd.model.effects import Axis, Effect
from hsfd.model.projection import Projection
from hsfd.model.training import Training
from hsfd.spaces import Domain, Space
from hsfd.terms import Term
from hsfd.terms.scales import Scale


def _family(root: type[Any]) -> Iterator[type[Any]]:
    yield root
    for child in root.__subclasses__():
        yield from _family(child)


_ROOTS = (
    Axis,
    Diagnostics,
    Effect,
    Grid,
    Projection,
    Scale,
    Space,
    Stretch,
    Term,
    Training,
    Tuning,
)
# Fixed at import, so that it holds hsfd's own classes only.
_CLASSES = {member.__name__: member for root in _ROOTS for member in _family(root)}


def describe(value: Any, shelf: Shelf, name: str) -> Node:
    """Return `value` as JSON. Its arrays go on the shelf, under names that begin with `name`."""
    match value:
        case tuple():
            return [describe(item, shelf, name) for item in value]
        case Domain():
            return describe_domain(value, shelf, name)
        case xr.DataArray():
            return _describe_array(value, shelf, name)
        case pd.DataFrame():
            return _describe_table(value, shelf, name)
        case Projection():
            return _describe_projection(value, shelf)
        case _ if _CLASSES.get(type(value).__name__) is type(value):
            return _describe_fields(value, shelf, name)
    return encode_value(value)


def rebuild(node: Node, dataset: xr.Dataset) -> Any:
    """Undo `describe`, given the file opened without decoding."""
    match node:
        case list():
            return tuple(rebuild(item, dataset) for item in node)
        case {"class": name, "fields": parts}:
            return _CLASSES[name](**{key: rebuild(part, dataset) for key, part in parts.items()})
        case {"type": "Domain", "value": parts}:
            return _rebuild_domain(parts, dataset)
        case {"type": "DataArray", "value": parts}:
            coords, name = take_coords(dataset, parts["coords"]), decode_value(parts["name"])
            values = take(dataset, parts["data"])
            return xr.DataArray(values.data, coords, values.dims, name, values.attrs)
        case {"type": "DataFrame", "value": parts}:
            return _rebuild_table(parts, dataset)
        case {"type": "variable", "value": name}:
            return dataset.variables[name].to_numpy()
    return decode_value(node)


def domain_dims(domain: Domain, shelf: Shelf, hint: str = "") -> Dims:
    """Return the file's names for the dimensions of a domain, in the user's order."""
    sizes = dict(zip(domain.dims, domain.shape, strict=True))
    return shelf.dims({dim: sizes[dim] for dim in domain.order}, domain.coords.variables, hint)


def describe_domain(domain: Domain, shelf: Shelf, name: str, *, main: bool = False) -> Node:
    """Describe what a domain was made from; its geometry and measure follow from that."""
    dims = domain_dims(domain, shelf, name)
    parts = {
        "dims": encode_value(tuple(dims.items())),
        "coords": shelf.put_coords(domain.coords, dims, scalars=main),
        "space": describe(domain.space, shelf, name),
        "name": encode_value(domain.name),
        "attrs": encode_value(domain.attrs),
    }
    return tagged("Domain", parts)


def _rebuild_domain(parts: Node, dataset: xr.Dataset) -> Domain:
    dims, sample = dict(decode_value(parts["dims"])), object()
    values = np.broadcast_to(0.0, (1, *(dataset.sizes[dim] for dim in dims.values())))
    name, attrs = decode_value(parts["name"]), decode_value(parts["attrs"])
    like = xr.DataArray(values, take_coords(dataset, parts["coords"]), (sample, *dims), name, attrs)
    return Domain.of(like, sample, rebuild(parts["space"], dataset))


def _describe_fields(value: Any, shelf: Shelf, name: str, **done: Node) -> Node:
    parts = {
        field.name: describe(getattr(value, field.name), shelf, f"{name}_{field.name}")
        for field in fields(value)
        if field.name not in done
    }
    return {"class": type(value).__name__, "fields": parts | done}


def _describe_projection(projection: Projection, shelf: Shelf) -> Node:
    name, domain, rows = projection.name, projection.domain, f"{projection.name}_mode"
    dims = {**domain_dims(domain, shelf, name), **shelf.dims({rows: len(projection.vectors)}, {})}
    long_name = f"mean of {name}, then its principal components, in flat coordinates"
    vectors = xr.Variable((rows, *domain.dims), projection.vectors, {"long_name": long_name})
    stored = shelf.put_numbers(f"{name}_modes", vectors, dims)
    return _describe_fields(projection, shelf, name, vectors=tagged("variable", stored))


def _describe_array(array: xr.DataArray, shelf: Shelf, name: str) -> Node:
    dims = shelf.dims(array.sizes, array.coords.variables, name)
    parts = {
        "data": shelf.put(name, array.variable, dims),
        "coords": shelf.put_coords(array.coords, dims),
        "name": encode_value(array.name),
    }
    return tagged("DataArray", parts)


def _describe_table(table: pd.DataFrame, shelf: Shelf, name: str) -> Node:
    """Describe a table whose rows are numbered consecutively."""
    dim = table.index.name or name
    dims = shelf.dims({dim: len(table)}, {}) if len(table) else {}
    columns = [
        [
            encode_value(label),
            shelf.put(f"{name}_{label}", xr.Variable((dim,), column.to_numpy()), dims)
            if dims  # netCDF takes a dimension of length 0 for an unlimited one
            else encode_value(column.to_numpy()),
        ]
        for label, column in table.items()
    ]
    first = int(table.index[0]) if len(table) else 0
    return tagged("DataFrame", {"columns": columns, "first": first, "index": table.index.name})


def _rebuild_table(parts: Node, dataset: xr.Dataset) -> pd.DataFrame:
    columns = {
        decode_value(label): take(dataset, node).data if "variable" in node else decode_value(node)
        for label, node in parts["columns"]
    }
    table, first = pd.DataFrame(columns), parts["first"]
    return table.set_axis(pd.RangeIndex(first, first + len(table), name=parts["index"]))
