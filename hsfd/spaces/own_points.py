"""Coordinates over both samples and domain: repeated positions, or each curve's own points."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.inputs import units
from hsfd.inputs.labels import as_dims, lasting_attrs
from hsfd.spaces.coordinates import geographic_axis
from hsfd.spaces.identifiers import is_identifier, names_a_quantity

# An abscissa may stall or turn back now and then, as a probe does in a swell.
_ORDERED_SHARE = 0.9


def with_shared_positions(da: xr.DataArray, sample_dim: Hashable) -> xr.DataArray:
    """Keep once the positions that every sample repeats, and refuse curves with their own."""
    shared = {}
    for name, variable in da.coords.variables.items():
        along = [dim for dim in variable.dims if dim in as_dims(sample_dim)]
        spans_both = variable.size and 0 < len(along) < variable.ndim
        is_time = variable.dtype.kind not in "iuf" or " since " in (units.of(variable) or "")
        if not spans_both or is_time:
            continue
        stride = min(
            variable.size // budgets.COORDINATE_VALUES + 1, max(da.sizes[along[-1]] - 1, 1)
        )
        some = variable.isel({along[-1]: slice(None, None, stride)}).transpose(*along, ...)
        dims = some.dims[len(along) :]
        values = some.to_numpy().astype(np.float64).reshape(-1, *some.shape[len(along) :])
        highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
        if np.allclose(highest, lowest, rtol=1e-6, atol=0, equal_nan=True):
            if geographic_axis(name, variable):
                shared[name] = xr.Variable(dims, highest, lasting_attrs(variable.attrs))
            continue
        if (np.diff(values[~np.isnan(values)]) >= 0).all():
            continue  # It runs on from one sample to the next, as a clock does.
        for axis, dim in enumerate(dims, start=1):
            if _places_points(da, name, dim, np.diff(values, axis=axis)):
                raise ValueError(
                    f"The coordinate {name!r} gives each sample its own points along {dim!r}, so "
                    f"equal positions along {dim!r} are not the same place. Put the curves on one "
                    f"grid first, with da.hsbf.smooth({dim!r}, coord={name!r}). To compare them "
                    f"by position all the same, use da.drop_vars({name!r})."
                )
    return da.assign_coords(shared) if shared else da


def _places_points(da: xr.DataArray, name: Hashable, dim: Hashable, steps: FloatArray) -> bool:
    """Tell an abscissa, such as depth, from a note on each value, such as a quality flag."""
    labels, steps = da[dim].variable, steps[~np.isnan(steps)]
    if labels.dtype.kind not in "iuf" or is_identifier(dim, labels) or not steps.any():
        return False
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) > _ORDERED_SHARE
    return bool(ordered or (dim not in da.coords and names_a_quantity(name)))
