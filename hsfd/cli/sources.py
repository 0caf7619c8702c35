"""The variables of one or many netCDF files."""

import re
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs import units
from hsfd.inputs.alignment import time_axes
from hsfd.inputs.labels import lasting_attrs
from hsfd.inputs.storage import storage_of
from hsfd.messages import warn


class Sources(Mapping[str, xr.DataArray]):
    """Maps a name to that variable, joined over the files that hold it.

    Pieces are joined along the sample dimensions `dims`, in order if they have no labels. `stamps`
    stands in for absent bounds. A variable of more than `most_bytes` comes in chunks. The
    files stay open until `closing` ends.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        dims: Sequence[str],
        stamps: str | None,
        most_bytes: int,
        closing: ExitStack,
    ) -> None:
        self._dims, self._stamps, self._most_bytes = dims, stamps, most_bytes
        self._closing = closing
        self._decoding: dict[str, Any] = {}
        # Absolute paths, since the workers of a cluster have other working folders.
        self._files = {path: self._open(path) for path in map(Path.absolute, paths)}
        # xarray turns to cftime for a file that passes 2262, and the two kinds do not join.
        axes = time_axes(*self._files.values())
        if len({(axis.name, axis.dtype.kind) for axis in axes}) > len({axis.name for axis in axes}):
            self._decoding = {"decode_times": xr.coders.CFDatetimeCoder(use_cftime=True)}
            self._files = {path: self._open(path) for path in self._files}

    def __getitem__(self, name: str) -> xr.DataArray:
        """Return a variable or a coordinate."""
        paths = [path for path, file in self._files.items() if name in file]
        if not paths:
            raise KeyError(name)
        if name in self._files[paths[0]].coords:
            # Another record in the list may have its own times, which must not mix with these.
            paths = [p for p in paths if _same_record(self._files[p], self._files[paths[0]])]
        pieces = {path: self._files[path][name] for path in paths}
        if sum(piece.nbytes for piece in pieces.values()) > self._most_bytes:
            pieces = {path: self._chunked(path, name) for path in paths}
        if not paths[1:]:
            return pieces[paths[0]]
        try:
            return self._join_runs(_made_alike(pieces), self._dims)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Cannot join the files that hold {name!r}. {error}") from error

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of variables and coordinates."""
        return iter({str(name): None for file in self._files.values() for name in file.variables})

    def __len__(self) -> int:
        """Count the names."""
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        """Tell whether any file holds the name, without joining its pieces."""
        return any(name in file for file in self._files.values())

    def _join_runs(self, pieces: dict[Path, xr.DataArray], dims: Sequence[str]) -> xr.DataArray:
        """Join the files of each run, and then the runs, padding the shorter ones with NaN."""
        first, *others = pieces.values()
        if len(dims) < 2:
            return _join([first, *others], dims[0] if dims else None) if others else first
        # The pieces of a run follow each other in time, or along the last dimension that they have.
        timed = {dim for axis in time_axes(first) for dim in axis.dims}
        dim, *within = sorted(dims, key=lambda dim: (dim in first.dims, dim in timed))
        runs: dict[Any, dict[Path, xr.DataArray]] = {}
        for path, piece in pieces.items():
            file = self._files[path]
            if dim not in file.dims and (dim in file or dim in file.attrs):
                piece = piece.assign_coords({dim: file.variables.get(dim, file.attrs.get(dim))})
            label = tuple(np.ravel(piece[dim])) if dim in piece.coords else path
            runs.setdefault(label, {})[path] = piece
        parts = [self._join_runs(run, within) for run in runs.values()]
        parts = list(xr.align(*parts, join="exact", exclude=dims, copy=False))
        return xr.concat(parts, dim, join="outer", coords="different", compat="equals")

    def _open(self, path: Path, **options: Any) -> xr.Dataset:
        path.open("rb").close()  # the usual errors for a missing or forbidden file
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Unable to decode time axis into full numpy")
                file = xr.open_dataset(path, engine="netcdf4", **self._decoding | options)
        except (OSError, ValueError) as error:
            if "decode time units" in str(error) and "decode_times" not in options:
                warn(f"{str(path)!r} has times in units that name no dates, so all stay numbers.")
                return self._open(path, **options, decode_times=False)
            raise ValueError(
                f"Cannot read {str(path)!r} as netCDF ({getattr(error, 'strerror', error)}). "
                "Convert a table first, as with pd.read_csv(...).to_xarray().to_netcdf(...)."
            ) from error
        self._closing.enter_context(file)
        file = file.set_coords(_grid_variables(file))
        for axis in time_axes(file):
            if stamps := _stamps_by_bounds(axis, file, self._stamps):
                axis.attrs["stamps"] = stamps
        return file

    def _chunked(self, path: Path, name: str) -> xr.DataArray:
        file = self._files[path]
        if name in file.coords or file[name].ndim < 2 or file[name].dtype.kind not in "iuf":
            return file[name]
        # Chunks follow those on disk only if they are asked for on opening.
        others = [other for other in file.data_vars if other != name]
        return self._open(path, chunks="auto", drop_variables=others)[name]


