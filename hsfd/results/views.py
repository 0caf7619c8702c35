"""A component as the user sees it, which need not be the values that a fit holds."""

from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.results.effects import Axis, Effect
from hsfd.sbf.grids import Levels, Line
from hsfd.spaces.domain import Domain
from hsfd.terms.scales import NumberScale, Scale
from hsfd.terms.term import STORED

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)


@dataclass(frozen=True, eq=False)
class View:
    """The axes along which a term is shown.

    Attributes
    ----------
    per
        What the component is the coefficient of, if anything.
    matrix
        ``(points shown, points held)``, or None if they are the same.
    known
        Where the component has a value, with the coordinates that replace those of `axes`.
    """

    axes: tuple[Axis, ...]
    per: Scale | None
    matrix: FloatArray | None = None
    known: xr.DataArray | None = None

    @classmethod
    def of(cls, effect: Effect, domain: Domain, table: xr.DataArray | None = None) -> Self:
        """Follow a `table` such as `Term.view` gives, by default that one."""
        if table is None:
            table = effect.term.view(effect.axes[0].scale, effect.axes[0].grid)
        if table is None:
            return cls(effect.axes, effect.multiplier)
        table = table.drop_vars([name for name, v in table.coords.items() if not v.ndim])
        taken = {*table.dims, *table.coords} & {*domain.dims, *domain.coords}
        table = table.rename({name: f"{name}_predictor" for name in taken})
        per, matrix, known = None, None, table.notnull()
        if "per" in table.attrs:
            per = NumberScale(effect.name, attrs={"units": u} if (u := table.attrs["per"]) else {})
        if STORED in table.dims:
            known = known.all(STORED)
            matrix = np.nan_to_num(table.transpose(..., STORED).values.reshape(-1, effect.points))
        axes = (Axis(NumberScale(str(dim)), Levels(size)) for dim, size in known.sizes.items())
        return cls(tuple(axes), per, matrix, known)

    def label(self, result: Labelled) -> Labelled:
        """Finish a result that lies along `axes`."""
        if self.known is None:
            return result
        result = result.drop_vars(self.known.dims).assign_coords(self.known.coords)
        return result if self.known.all() else result.where(self.known.variable)


def with_own_grid(result: Any, effect: Effect, ends: Any, domain: Domain) -> Any:
    """Number the points of a result along a predictor by cell, and give each cell its grid."""
    axis = effect.axes[0]
    if axis.name not in effect.by_cell or axis.name not in result.dims:
        return result
    dims, coordinate = (f"{axis.name}_point", *domain.dims), axis.coordinate
    points = coordinate.to_numpy().reshape(-1, *[1] * len(domain.dims))
    if effect.own_range:
        line, (lower, upper) = cast(Line, axis.grid), np.asarray(ends)
        shares = ((line.points - line.lower) / (line.upper - line.lower)).reshape(points.shape)
        points = lower * (1 - shares) + upper * shares
        known = ~np.isnan(points)
        decoded = axis.scale.decode(np.where(known, points, line.lower).ravel())
        points = xr.Variable(dims, decoded.reshape(known.shape)).where(known).data
    points = np.broadcast_to(points, (axis.grid.size, *domain.shape))
    own = xr.Variable(dims, points, coordinate.attrs).transpose(dims[0], *domain.order)
    return result.drop_vars(axis.name).rename({axis.name: dims[0]}).assign_coords({axis.name: own})
