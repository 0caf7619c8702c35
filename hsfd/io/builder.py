"""The variables of a file, gathered under legal names, and the JSON that describes them."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr
from xarray.indexes import NDPointIndex, PandasIndex, PandasMultiIndex

from hsfd.io.checksums import CELL_CHECKSUMS, CHECKED_DIM, cell_checksums, checksum
from hsfd.io.netcdf import write_netcdf
from hsfd.io.schema import ARRAYS
from hsfd.io.values import Node, encode_value, legal_attrs, legal_name, legal_text, to_storable

_ALIGNED = 16  # bytes

Dims = Mapping[Hashable, str]  # from the user's names to the file's


class DatasetBuilder:
    """Collects the variables of a file under legal, distinct names, first come first served.

    While it `packs`, bare arrays are to go to `pack` and not into the description.
    """

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)
        self._axes: list[tuple[Hashable, int, xr.Variable | None, str]] = []
        self._arrays: dict[int, tuple[np.ndarray, Node]] = {}
        self._bytes: list[np.ndarray] = []
        self.coords: dict[str, xr.Variable] = {}
        self.data: dict[str, xr.Variable] = {}
        self.packs = False

    def write(self, attrs: Mapping[str, Any], path: str | PathLike[str]) -> None:
        """Write all that was added, atomically."""
        write_netcdf(self.coords, self.data, legal_attrs(attrs), path)

    def dims(self, sizes: Mapping[Any, int], coords: Mapping[Any, Any], hint: str = "") -> Dims:
        """Name dimensions, sharing those of equal name and labels. A taken name gets `hint`."""
        return {dim: self._dim(dim, size, coords.get(dim), hint) for dim, size in sizes.items()}

    def add_numbers(self, name: Hashable, variable: xr.Variable, dims: Dims) -> str:
        """Add floats as they are, lazy or not, and return their name in the file."""
        claimed, attrs = self._claim(name), legal_attrs(variable.attrs)
        for stored, coordinate in self.coords.items():
            if coordinate.attrs.get("original_name", stored) == variable.attrs.get("grid_mapping"):
                attrs["grid_mapping"] = stored
        self.data[claimed] = xr.Variable([dims[d] for d in variable.dims], variable.data, attrs)
        return claimed

    def add(self, name: str, variable: xr.Variable, dims: Dims) -> Node:
        """Add a variable of any type, and describe it."""
        claimed = self._claim(name)
        self.data[claimed], node = _stored(claimed, variable, dims)
        return node

    def pack(self, array: np.ndarray) -> Node:
        """Append numbers to the file's bytes, once however often they are met, and describe them.

        An inference has dozens of arrays, and each variable of a netCDF file takes long to open.
        """
        if id(array) not in self._arrays:
            # Sums are rounded in the order in which their terms lie in memory.
            layout = np.argsort(-np.abs(array.strides), kind="stable").tolist()
            laid = np.ascontiguousarray(array.transpose(layout))
            node = {"kind": "array", "dtype": laid.dtype.str, "shape": laid.shape, "layout": layout}
            self._arrays[id(array)] = array, node | {"start": sum(map(len, self._bytes))}
            self._bytes += laid.ravel().view(np.uint8), np.zeros(-laid.nbytes % _ALIGNED, np.uint8)
        return self._arrays[id(array)][1]

    def add_checksums(self, by_cell: Sequence[str], dims: Dims) -> Node:
        """Finish the variables. Those named get a checksum a cell, and the rest one each."""
        if self._bytes:
            about = {"long_name": "the arrays of the inference, for hsfd.open_inference"}
            self.data[ARRAYS] = xr.Variable(f"{ARRAYS}_byte", np.concatenate(self._bytes), about)
        whole = {k: checksum(v) for k, v in (self.data | self.coords).items() if k not in by_cell}
        sums = [cell_checksums(self.data[name], list(dims.values())) for name in by_cell]
        self.data[CELL_CHECKSUMS] = xr.Variable.concat(sums, CHECKED_DIM)
        return {"whole": whole, "by_cell": by_cell}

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
            (self.coords if variable.ndim or scalars else self.data).setdefault(claimed, stored)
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
