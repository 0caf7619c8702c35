"""Labelled arrays laid out for one operation, and the labelling of its result."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.geometry import Geometry
from hsfd.passes.elements import Array, Check, fill_elements, sum_elements
from hsfd.spaces.labels import carry_coords, name_position, require_aligned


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


class Operands:
    """Exactly aligned arrays, each seen with the axes ``(*leading, *element_dims)``."""

    def __init__(self, arrays: Mapping[str, xr.DataArray], element_dims: Sequence[Hashable]):
        require_aligned(arrays)
        self.arrays = arrays
        self.sizes = {dim: n for array in arrays.values() for dim, n in array.sizes.items()}
        self.element_dims = tuple(element_dims)
        self.leading = tuple(dim for dim in self.sizes if dim not in element_dims)
        self.dims = (*self.leading, *self.element_dims)
        self.coords = carry_coords(list(arrays.values()), self.dims)

    def template(self) -> xr.DataArray:
        """Give an array with all the dimensions and coordinates, which takes no memory."""
        zeros = np.broadcast_to(0.0, tuple(self.sizes.values()))
        return xr.DataArray(zeros, self.coords, tuple(self.sizes))

    def lay_out(self, variable: xr.Variable) -> Array:
        """Give a variable's data the common axes, with length 1 where it has none."""
        data = variable.data
        order = [variable.dims.index(dim) for dim in self.dims if dim in variable.dims]
        spread = tuple(slice(None) if dim in variable.dims else None for dim in self.dims)
        return data.transpose(order)[(*spread, ...)]

    def fill(self, kernel: Callable[..., None], geometry: Geometry, dtype: type) -> xr.Variable:
        """Combine the arrays element by element with ``kernel(*elements, out=)``."""
        data, checks = self._checked(list(self.arrays), geometry)
        ndim = len(self.element_dims)
        values = fill_elements(kernel, data, element_ndim=ndim, dtype=dtype, checks=checks)
        return xr.Variable(self.dims, values)

    def sum(
        self,
        kernel: Callable[..., FloatArray],
        geometry: Geometry,
        weights: Sequence[Array],
        *,
        over: Sequence[Hashable],
        element_dims: Sequence[Hashable],
        finish: Callable[[FloatArray, FloatArray], FloatArray],
        skip_missing: bool = True,
    ) -> xr.Variable:
        """Sum the kernel's results, which span `element_dims`, with weights from `lay_out`."""
        data, checks = self._checked([name for name in self.arrays if name != "weights"], geometry)
        values = sum_elements(
            kernel,
            data,
            weights,
            axes=tuple(axis for axis, dim in enumerate(self.leading) if dim in over),
            element_ndim=len(self.element_dims),
            shape=tuple(self.sizes[dim] for dim in element_dims),
            finish=finish,
            skip_missing=skip_missing,
            checks=checks,
        )
        return xr.Variable((*(d for d in self.leading if d not in over), *element_dims), values)

    def label(self, result: xr.Variable, name: Hashable, units: str | None) -> xr.DataArray:
        """Give a result the operands' coordinates and their order of dimensions."""
        dims = tuple(dim for dim in self.sizes if dim in result.dims)
        coords = self.coords
        if len(dims) < len(self.dims):
            coords = carry_coords(list(self.arrays.values()), dims)
        attrs = {} if units is None else {"units": units}
        labelled = xr.DataArray(result.transpose(*dims).data, coords, dims, attrs=attrs)
        labelled.name = name  # set afterwards, or None would adopt a Dask graph's name
        return labelled

    def _checked(self, names: Sequence[str], geometry: Geometry) -> tuple[list[Array], list[Check]]:
        data, checks = [], list[Check]()
        for name in names:
            array = self.arrays[name]
            is_element = set(self.element_dims) <= set(array.dims)
            title = name if array.name is None else f"{name} ({array.name!r})"
            sizes = {dim: array.sizes.get(dim) for dim in self.dims}
            rules = geometry if is_element else Geometry()
            data.append(self.lay_out(array.variable))
            checks.append(_FaultCheck(rules, title, sizes, dict(array.indexes)))
        return data, checks


@dataclass(frozen=True, eq=False)
class _FaultCheck:
    """Raises for the first invalid value in a slab of one operand, naming its labels."""

    geometry: Geometry
    name: str
    sizes: Mapping[Hashable, int | None]  # None along the axes that the operand lacks
    indexes: Mapping[Hashable, pd.Index]

    def __call__(self, values: FloatArray, origin: tuple[int, ...]) -> None:
        codes = self.geometry.vector_faults(values)
        if not np.count_nonzero(codes):
            return
        first = int(np.flatnonzero(codes)[0])
        element_shape = [size or 1 for size in self.sizes.values()][len(origin) :]
        within = np.unravel_index(first, (*values.shape[:-1], *element_shape))
        start = (*origin, *[0] * len(element_shape))
        position = {
            dim: (int(i) + offset) % size
            for (dim, size), i, offset in zip(self.sizes.items(), within, start, strict=True)
            if size
        }
        place = name_position(position, self.indexes) or "its only value"
        raise ValueError(self.geometry.explain(int(codes.flat[first]), self.name, place))
