"""Samples over one dimension or several, counted as the rows of one table."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.inputs.labels import coords_along, index_of, name_position


def as_dims(dim: Any) -> tuple[Hashable, ...]:
    """The dimensions that a ``dim=`` names."""
    return tuple(dim) if isinstance(dim, tuple | list) else (dim,)


def sample_dims(da: xr.DataArray, dim: Any) -> tuple[Hashable, ...]:
    """Check a ``dim=``, and order it so that neighbouring rows are stored together."""
    dims = as_dims(dim)
    if not dims or len(set(dims)) < len(dims):
        raise ValueError(f"dim={dim!r} must name each sample dimension once, out of {da.dims}.")
    for name in dims:
        check_dim(da, name)
    chunks = dict(zip(da.dims, da.chunks or (), strict=False))

    def nesting(name: Hashable) -> tuple[float, int]:
        is_cut = len(chunks.get(name, ())) > 1
        return (max(chunks[name]), da.sizes[name]) if is_cut else (math.inf, da.dims.index(name))

    return tuple(sorted(dims, key=nesting))


def check_dim(da: xr.DataArray, dim: Hashable) -> None:
    """Refuse a ``dim=`` that the array does not have."""
    if dim not in da.dims:
        raise ValueError(f"{dim!r} is not a dimension of the data. Pass dim= one of {da.dims}.")


@dataclass(frozen=True, eq=False)
class Layout:
    """Where samples stand in a labelled array.

    Attributes
    ----------
    dim
        The sample dimension, or a tuple of several, as the user named them.
    dims, shape
        The same and their lengths. The rows run through them in C order.
    coords
        The coordinates within `dims`, for labelling results.
    """

    dim: Hashable
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    coords: xr.Coordinates

    @staticmethod
    def of(da: xr.DataArray, dim: Any) -> "Layout":
        """Describe the samples of `da` along `dim`."""
        dims = sample_dims(da, dim)
        shape = tuple(da.sizes[name] for name in dims)
        return Layout(as_dims(dim) if dims[1:] else dims[0], dims, shape, coords_along(da, dims))

    @property
    def size(self) -> int:
        """The number of rows."""
        return math.prod(self.shape)

    @property
    def sizes(self) -> dict[Hashable, int]:
        """The length of each dimension."""
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def labels(self) -> dict[Hashable, pd.Index]:
        """The labels of each dimension that has any."""
        indexes = {dim: index_of(self.coords, dim) for dim in self.dims}
        return {dim: index for dim, index in indexes.items() if index is not None}

    def positions(self, dims: tuple[Hashable, ...]) -> IntArray:
        """Each row's position in a flattened array over some of the dimensions."""
        if dims == self.dims:
            return np.arange(self.size)
        shape = [self.sizes[name] for name in dims]
        numbered = xr.Variable(dims, np.arange(math.prod(shape)).reshape(shape))
        return numbered.set_dims(self.sizes).to_numpy().ravel()

    def label(self, values: np.ndarray) -> xr.DataArray:
        """Put one value for each row on the sample dimensions."""
        return xr.DataArray(values.reshape(self.shape), self.coords, self.dims)

    def locate(self, row: int) -> str:
        """Name a row by its labels, such as ``member='r1', year=1990``."""
        places = map(int, np.unravel_index(row, self.shape))
        return name_position(dict(zip(self.dims, places, strict=True)), self.labels)
