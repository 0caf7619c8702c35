"""Flat results as labelled arrays and mappings, with their names and units."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs import units
from hsfd.inputs.labels import Layout, lasting_attrs
from hsfd.inputs.samples import Samples
from hsfd.results.effects import Axis
from hsfd.spaces.domain import Domain
from hsfd.spaces.elements import map_elements
from hsfd.terms.scales import Scale


def label_vectors(domain: Domain, flat: Any, rows: Layout, **about: Any) -> xr.DataArray:
    """Decode flat coordinates ``(k, *shape)``, and label them as `label_along_samples` does."""
    values = map_elements(domain.geometry.decode, flat, element_ndim=domain.element_ndim)
    if isinstance(values, np.ndarray) and not values.flags.writeable:
        values = values.copy()
    return label_along_samples(domain, values, rows, **about)


def label_along_samples(
    domain: Domain,
    values: Any,
    samples: Layout,
    *,
    name: Hashable | None,
    long_name: str,
    change: bool = False,
    per: Sequence[Scale | None] = (),
    draws: int = 0,
) -> xr.DataArray:
    """Label responses ``(n, *shape)``, or a `change` in them `per` unit of some predictors.

    With `draws` the values are ``(draws, n, *shape)``.
    """
    unit = domain.change_units if change else domain.units
    attrs = _attrs(long_name, unit if domain.geometry.transform else _divided(unit, per))
    leading: dict[Hashable, Any] = {"draw": pd.RangeIndex(draws)} if draws else {}
    values = np.moveaxis(values, 1, 0) if draws else values
    if isinstance(values, np.ndarray):
        values = values.reshape((*samples.shape, *values.shape[1:]))
    else:
        from hsfd.streaming.dask_chunks import split_runs

        values = split_runs(values, samples.shape) if samples.dims else values[0]
    values = np.moveaxis(values, len(samples.shape), 0) if draws else values
    leading |= dict.fromkeys(samples.dims)
    return domain.label(values, leading, name=name, attrs=attrs, coords=samples.coords)


def label_terms(effects: Mapping[str, xr.DataArray]) -> xr.Dataset:
    """Gather like arrays. A name replaces a plain coordinate, and gives way to an indexed one."""
    like = next(iter(effects.values()))
    taken = {*like.dims, *like.xindexes}
    named = {name + "_effect" * (name in taken): own.variable for name, own in effects.items()}
    return xr.Dataset(named, like.drop_vars(named, errors="ignore").coords)


def label_flat(
    domain: Domain,
    values: Mapping[str, Any],
    leading: Layout,
    long_names: Mapping[str, str],
    own_units: Mapping[str, str | None],
    per: Sequence[Scale | None] = (),
    single: Sequence[str] = (),
) -> xr.Dataset:
    """Label statistics of flat coordinates, which have their units unless they have `own_units`.

    All but the `single` ones lie along the `leading` dimensions.
    """
    unit, scale = domain.units, {}
    if transform := domain.geometry.transform:
        unit, scale = "1", {"scale": transform.scale}
    unit = _divided(unit, per)
    shape, dims = (*leading.shape, *domain.shape), dict.fromkeys(leading.dims)
    like = domain.label(
        np.broadcast_to(0.0, shape), dims, name=None, attrs={}, coords=leading.coords
    )
    if taken := [name for name in values if name in like.coords or name in like.dims]:
        raise ValueError(f"{taken[0]!r} names a coordinate and a result. Rename it and refit.")
    variables = {}
    for name, flat in values.items():
        attrs = _attrs(long_names[name], own_units.get(name, unit)) | domain.mapping
        attrs |= {} if name in own_units else scale
        own = {} if name in single else leading.sizes
        data = flat.reshape((*own.values(), *domain.shape))
        variable = xr.Variable((*own, *domain.dims), data, attrs)
        variables[name] = variable.transpose(*own, *domain.order)
    return xr.Dataset(variables, like.coords, scale)


def for_predictors(domain: Domain, X: Any) -> Domain:
    """Return the domain with the scalar coordinates that hold for a prediction at `X`.

    A selection leaves one, such as ``member="a"``. Where `X` says otherwise, a label follows it.
    A position such as a height may be the predictor's own, so it is dropped, as xarray would.
    """
    if not (scalars := _scalars(domain.coords)):
        return domain
    sources = X.values() if isinstance(X, Mapping) and not isinstance(X, xr.Dataset) else [X]
    found = [_scalars(x.coords) for x in sources if isinstance(x, xr.DataArray | xr.Dataset)]
    for name in scalars.keys() - domain.mapping.values():
        theirs = [own[name] for own in found if name in own]
        if not all(map(scalars[name].equals, theirs)):
            scalars[name] = theirs[0]
            if theirs[0].dtype.kind == "f" or not all(map(theirs[0].equals, theirs)):
                del scalars[name]
    return _with_scalars(domain, scalars)


def for_responses(domain: Domain, da: xr.DataArray) -> Domain:
    """Return the domain with the scalar coordinates of other responses, and its grid mapping."""
    mapping = {k: v for k, v in _scalars(domain.coords).items() if k in domain.mapping.values()}
    return _with_scalars(domain, _scalars(da.coords) | mapping)


def _scalars(coords: xr.Coordinates) -> dict[Hashable, xr.Variable]:
    return {name: variable for name, variable in coords.variables.items() if not variable.ndim}


def _with_scalars(domain: Domain, scalars: Mapping[Hashable, xr.Variable]) -> Domain:
    own = _scalars(domain.coords)
    if own.keys() == scalars.keys() and all(own[name].equals(scalars[name]) for name in own):
        return domain
    bare = {name: ((), v.values, lasting_attrs(v.attrs)) for name, v in scalars.items()}
    return replace(domain, coords=domain.coords.to_dataset().drop_vars(own).coords.assign(bare))


def along(coords: Mapping[Any, xr.Variable]) -> Layout:
    """Lay rows out along a dimension for each coordinate; without any there is a single row."""
    dims, shape = tuple(coords), tuple(map(len, coords.values()))
    return Layout(dims, dims, shape, xr.Coordinates(coords))


def along_axes(axes: Sequence[Axis]) -> Layout:
    """Lay rows out along the grids of a component."""
    return along({axis.name: axis.coordinate for axis in axes})


def chunks_by_name(chunks: Any, dims: Sequence[Hashable]) -> Any:
    """Name chunks that are given in the order of `dims`."""
    return dict(zip(dims, chunks, strict=False)) if isinstance(chunks, tuple | list) else chunks


def chunks_by_axis(chunks: Any, domain: Domain, samples: Samples) -> Any:
    """Translate chunks by name, or in a prediction's order, to the axes ``(n, *shape)``."""
    flat, shown = (samples.dims[-1], *domain.dims), (*samples.dims, *domain.order)
    if not isinstance(chunks := chunks_by_name(chunks, shown), Mapping):
        return chunks
    if unknown := [dim for dim in chunks if dim not in shown]:
        raise ValueError(
            f"chunks names {unknown[0]!r}, but a prediction has the dimensions {shown}."
        )
    return {flat.index(dim): size for dim, size in chunks.items() if dim in flat}


