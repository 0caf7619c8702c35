"""Positive curves, fields and numbers, in which effects multiply."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.geometry import Geometry, Transform
from hsfd.inputs import units
from hsfd.inputs.faults import NOT_POSITIVE, storage_faults
from hsfd.spaces.l2 import CellSpace

# exp() of anything much further out is 0 or infinite, which are outside the space.
_LARGEST_LOG = 700.0


@dataclass(frozen=True, eq=False, repr=False)
class Positive(CellSpace):
    """Positive functions under multiplication, with the L2 inner product of their logarithms.

    A component, contrast or residual is a factor, and a prediction is a geometric mean.

    Parameters
    ----------
    dims, weights
        As for `L2`.

    Examples
    --------
    >>> f = xr.DataArray([1.0, 100.0], dims="day")
    >>> float(Positive().mean(f, "day").round(9))
    10.0
    """

    kind: ClassVar[str] = "positive"

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Give the positive numbers."""
        return LogGeometry()

    def _units(self, geometry: Geometry, like: xr.DataArray, plain: str | None) -> str | None:
        """Give a power no units, unless it is that of a plain number."""
        return plain if plain == "1" else None

    def _combine(self, f: xr.DataArray, g: xr.DataArray, *, subtract: bool) -> xr.DataArray:
        own, other = units.of(f), units.of(g)
        cancels = subtract and own is not None and own == other
        unit = "1" if cancels else units.product(own, units.power(other, -1 if subtract else 1))
        result = super()._combine(f, g, subtract=subtract)
        return result.assign_attrs({"units": unit} if unit else {})


@dataclass(frozen=True, eq=False)
class LogGeometry(Geometry):
    """The positive numbers, whose flat coordinates are their logarithms."""

    transform: ClassVar[Transform | None] = Transform("log", "log", "log", keeps_units=False)

    def lift(self, vectors: FloatArray) -> FloatArray:
        """Take logs."""
        return np.log(vectors, dtype=np.float64)

    def decode(self, coordinates: FloatArray) -> FloatArray:
        """Exponentiate."""
        return np.exp(np.clip(coordinates, -_LARGEST_LOG, _LARGEST_LOG), dtype=np.float64)

    def as_predicted(self, coordinates: FloatArray) -> FloatArray:
        """Change nothing, since any logs are those of a valid response."""
        return coordinates

    def vector_faults(self, vectors: FloatArray) -> IntArray:
        """Refuse zeros and negative values."""
        codes = storage_faults(vectors)
        codes[(vectors <= 0) & (codes == 0)] = NOT_POSITIVE
        return codes