def _grid_variables(file: xr.Dataset) -> list[str]:
    """Name the bounds and grid mappings, which describe the grid and are no record of their own."""
    links = (
        v.attrs.get(k, "") for v in file.variables.values() for k in ("bounds", "grid_mapping")
    )
    return [name for link in links for name in re.split("[: ]+", str(link)) if name in file]


def _stamps_by_bounds(axis: xr.DataArray, file: xr.Dataset, given: str | None) -> str | None:
    """Tell whether the times close their intervals. Any other lies in its own, as a start does."""
    if "bounds" not in axis.attrs:
        return None
    bounds = file.variables.get(axis.attrs["bounds"])
    if bounds is None or (bounds.shape, bounds.dtype.kind) != ((*axis.shape, 2), axis.dtype.kind):
        return given
    lower, upper = np.sort(bounds.values).T
    return "end" if np.all((axis.values == upper) & (lower < upper)) else "start"


def _same_record(file: xr.Dataset, first: xr.Dataset) -> bool:
    """Tell whether a file continues the first. Sharing some bookkeeping variable is not enough."""
    most = max((variable.ndim for variable in first.data_vars.values()), default=0)
    main = {name for name, variable in first.data_vars.items() if variable.ndim == most}
    return main <= set(file.data_vars) or set(file.data_vars) <= set(first.data_vars)


def _join(pieces: list[xr.DataArray], dim: Hashable | None) -> xr.DataArray:
    """Join pieces along `dim`, or else along the dimension whose labels or times differ.

    ``xr.combine_by_coords`` would not do: of two files that begin alike, it drops one.
    """
    first = pieces[0]
    labels = [*first.indexes, *(axis.name for axis in time_axes(first) if axis.ndim)]
    labels = [name for name in labels if all(name in piece.coords for piece in pieces)]
    if dim not in (*first.dims, *first.coords):
        differing = {
            first[name].dims[0]
            for name in labels
            if not all(first[name].variable.equals(piece[name].variable) for piece in pieces)
        }
        if not differing and first.name in first.indexes:
            return first
        if len(differing) != 1:
            raise ValueError("They must differ in their samples only; name those with --dim.")
        (dim,) = differing
    # NEMO's counter starts anew in each file, and the times are in another coordinate.
    labels = [name for name in labels if first[name].dims == (dim,)]
    if key := next((name for name in labels if _tells_apart(name, pieces)), None):
        if len({piece[key].attrs.get("stamps") == "end" for piece in pieces}) > 1:
            raise ValueError(f"Only some stamp {key!r} at the end of its bounds; stamp all alike.")
        pieces = sorted(pieces, key=lambda piece: piece[key].values.min())
        pieces = [piece.assign_coords({dim: piece[key].variable}) for piece in pieces]
    joined = xr.concat(pieces, dim, join="exact", coords="different", compat="equals")
    if key is None and (labels or dim in joined.indexes):
        name = labels[-1] if labels else dim
        if not (index := joined[name].to_index()).is_unique:
            raise ValueError(
                f"They overlap at {name}={index[index.duplicated()][0]}; give each once."
            )
    return joined


def _made_alike(pieces: dict[Path, xr.DataArray]) -> dict[Path, xr.DataArray]:
    """Refuse pieces in different units, and pass over how each was stored."""
    first, *others = alike = [piece.copy(deep=False) for piece in pieces.values()]
    _require_one_unit(alike)
    for name in (name for name in first.indexes if all(name in p.indexes for p in others)):
        _require_one_unit([piece[name] for piece in alike])
        if {piece[name].dtype.char for piece in alike} == {"f", "d"}:
            for piece in others:
                if np.array_equal(piece[name].astype("f"), first[name].astype("f")):
                    piece[name] = first[name].variable
    if len({storage_of(piece).limits for piece in alike}) > 1:
        for piece in alike:  # The first file's valid range would be taken for that of all.
            piece.attrs = lasting_attrs(piece.attrs)
    return dict(zip(pieces, alike, strict=True))


def _require_one_unit(pieces: list[xr.DataArray]) -> None:
    stated = sorted(set(filter(None, map(units.of, pieces))))
    if not all(units.agree(stated[0], other) for other in stated):
        raise ValueError(f"They give {pieces[0].name!r} in {stated}; convert them to one unit.")


def _tells_apart(name: Hashable, pieces: list[xr.DataArray]) -> bool:
    labels = np.concatenate([piece[name].values for piece in pieces])
    return len(np.unique(labels)) == len(labels)
