"""Coordinates that lie over both the samples and the domain."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.coordinates import lasting_attrs
from hsfd.spaces import units
from hsfd.spaces.geography import geographic_axis
from hsfd.spaces.identifiers import is_identifier, names_a_quantity

# Of a coordinate as large as the data, evenly spread samples are read, up to this many values.
_MOST_VALUES = 2**22
# An abscissa may stall or turn back now and then, as a probe does in a swell.
_ORDERED_SHARE = 0.9


def shared_positions(da: xr.DataArray, sample_dim: Hashable) -> dict[Hashable, xr.Variable]:
    """Give the positions that every sample repeats, and refuse curves with points of their own."""
    shared = {}
    for name, variable in da.coords.variables.items():
        spans_both = variable.size and variable.ndim > 1 and sample_dim in variable.dims
        is_time = variable.dtype.kind not in "iuf" or " since " in (units.of(variable) or "")
        if not spans_both or is_time:
            continue
        stride = min(variable.size // _MOST_VALUES + 1, max(da.sizes[sample_dim] - 1, 1))
        some = variable.isel({sample_dim: slice(None, None, stride)}).transpose(sample_dim, ...)
        values = some.to_numpy().astype(np.float64)
        highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
        if np.allclose(highest, lowest, rtol=1e-6, atol=0, equal_nan=True):
            if geographic_axis(name, variable):
                shared[name] = xr.Variable(some.dims[1:], highest, lasting_attrs(variable.attrs))
            continue
        if (np.diff(values[~np.isnan(values)]) >= 0).all():
            continue  # It runs on from one sample to the next, as a clock does.
        for axis, dim in enumerate(some.dims[1:], start=1):
            if _places_points(da, name, dim, np.diff(values, axis=axis)):
                raise ValueError(
                    f"The coordinate {name!r} gives each sample its own points along {dim!r}, so "
                    f"equal positions along {dim!r} are not the same place. Put the curves on one "
                    f"grid first, with da.hsbf.smooth({dim!r}, coord={name!r}). To compare them "
                    f"by position all the same, use da.drop_vars({name!r})."
                )
    return shared


def _places_points(da: xr.DataArray, name: Hashable, dim: Hashable, steps: FloatArray) -> bool:
    """Tell an abscissa, such as depth, from a note on each value, such as a quality flag."""
    labels, steps = da[dim].variable, steps[~np.isnan(steps)]
    if labels.dtype.kind not in "iuf" or is_identifier(dim, labels) or not steps.any():
        return False
    ordered = max(np.mean(steps > 0), np.mean(steps < 0)) > _ORDERED_SHARE
    return bool(ordered or (dim not in da.coords and names_a_quantity(name)))
