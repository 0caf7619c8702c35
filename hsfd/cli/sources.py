"""The variables of one or many netCDF files."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import xarray as xr


class Sources(Mapping[str, xr.DataArray]):
    """Maps a name to that variable in chunks, joined over the files that hold it."""

    def __init__(self, paths: Sequence[Path], dim: str | None, closing: ExitStack) -> None:
        self._dim, self._closing = dim, closing
        # Absolute paths, since the workers of a cluster have other working folders.
        self._files = {path: self._open(path) for path in map(Path.absolute, paths)}

    @classmethod
    @contextmanager
    def opened(cls, paths: Sequence[Path], dim: str | None = None) -> Iterator[Self]:
        """Open the files for a block. Pieces without labels are joined along `dim`, in order."""
        with ExitStack() as closing:
            yield cls(paths, dim, closing)

    def __getitem__(self, name: str) -> xr.DataArray:
        """Return a variable or a coordinate."""
        paths = [path for path, file in self._files.items() if name in file]
        if not paths:
            raise KeyError(name)
        # Another record in the list may have its own times, which must not mix with the first's.
        if record := set(self._files[paths[0]].data_vars):
            paths = [path for path in paths if record & set(self._files[path].data_vars)]
        pieces = [self._chunked(path, name) for path in paths]
        try:
            return pieces[0] if len(pieces) == 1 else _join(pieces, self._dim)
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

    def _open(self, path: Path, **options: Any) -> xr.Dataset:
        path.open("rb").close()  # the usual errors for a missing or forbidden file
        try:
            return self._closing.enter_context(xr.open_dataset(path, engine="netcdf4", **options))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise ValueError(f"Cannot read {str(path)!r} as netCDF: {reason}") from error

    def _chunked(self, path: Path, name: str) -> xr.DataArray:
        file = self._files[path]
        if name in file.coords or file[name].ndim < 2 or file[name].dtype.kind not in "iuf":
            return file[name]
        # Chunks follow those on disk only if they are asked for on opening.
        others = [other for other in file.data_vars if other != name]
        return self._open(path, chunks="auto", drop_variables=others)[name]


def _join(pieces: list[xr.DataArray], dim: Hashable | None) -> xr.DataArray:
    """Join pieces along `dim`, or else along the dimension whose labels differ.

    ``xr.combine_by_coords`` would not do: of two files that begin alike, it drops one.
    """
    first = pieces[0]
    if len(units := {str(piece.attrs.get("units")) for piece in pieces}) > 1:
        raise ValueError(f"They give it in {sorted(units)}; convert them to one unit.")
    if dim not in (*first.dims, *first.coords):
        differing = [
            name
            for name, labels in first.indexes.items()
            if not all(labels.equals(piece.indexes.get(name)) for piece in pieces)
        ]
        if not differing and first.name in first.indexes:
            return first
        if len(differing) != 1:
            raise ValueError("They must differ in their samples only; name those with --dim.")
        (dim,) = differing
    if all(dim in piece.indexes for piece in pieces):
        pieces = sorted(pieces, key=lambda piece: piece.indexes[dim].min())
    joined = xr.concat(pieces, dim, join="exact", coords="different", compat="equals")
    if dim in joined.indexes and not (labels := joined.indexes[dim]).is_unique:
        raise ValueError(f"They overlap at {dim}={labels[labels.duplicated()][0]}; give each once.")
    return joined
