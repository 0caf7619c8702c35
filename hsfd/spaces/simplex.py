"""Compositions: the shares of a whole."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np
import xarray as xr

from hsfd.geometry import Geometry
from hsfd.spaces.measure import Quadrature, counting
from hsfd.spaces.normalised import checked_zeros, normalised_geometry, positive_number
from hsfd.spaces.space import OneDimensionalSpace


@dataclass(frozen=True, repr=False)
class Simplex(OneDimensionalSpace):
    """Compositions. Inputs may be counts or amounts, and need not sum to `total`.

    Parameters
    ----------
    dim : str
        The dimension of the parts.
    total : float
        What the parts of a result sum to.
    metric : {"aitchison", "euclidean"}
        ``"aitchison"`` compares ratios of parts (Jeon and Park 2020, section 2.1).
        ``"euclidean"`` compares the shares, and allows zeros.
    zeros : float, optional
        Under ``"aitchison"``, the share out of `total` that stands in for zeros.

    Examples
    --------
    >>> f = xr.DataArray([1, 3], dims="fuel")
    >>> Simplex("fuel").add(f, f).values
    array([0.1, 0.9])
    """

    kind: ClassVar[str] = "simplex"
    element: ClassVar[str | None] = "composition"

    _: KW_ONLY
    total: float = 1
    metric: Literal["aitchison", "euclidean"] = "aitchison"
    zeros: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "total", positive_number("total", self.total))
        object.__setattr__(self, "zeros", checked_zeros(self.metric, "aitchison", self.zeros))
        if self.zeros is not None and self.zeros >= self.total:
            raise ValueError(f"zeros={self.zeros} must be a small share of total={self.total}.")

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Count the parts, whatever their labels."""
        return [counting(self.dim, like.sizes[self.dim])]

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the metric's geometry for the parts of `like`."""
        weights = np.ones(like.sizes[self.dim])
        return normalised_geometry(weights, metric=self.metric, total=self.total, zeros=self.zeros)

    def response_units(self, like: xr.DataArray) -> str | None:
        """Give the units of a share, for the totals that have any."""
        return {1.0: "1", 100.0: "%"}.get(self.total)