def _divided(unit: str | None, per: Sequence[Scale | None]) -> str | None:
    for scale in filter(None, per):
        unit = units.product(unit, units.power(scale.unit, -1))
    return unit


def _attrs(long_name: str, unit: str | None) -> dict[str, str]:
    return {"long_name": long_name} | ({} if unit is None else {"units": unit})


Value = TypeVar("Value")


class UnknownTermError(KeyError, ValueError):
    """No term has that name: a failed look-up, and a bad argument."""

    def __str__(self) -> str:
        """Give the message without the quotes that KeyError adds."""
        return str(self.args[0])


class Named(Mapping[str, Value], Generic[Value]):
    """Maps term names to ``make(name)``. An interaction also answers to its pair of predictors."""

    def __init__(self, names: Sequence[str], make: Callable[[str], Value]) -> None:
        self._names, self._make = names, make

    def __getitem__(self, key: str | tuple[str, ...]) -> Value:
        """Make the value for a term."""
        name = ":".join(key) if isinstance(key, tuple) else str(key)
        if name not in self._names:
            raise UnknownTermError(f"There is no term {key!r}. Choose from {list(self._names)}.")
        return self._make(name)

    def __contains__(self, key: object) -> bool:
        """Tell whether a term has this name, without making its value."""
        return key in self._names

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names."""
        return iter(self._names)

    def __len__(self) -> int:
        """Count the terms."""
        return len(self._names)

    def __repr__(self) -> str:
        """List the names."""
        return f"<terms {', '.join(map(repr, self._names))}>"
