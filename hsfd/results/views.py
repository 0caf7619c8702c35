"""A component as the user sees it, which need not be the values that a fit holds."""

from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.results.effects import Axis, Effect
from hsfd.sbf.grids import Levels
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
