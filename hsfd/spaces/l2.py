"""Square-integrable curves, fields, vectors and scalars."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs import units
from hsfd.inputs.labels import carry_coords, require_aligned
from hsfd.spaces.measure import Quadrature
from hsfd.spaces.space import Dims, Space, checked_dims, require_real, valid_weights


@dataclass(frozen=True, eq=False, repr=False)
class CellSpace(Space):
    """A space in which each cell is a number of its own, and the inner product integrates them."""

    dims: Dims | None = None
    _: KW_ONLY
    weights: xr.DataArray | None = None

    def __post_init__(self) -> None:
        if self.dims is not None:
            object.__setattr__(self, "dims", checked_dims(self.dims))
        if self.weights is not None:
            object.__setattr__(self, "weights", _private_copy(self.weights, self.own_dims()))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CellSpace) or self._options != other._options:
            return False
        return self.weights is None or other.weights is None or self.weights.equals(other.weights)

    def __hash__(self) -> int:
        return hash((self.kind, self.dims))

    @property
    def _options(self) -> dict[str, object]:
        return vars(self) | {"kind": self.kind, "weights": self.weights is None}

    @classmethod
    def along(cls, dims: Sequence[Hashable]) -> Self:
        """Take all of `dims`."""
        return cls(tuple(dims))

    @property
    def element_dims(self) -> tuple[Hashable, ...]:
        """None: every cell can be handled, and be missing, on its own."""
        return ()

    def resolve(self, dims: Sequence[Hashable]) -> Self:
        """Take all of `dims` if the space names none."""
        return replace(self, dims=tuple(dims)) if self.dims is None else self

    def own_dims(self) -> tuple[Hashable, ...]:
        """List the dimensions that the space names."""
        return tuple(self.dims or ())

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Give the user's weights if there are any, else those from the coordinates."""
        if self.weights is None:
            return super().quadrature(like)
        if extra := [dim for dim in self.weights.dims if dim not in like.dims]:
            raise ValueError(
                f"The weights of {type(self).__name__} have the dimension {extra[0]!r}, which is "
                f"not among {like.dims}. Select one position of it, or rename it."
            )
        require_aligned({"the data": like, "the weights": self.weights})
        given = xr.Variable(self.weights.dims, self.weights.data)
        return [Quadrature(given, "given weights", units.of(self.weights))]


@dataclass(frozen=True, eq=False, repr=False)
class L2(CellSpace):
    """Functions under ordinary arithmetic, whose inner product is the integral of the product.

    Parameters
    ----------
    dims : str or sequence of str, optional
        The dimensions of one element. By default all of them.
    weights : DataArray, optional
        Quadrature weights to use instead of those from the coordinates. They are not
        normalised, and NaN counts as 0. A plain array needs `dims`, in the order of its axes.
    bounds : (lower, upper), optional
        Limits for predictions, bands and draws, such as ``(0, None)`` for rain.

    Examples
    --------
    >>> f = xr.DataArray([2.0, 2.0, 2.0], coords={"hour": [0, 1, 4]})
    >>> float(L2("hour").norm(f))
    4.0
    """

    kind: ClassVar[str] = "l2"

    bounds: tuple[float | None, float | None] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _checked_bounds(self.bounds))

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Give the real line."""
        return Geometry() if self.bounds is None else BoundedGeometry(*self.bounds)


@dataclass(frozen=True, eq=False)
class BoundedGeometry(Geometry):
    """The real line, on which predictions are confined to an interval."""

    lower: float | None
    upper: float | None

    @property
    def is_plain(self) -> bool:
        """True: an observation may stray beyond the bounds, as by rounding."""
        return True

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Clip."""
        return np.clip(coordinates, self.lower, self.upper)


def _checked_bounds(bounds: Any) -> tuple[float | None, float | None] | None:
    """Return plain numbers, with None for an open end, or None if both ends are open."""
    try:
        lower, upper = (
            float(end if bound is None else bound + 0)
            for bound, end in zip(bounds, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not lower < upper:
        raise ValueError(
            "bounds must be two numbers (lower, upper) in rising order, with None for an open "
            f"end, as in (0, None), not {bounds!r}."
        )
    ends = (None if lower == -np.inf else lower), (None if upper == np.inf else upper)
    return None if ends == (None, None) else ends


def _private_copy(weights: xr.DataArray, dims: tuple[Hashable, ...]) -> xr.DataArray:
    """Check weights and copy them, so that the space cannot change after it is made."""
    if not isinstance(weights, xr.DataArray) and dims and np.ndim(weights) == len(dims):
        weights = xr.DataArray(weights, dims=dims)
    require_real("weights", weights)
    given = weights.to_numpy()
    values = np.array(valid_weights(np.where(np.isnan(given), 0, given)))
    if not values.any():
        raise ValueError("The weights are all zero. Give at least one a positive value.")
    values.flags.writeable = False
    coords = carry_coords([weights.reset_coords(drop=True)], weights.dims)
    attrs = {"units": unit} if (unit := units.of(weights)) else {}
    return xr.DataArray(values, coords, weights.dims, "weights", attrs)
