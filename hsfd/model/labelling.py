"""Flat results as labelled arrays on a fit's domain, with their names and units."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hsfd.inputs import Samples
from hsfd.model.effects import Axis
from hsfd.passes import map_elements
from hsfd.spaces import Domain, units
from hsfd.terms.scales import Scale


def label_along_axes(
    domain: Domain,
    flat: Any,
    axes: Sequence[Axis],
    *,
    name: str,
    long_name: str,
    per: Sequence[Scale | None] = (),
) -> xr.DataArray:
    """Decode flat coordinates ``(points, *shape)``, whose units are the response's `per` scales."""
    unit = domain.units
    if not domain.geometry.log_ratio:
        for scale in filter(None, per):
            unit = units.product(unit, units.power(scale.unit, -1))
    values = map_elements(domain.geometry.decode, flat, element_ndim=domain.element_ndim)
    values = values.reshape((*(axis.grid.size for axis in axes), *domain.shape))
    if isinstance(values, np.ndarray) and not values.flags.writeable:
        values = values.copy()
    leading: dict[Hashable, xr.Variable] = {axis.name: axis.coordinate for axis in axes}
    return domain.label(values, leading, name=name, attrs=_attrs(long_name, unit))


def label_along_samples(
    domain: Domain, values: Any, samples: Samples, *, name: Hashable | None, long_name: str
) -> xr.DataArray:
    """Label vectors of the space, ``(n, *shape)``."""
    attrs = _attrs(long_name, domain.units)
    return domain.label(values, {samples.dim: None}, name=name, attrs=attrs, coords=samples.coords)


def chunks_by_axis(chunks: Any, domain: Domain, sample_dim: Hashable) -> Any:
    """Translate chunks by name, or in a prediction's order, to the axes ``(n, *shape)``."""
    flat, shown = (sample_dim, *domain.dims), (sample_dim, *domain.order)
    if isinstance(chunks, tuple | list):
        chunks = dict(zip(shown, chunks, strict=False))
    if not isinstance(chunks, Mapping):
        return chunks
    if unknown := [dim for dim in chunks if dim not in flat]:
        raise ValueError(
            f"chunks names {unknown[0]!r}, but a prediction has the dimensions {shown}."
        )
    return {flat.index(dim): size for dim, size in chunks.items()}


def _attrs(long_name: str, unit: str | None) -> dict[str, str]:
    return {"long_name": long_name} | ({} if unit is None else {"units": unit})
