"""Labelled arrays laid out for one operation, and the labelling of its result."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs.labels import labels_of, name_position
from hsfd.spaces.arguments import carry_coords, require_aligned
from hsfd.streaming.elements import Array, fill_elements, sum_elements
from hsfd.streaming.slabs import Check, ElementMap, ElementSum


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
        """Combine the arrays element by element, as `ElementMap` describes."""
        data, checks = self._checked(list(self.arrays), geometry)
        task = ElementMap(
            kernel=kernel,
            dtype=dtype,
            element_ndim=len(self.element_dims),
            # Cell by cell, a bad value stays visible where it is, and a check doubles the time.
            checks=checks if self.element_dims else (),
            faults_show=not geometry.log_ratio,
        )
        return xr.Variable(self.dims, fill_elements(task, data))

    def sum(
        self,
        kernel: Callable[..., FloatArray] | None,
        geometry: Geometry,
        weights: Sequence[Array],
        *,
        over: Sequence[Hashable],
        finish: Callable[[FloatArray, FloatArray], FloatArray],
        skip_missing: bool = True,
        faults_show: bool = True,
    ) -> xr.Variable:
        """Sum the number that `kernel` makes of each element or, without one, the elements.

        `weights` come from `lay_out`. The other options are those of `ElementSum`.
        """
        data, checks = self._checked([name for name in self.arrays if name != "weights"], geometry)
        element_dims = () if kernel else self.element_dims
        task = ElementSum(
            kernel=kernel or (geometry.lift if geometry.log_ratio else None),
            count=len(data),
            shape=tuple(self.sizes[dim] for dim in element_dims),
            axes=tuple(axis for axis, dim in enumerate(self.leading) if dim in over),
            skip_missing=skip_missing,
            element_ndim=len(self.element_dims),
            checks=checks,
            faults_show=faults_show and not geometry.log_ratio,
        )
        values = sum_elements(task, [*data, *(weights or [np.ones((1,) * len(self.dims))])], finish)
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
            checks.append(_FaultCheck(rules, title, sizes, labels_of(array)))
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
