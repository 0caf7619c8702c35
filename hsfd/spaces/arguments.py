"""Reading and checking the arguments of spaces and their operations."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from hsfd.arrays import FloatArray

Dims: TypeAlias = str | Sequence[Hashable]


def as_dims(dims: Dims) -> tuple[Hashable, ...]:
    """Read one dimension name or several as a tuple."""
    names = tuple(dims) if isinstance(dims, list | tuple) else (dims,)
    if not all(isinstance(name, Hashable) and name is not None for name in names):
        raise TypeError(f'Give dimensions by name, such as "hour" or ["lat", "lon"], not {dims!r}.')
    if len(set(names)) < len(names):
        raise ValueError(f"The dimensions {names} repeat a name. Give each once.")
    return names


def require_real(name: str, array: object) -> None:
    """Refuse anything but a DataArray of real numbers."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray, not {type(array).__name__}. "
            "Wrap values as xr.DataArray(values, dims=...), or pick one variable of a Dataset."
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has dtype {array.dtype}, but must hold real numbers. Convert it with astype."
        )


def valid_weights(weights: FloatArray) -> FloatArray:
    """Return float64 weights, refusing those that are negative or not finite."""
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(
            "weights must be finite and not negative. Use 0 to leave something out, "
            "for example with weights.fillna(0)."
        )
    return weights.astype(np.float64)


def sample_weights(
    weights: xr.DataArray | ArrayLike,
    f: xr.DataArray,
    dims: Sequence[Hashable],
    element_dims: Sequence[Hashable],
) -> xr.DataArray:
    """Read the weights of a mean of `f` along `dims`: one for each element."""
    if not isinstance(weights, xr.DataArray):
        if np.ndim(weights) != len(dims):
            raise ValueError(f"weights must have one axis for each of {dims}, or be a DataArray.")
        weights = xr.DataArray(weights, dims=dims)
    require_real("weights", weights)
    if wrong := [d for d in weights.dims if d in element_dims or d not in f.dims]:
        raise ValueError(
            f"weights vary along {wrong[0]!r}. Give one weight an element of f, along {dims}."
        )
    if weights.chunks is None and not weights.to_numpy().any():
        raise ValueError("weights are all zero. Give at least one element a positive weight.")
    return weights
