"""Terms whose points are no grid, put on even axes so that they are drawn like any other."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hsfd.inputs.predictors import read_predictor
from hsfd.results.effects import Axis, Effect
from hsfd.results.views import View
from hsfd.sbf.grids import Levels, Line
from hsfd.spaces.coordinates import is_identifier
from hsfd.spaces.geography import geographic_axis
from hsfd.terms.scales import LevelScale, continuous_scale
from hsfd.terms.term import STORED

if TYPE_CHECKING:
    from hsfd.results.fit import Fit

_MOST_POINTS = 201


def picture(fit: "Fit", effect: Effect) -> View:
    """Return the view of a term that can be drawn."""
    table: Any = effect.term.picture(effect.axes[0].scale, effect.axes[0].grid)
    if table is None:
        return View.of(effect, fit.domain)
    dims = [dim for dim in table.dims if dim != STORED]
    dims.sort(key=lambda dim: geographic_axis(dim, table[dim].variable) != "longitude")
    for dim in dims:
        table = _evenly(table, dim)
    view = View.of(effect, fit.domain, table.transpose(*dims, STORED))
    known: Any = view.known
    return replace(view, axes=tuple(_axis(known[dim]) for dim in known.dims))


def pictured(fit: "Fit", effects: Sequence[Effect]) -> tuple["Fit", list[Effect]]:
    """Return a fit that holds the pictures of `effects` as ordinary components, and those."""
    drawn, rows = {}, {}
    for effect in effects:
        view = picture(fit, effect)
        if view.matrix is not None and view.known is not None:
            rug = effect.rug if view.axes[0].name == effect.name else ()
            drawn[effect.name] = replace(
                effect, axes=view.axes, multiplier=view.per, rug=rug, empty=()
            )
            blank = np.where(view.known.values.reshape(-1, 1), 1, np.nan)
            rows[effect.name] = fit._combined(effect, view.matrix * blank)
    if drawn:
        held = [rows.get(e.name, fit.coefficients[fit._rows_of(e)]) for e in fit.effects]
        rest = fit.coefficients[fit._rows_of(fit.effects[-1]).stop :]
        coefficients = np.concatenate([fit.coefficients[:1], *held, rest])
        shown = tuple(drawn.get(effect.name, effect) for effect in fit.effects)
        fit = replace(fit, effects=shown, coefficients=coefficients)
    return fit, [fit._effect(effect.name) for effect in effects]


def _axis(labels: xr.DataArray) -> Axis:
    """Describe labels as levels, and ascending numbers or times as a line."""
    name = str(labels.name)
    index = labels.to_index()
    column = read_predictor(name, list(map(str, index)) if index.nlevels > 1 else labels)
    if column.kind == "label" or is_identifier(name, labels.variable) or labels.size < 2:
        return Axis(LevelScale(name, tuple(column.values.tolist())), Levels(labels.size))
    scale = continuous_scale(column)
    x = scale.encode(column)
    return Axis(scale, Line(min(labels.size, _MOST_POINTS), x.min(), x.max()))


def _evenly(table: xr.DataArray, dim: Any) -> xr.DataArray:
    """Take the nearest values to an even grid along a dimension that is continuous."""
    axis = _axis(table[dim])
    if not isinstance(axis.grid, Line):
        return table
    x = axis.scale.encode(read_predictor(axis.name, table[dim]))
    nearest = np.abs(axis.grid.points[:, None] - x).argmin(axis=1)
    return table.isel({dim: nearest}).assign_coords({dim: axis.coordinate})
