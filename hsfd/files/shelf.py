"""Labelled arrays from several sources in the one flat namespace of a netCDF file."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from hsfd.files.storable import from_storable, legal_attrs, legal_name, legal_text, to_storable
from hsfd.files.values import Node, decode_value, encode_value

Dims = Mapping[Hashable, str]  # from the user's names to the file's


class Shelf:
    """Collects the variables of a file under legal, distinct names, first come first served."""

    def __init__(self, reserved: tuple[str, ...] = ()) -> None:
        self._taken = set(reserved)
        self._axes: list[tuple[Hashable, int, xr.Variable | None, str]] = []
        self._coords: dict[str, xr.Variable] = {}
        self._data: dict[str, xr.Variable] = {}

    def dataset(self, attrs: Mapping[str, Any]) -> xr.Dataset:
        """Return all that was put on the shelf."""
        return xr.Dataset(self._data, self._coords, legal_attrs(attrs))

    def dims(self, sizes: Mapping[Any, int], coords: Mapping[Any, Any], hint: str = "") -> Dims:
        """Name dimensions. One that is known by the same name and labels is shared.

        A name that is taken gets `hint` added.
        """
        return {dim: self._dim(dim, size, coords.get(dim), hint) for dim, size in sizes.items()}

    def put_numbers(self, name: Hashable, variable: xr.Variable, dims: Dims) -> str:
        """Add floats as they are, lazy or not, and return their name in the file."""
        claimed, along = self._claim(name), [dims[dim] for dim in variable.dims]
        self._data[claimed] = xr.Variable(along, variable.data, legal_attrs(variable.attrs))
        return claimed

    def put(self, name: str, variable: xr.Variable, dims: Dims) -> Node:
        """Add a variable of any type, and describe it for `take`."""
        claimed = self._claim(name)
        self._data[claimed], node = _stored(claimed, variable, dims)
        return node

    def put_coords(self, coords: xr.Coordinates, dims: Dims, *, scalars: bool = False) -> Node:
        """Add coordinates, and describe them for `take_coords`.

        A scalar coordinate applies to everything in a file, so it is data unless `scalars`.
        """
        indexes = coords.indexes
        stacks = {
            dim: tuple(indexes[dim].names)
            for dim in dims
            if isinstance(indexes.get(dim), pd.MultiIndex)
        }
        nodes = []
        for name, variable in coords.variables.items():
            if name in stacks:
                continue
            claimed = dims[name] if variable.dims == (name,) else self._claim(name)
            stored, node = _stored(claimed, variable, dims)
            if claimed != name:
                stored.attrs["original_name"] = legal_text(name)
            (self._coords if variable.ndim or scalars else self._data).setdefault(claimed, stored)
            nodes.append(node | {"name": encode_value(name), "indexed": name in indexes})
        return {"variables": nodes, "stacks": encode_value(tuple(stacks.values()))}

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


def take(dataset: xr.Dataset, node: Node) -> xr.Variable:
    """Load the variable that `Shelf.put` described, from a file opened without decoding."""
    values = from_storable(dataset.variables[node["variable"]], node)
    return xr.Variable(decode_value(node["dims"]), values, decode_value(node["attrs"]))


def take_coords(dataset: xr.Dataset, node: Node) -> xr.Coordinates:
    """Load the coordinates that `Shelf.put_coords` described."""
    named = {decode_value(entry["name"]): entry for entry in node["variables"]}
    restored = xr.Dataset(coords={name: take(dataset, entry) for name, entry in named.items()})
    for levels in decode_value(node["stacks"]):
        restored = restored.set_xindex(levels)
    for name, entry in named.items():
        if entry["indexed"] and name not in restored.xindexes and restored[name].ndim == 1:
            restored = restored.set_xindex([name])
    return restored.coords


def _stored(name: str, variable: xr.Variable, dims: Dims) -> tuple[xr.Variable, Node]:
    try:
        stored, recipe = to_storable(variable, tuple(dims[dim] for dim in variable.dims))
    except TypeError as error:
        raise TypeError(f"In {name!r}: {error}") from error
    attrs = encode_value({key: _saveable(value) for key, value in variable.attrs.items()})
    return stored, {"variable": name, "dims": encode_value(variable.dims), "attrs": attrs} | recipe


def _saveable(attribute: Any) -> Any:
    """Return an attribute, as text if it is some other object: no reason to lose a fit."""
    try:
        encode_value(attribute)
    except TypeError:
        return str(attribute)
    return attribute


def _same(labels: xr.Variable | None, known: xr.Variable | None) -> bool:
    if labels is None or known is None:
        return labels is None
    return labels.dtype == known.dtype and labels.equals(known)
