"""CRC-32 checksums of the values in a file.

The intercept and the components have one for each cell, so that any chunk of the domain can be
written and checked on its own. HDF5's own checksums leave out scalars, and pass a zeroed chunk.
"""

import json
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any
from zlib import crc32

import numpy as np
import xarray as xr

from hsfd import budgets

CELL_CHECKSUMS = "hsfd_cell_checksums"

CHECKED_DIM = "hsfd_checked"


def checksum(variable: xr.Variable) -> int:
    """Return the checksum of all the values of a variable."""
    values = variable.to_numpy()
    if values.dtype.kind in "UO":
        return crc32(json.dumps(values.tolist()).encode())
    return crc32(_canonical(values))


def cell_checksums(variable: xr.Variable, domain_dims: Sequence[Hashable]) -> xr.Variable:
    """Return the checksum of each cell of a variable over ``(*grids, *domain_dims)``."""
    grids = [dim for dim in variable.dims if dim not in domain_dims]
    result: xr.Variable = xr.apply_ufunc(
        _by_cell,
        variable.chunk(dict.fromkeys(grids, -1)) if variable.chunks else variable,
        kwargs={"grid_ndim": len(grids)},
        input_core_dims=[grids],
        dask="parallelized",
        output_dtypes=[np.uint32],
        keep_attrs=False,
    )
    return result


def verified(variable: xr.Variable, expected: xr.Variable, complaint: str) -> xr.Variable:
    """Return the variable, or raise ValueError: at once, or from each chunk as it is read."""
    grids = [dim for dim in variable.dims if dim not in expected.dims]
    result: xr.Variable = xr.apply_ufunc(
        _verify,
        variable,
        expected,
        kwargs={"complaint": complaint},
        input_core_dims=[grids, []],
        output_core_dims=[grids],
        dask="parallelized",
        output_dtypes=[variable.dtype],
    )
    return result.transpose(*variable.dims)


def _verify(values: np.ndarray, expected: np.ndarray, complaint: str) -> np.ndarray:
    if not np.array_equal(_by_cell(values, values.ndim - expected.ndim), expected):
        raise ValueError(complaint)
    return values


def _by_cell(values: np.ndarray, grid_ndim: int) -> np.ndarray:
    shape = values.shape[: values.ndim - grid_ndim]
    cells = values.reshape(prod(shape), -1)
    strips = np.split(cells, range(budgets.STRIP_CELLS, len(cells), budgets.STRIP_CELLS))
    sums = (crc32(cell) for strip in strips for cell in _canonical(strip))
    return np.fromiter(sums, np.uint32).reshape(shape)


def _canonical(values: np.ndarray) -> Any:
    """Give equal values equal bytes: little-endian, in C order, with one kind of NaN."""
    if values.dtype.kind == "f" and (missing := np.isnan(values)).any():
        values = np.where(missing, np.nan, values)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
