"""The grid that a response lives on: how to flatten it, measure it and label it again."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, split_evenly
from hsfd.geometry import Geometry
from hsfd.inputs import units
from hsfd.inputs.labels import (
    Layout,
    as_dims,
    carry_coords,
    descriptive_attrs,
    index_of,
    join_coords,
    label_array,
    labels_of,
    name_position,
    require_same_labels,
    sample_dims,
)
from hsfd.spaces.coordinates import geographic_axis, grid_mapping
from hsfd.spaces.density import Density
from hsfd.spaces.l2 import L2
from hsfd.spaces.measure import Quadrature, flat_weights, quadrature_from_coords
from hsfd.spaces.own_points import with_shared_positions
from hsfd.spaces.positive import Positive
from hsfd.spaces.quantiles import Quantiles
from hsfd.spaces.simplex import Simplex
from hsfd.spaces.sobolev import Sobolev
from hsfd.spaces.space import Space, require_real
from hsfd.streaming.first_pass import Fault, Summary
from hsfd.streaming.responses import Responses, open_responses


@dataclass(frozen=True, eq=False)
class Domain:
    """Everything about a response but its samples."""

    space: Space  # with explicit dimensions
    dims: tuple[Hashable, ...]  # the outer dimensions sorted by name, then the element's own
    shape: tuple[int, ...]
    order: tuple[Hashable, ...]  # the same as the user's array had them, which results follow
    coords: xr.Coordinates  # those that do not involve the samples, in memory
    geometry: Geometry
    measure: FloatArray  # one weight per element, in C order
    name: Hashable | None
    attrs: Mapping[str, str]  # units, long_name, standard_name and grid_mapping

    @classmethod
    def of(cls, da: xr.DataArray, sample_dim: Hashable, space: Space | str) -> Self:
        """Describe the domain of `da` without reading its values."""
        require_real("The response", da)
        order = tuple(dim for dim in da.dims if dim not in as_dims(sample_dim))
        space = _resolve_space(space, order)
        if named := [dim for dim in as_dims(sample_dim) if dim in space.own_dims()]:
            raise ValueError(
                f"{space!r} names the sample dimension {named[0]!r}. Choose from {order}."
            )
        if empty := [dim for dim in order if not da.sizes[dim]]:
            raise ValueError(f"The response is empty along {empty[0]!r}. Check the selection.")
        space.require_dims("the response", da)
        outer = sorted((dim for dim in order if dim not in space.element_dims), key=str)
        dims = (*outer, *space.element_dims)
        shape = tuple(da.sizes[dim] for dim in dims)
        da = with_shared_positions(da, sample_dim)
        coords = carry_coords([da], order, load=True)
        like = xr.DataArray(np.broadcast_to(0.0, shape), coords, dims)
        rules = _quadrature(space, like) if outer else []
        rules = [rule for rule in rules if set(rule.weights.dims) <= set(outer)]
        attrs = {key: str(text) for key, text in descriptive_attrs(da).items()}
        attrs |= grid_mapping(da)
        geometry, measure = space.geometry(like), flat_weights(rules, like, outer)
        return cls(space, dims, shape, order, coords, geometry, measure, da.name, attrs)

    @property
    def element_ndim(self) -> int:
        """How many of the last `dims` form one element: 0 for L2."""
        return len(self.space.element_dims)

    @cached_property
    def units(self) -> str | None:
        """The units of a prediction, which are not the response's if the space normalises."""
        return self.space.response_units(self._like)

    @property
    def change_units(self) -> str | None:
        """The units of an effect or a residual: those of a prediction, unless it is a factor."""
        transform = self.geometry.transform
        return "1" if transform and not transform.keeps_units else self.units

    @property
    def measure_units(self) -> str | None:
        """The units that integrating over the domain brings in."""
        return units.product(*(rule.units for rule in _quadrature(self.space, self._like)))

    @property
    def subject(self) -> str:
        """What the long names of results call the response."""
        return self.attrs.get("long_name") or str(self.name or "response")

    @cached_property
    def labels(self) -> dict[Hashable, pd.Index]:
        """The labels of each dimension that has any."""
        return labels_of(self.coords)

    @property
    def mapping(self) -> dict[str, str]:
        """The ``grid_mapping`` attribute of every result on this domain, if there is one."""
        # Not in the encoding: xarray would then unlink "lat" from "rotated_latitude_longitude".
        return {key: text for key, text in self.attrs.items() if key == "grid_mapping"}

    @property
    def outer_sizes(self) -> dict[Hashable, int]:
        """The lengths of the dimensions that count elements."""
        count = len(self.dims) - self.element_ndim
        return dict(zip(self.dims[:count], self.shape[:count], strict=True))

    @property
    def cell_measure(self) -> FloatArray:
        """``(cells,)``: the squared norm of each cell's indicator."""
        return np.outer(self.measure, getattr(self.geometry, "weights", 1)).ravel()

    def extent(self, observed: BoolArray) -> float:
        """Measure the `observed` elements: the divisor that makes a squared norm a mean square."""
        return float(self.measure[observed].sum()) * self.space.extent(self.geometry)

    def open(self, da: xr.DataArray, sample_dim: Hashable) -> Responses:
        """Open an array that lies on this domain, to be read block by block."""
        variable, dims = da.variable.to_base_variable(), (sample_dims(da, sample_dim), *self.dims)
        return open_responses(variable, dims, self.geometry, self.measure, self.element_ndim)

    def require_same(self, da: xr.DataArray, sample_dim: Hashable) -> None:
        """Check that the responses `da` lie on this domain."""
        require_real("The response", da)
        if set(da.dims) != {*as_dims(sample_dim), *self.dims}:
            raise ValueError(
                f"The response has the dimensions {da.dims}, but the fit needs "
                f"{(*as_dims(sample_dim), *self.order)}. Rename, select or expand dimensions "
                "to match."
            )
        for dim, size in zip(self.dims, self.shape, strict=True):
            indexes = self.labels.get(dim), index_of(da, dim)
            require_same_labels(dim, (size, da.sizes[dim]), indexes, ("the fit", "the response"))
        self._require_same_grid(with_shared_positions(da, sample_dim))

    def require_alike(self, name: str, array: xr.DataArray, samples: Sequence[Hashable]) -> None:
        """Check that an array can be broadcast to give each element one value a sample."""
        own, theirs, sizes = self.labels, labels_of(array), self.outer_sizes
        for dim in (dim for dim in array.dims if dim not in samples):
            if dim in self.space.element_dims:
                raise ValueError(
                    f"{name} varies along {dim!r}, inside one {self.space.element or 'element'} of "
                    f"{self.space!r}, whose values are fitted together. Reduce it along {dim!r}, "
                    "make each value a predictor of its own, or use the space L2."
                )
            if dim not in sizes:
                raise ValueError(f"{name} has the dimension {dim!r}, which the response lacks.")
            try:
                indexes, names = (own.get(dim), theirs.get(dim)), ("the response", name)
                require_same_labels(dim, (sizes[dim], array.sizes[dim]), indexes, names)
            except ValueError as error:
                raise ValueError(
                    f"{name} is on another grid than the response. {error} Regrid it, as with "
                    "interp_like or reindex_like, or use it whole with hsfd.Functional()."
                ) from None
        self._require_same_grid(array, name)

    def label(
        self,
        values: Any,
        leading: Mapping[Hashable, xr.Variable | pd.Index | None],
        *,
        name: Hashable | None,
        attrs: Mapping[str, Any],
        coords: xr.Coordinates | None = None,
    ) -> xr.DataArray:
        """Turn values of shape ``(*leading, *shape)`` into an array of ``(*leading, *order)``."""
        added = {
            dim: (dim, labels) if isinstance(labels, pd.Index) else labels
            for dim, labels in leading.items()
            if labels is not None
        }
        dims = (*leading, *self.order)
        parts = filter(None, [self.coords, xr.Coordinates(added) if added else None, coords])
        variable = xr.Variable((*leading, *self.dims), values).transpose(*dims)
        return label_array(variable, join_coords(parts, dims), name, {**attrs, **self.mapping})

    def gram(self, coordinates: FloatArray) -> FloatArray:
        """Return the inner products between ``(k, *shape)`` flat coordinates, skipping NaN."""
        count, size = len(coordinates), self.geometry.size
        elements = coordinates.reshape(count, self.measure.size, size)
        gram = np.zeros((count, count))
        # In strips, so that a large fit is never copied whole.
        for strip in split_evenly(self.measure.size, budgets.STRIP_CELLS // size):
            embedded = self.geometry.embed(elements[:, strip]) * np.sqrt(self.measure[strip, None])
            embedded = np.where(np.isnan(embedded), 0, embedded).reshape(count, -1)
            gram += embedded @ embedded.T
        return gram

    def locate(self, flat_index: int) -> str:
        """Name a cell by its labels, such as ``lat=10.0, fuel='solar'``."""
        position = dict(zip(self.dims, np.unravel_index(flat_index, self.shape), strict=True))
        return name_position({dim: int(position[dim]) for dim in self.order}, self.labels)

    def fault_error(self, fault: Fault, name: str, layout: Layout) -> ValueError:
        """Return the error for an invalid value of `name`."""
        sample = layout.locate(fault.sample)
        place = f"{sample}, {self.locate(fault.cell)}" if self.dims else sample
        return ValueError(self.geometry.explain(fault.code, name, place))

    def describe_measure(self) -> dict[str, str]:
        """Name the rule that weights each dimension."""
        rules = _quadrature(self.space, self._like)
        names = {dim: rule.name for rule in rules for dim in rule.weights.dims}
        return {str(dim): names.get(dim, "counting") for dim in self.order}

    @cached_property
    def _like(self) -> xr.DataArray:
        return xr.DataArray(
            np.broadcast_to(0.0, self.shape), self.coords, self.dims, None, self.attrs
        )

    def _require_same_grid(self, da: xr.DataArray, what: str = "the response") -> None:
        """Compare the coordinates that place cells but do not label them, as 2-D ones do."""
        for name, own in self.coords.variables.items():
            theirs = da.coords.variables.get(name)
            places = own.ndim > 1 or (own.dims not in ((), (name,)) and geographic_axis(name, own))
            if not places or own.dtype.kind != "f" or theirs is None:
                continue
            if set(own.dims) == set(theirs.dims) and not np.allclose(
                own, theirs.transpose(*own.dims), rtol=1e-6, equal_nan=True
            ):
                raise ValueError(
                    f"The coordinate {name!r} of {what} differs from the fit's. "
                    f"Put {what} on the grid that was fitted."
                )


def _quadrature(space: Space, like: xr.DataArray) -> list[Quadrature]:
    """Measure a whole domain: what the space does not cover follows the coordinates."""
    own = space.quadrature(like)
    covered = {*space.own_dims(), *(dim for rule in own for dim in rule.weights.dims)}
    return own + quadrature_from_coords(like, [dim for dim in like.dims if dim not in covered])


_KINDS: dict[str, type[Space]] = {
    space.kind: space for space in (L2, Positive, Sobolev, Density, Simplex, Quantiles)
}


def _resolve_space(space: Space | str, dims: Sequence[Hashable]) -> Space:
    """Turn a space or its name into a space with explicit dimensions, on a domain of `dims`."""
    if isinstance(space, Space):
        return space.resolve(dims)
    if not isinstance(space, str):
        raise TypeError(f'space must be a name or a space such as Simplex("fuel"), not {space!r}.')
    if space not in _KINDS:
        raise ValueError(f"There is no space called {space!r}. Choose from {list(_KINDS)}.")
    return _KINDS[space].along(dims)


def require_valid(found: Summary, domain: Domain, name: str, layout: Layout) -> None:
    """Raise for what the first pass found in the array `name`."""
    # A flag comes first: -999 among shares is not a negative share, to be clipped.
    if found.flag is not None:
        sample, cell = found.flag.place
        place = [layout.locate(sample), domain.locate(cell)]
        raise ValueError(found.flag.explain(name, ", ".join(place[: 1 + bool(domain.dims)])))
    if found.fault is not None:
        raise domain.fault_error(found.fault, name, layout)
