"""The base of every space: what it must say, and the Hilbert operations that follow from it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.inputs import units
from hsfd.inputs.labels import as_dims, carry_coords, join_coords, label_array, require_aligned
from hsfd.spaces.elements import Operands, apply, result_dtype
from hsfd.spaces.measure import Quadrature, multiply_out, quadrature_from_coords

Dims: TypeAlias = str | Sequence[Hashable]
_Arrays: TypeAlias = Mapping[str, xr.DataArray]  # by the names that messages give them


class Space(ABC):
    """A Hilbert space whose elements lie along named dimensions of a DataArray.

    Operations broadcast over all other dimensions, refuse labels that differ, and stay lazy on
    Dask arrays, where an invalid value raises its error on computing. In L2, `add`, `subtract` and
    `scale` check nothing, as in NumPy.
    """

    kind: ClassVar[str]
    element: ClassVar[str | None] = None  # what plots draw an element as, if not as an array

    @classmethod
    def along(cls, dims: Sequence[Hashable]) -> Self:
        """Build the space that ``space=kind`` stands for, on a domain of `dims`."""
        if len(dims) != 1:
            raise ValueError(
                f"space={cls.kind!r} is ambiguous: it needs one dimension besides the samples, but "
                f"the response has {tuple(dims)}. Name it, as in hsfd.{cls.__name__}(dim)."
            )
        return cls(*dims)

    @property
    @abstractmethod
    def element_dims(self) -> tuple[Hashable, ...]:
        """The dimensions that the geometry must see whole."""

    @abstractmethod
    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the array-level maps for the grid of `like`."""

    def resolve(self, dims: Sequence[Hashable]) -> Self:
        """Make the space's dimensions explicit, given all that there are."""
        return self

    def own_dims(self) -> tuple[Hashable, ...]:
        """List the dimensions that the space names, which the inner product sums over."""
        return self.element_dims

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Give the measure of the space's dimensions, as rules whose weights multiply."""
        return quadrature_from_coords(like, self.own_dims())

    def extent(self, geometry: Geometry) -> float:
        """Give the measure over which a fit averages the squared error within one element."""
        return 1.0

    def response_units(self, like: xr.DataArray) -> str | None:
        """Give the units that `like` has as a response, after any normalising."""
        return units.of(like)

    def require_dims(self, name: str, array: xr.DataArray) -> None:
        """Refuse an array that is not real or lacks one of the space's dimensions."""
        require_real(name, array)
        for dim in self.own_dims():
            if not array.sizes.get(dim):
                raise ValueError(
                    f"{self!r} needs values along the dimension {dim!r}, but {name} has "
                    f"{dict(array.sizes)}. Name one of its dimensions in the space, or rename it."
                )

    def __repr__(self) -> str:
        first, *rest = dataclasses.fields(self)  # type: ignore[arg-type]
        shown = [] if getattr(self, first.name) is None else [repr(getattr(self, first.name))]
        for field in rest:
            value = getattr(self, field.name)
            if isinstance(value, xr.DataArray):
                shown.append(f"{field.name}=<DataArray {dict(value.sizes)}>")
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def add(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Add two elements: the normalised product under a log-ratio metric."""
        return self._combine(f, g, subtract=False)

    def subtract(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Subtract `g` from `f`: the normalised ratio under a log-ratio metric."""
        return self._combine(f, g, subtract=True)

    def scale(self, c: float | xr.DataArray, f: xr.DataArray) -> xr.DataArray:
        """Multiply `f` by a number, or by a DataArray of numbers along other dimensions."""
        self.require_dims("f", f)
        geometry = self.geometry(f)
        if not isinstance(c, xr.DataArray):
            if np.ndim(c) or np.asarray(c).dtype.kind not in "biuf":
                raise TypeError("c must be a number, or a DataArray that names its dimensions.")
            c = xr.DataArray(result_dtype(geometry, f)(c))
        require_real("c", c)
        if varying := [dim for dim in c.dims if dim in self.own_dims()]:
            raise ValueError(
                f"c varies along {varying[0]!r}, a dimension of {self!r}. "
                "Give one number for each element."
            )
        arrays = {"f": f, "c": c}
        require_aligned(arrays)
        result = Operands(arrays, geometry, self.element_dims).combine(geometry.scale, np.multiply)
        scaled = units.product(units.of(c) or "1", units.of(f))
        return _label(result, arrays, f.name, self._units(geometry, f, scaled))

    def inner(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Take the inner product. L2 skips cells that either lacks; with none left it is NaN."""
        return self._pairing({"f": f, "g": g}, "inner")

    def norm(self, f: xr.DataArray) -> xr.DataArray:
        """Take the root of the inner product of `f` with itself."""
        return self._pairing({"f": f}, "squared_norm")

    def distance(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Take the norm of the difference."""
        return self._pairing({"f": f, "g": g}, "squared_distance")

    def zero(self, like: xr.DataArray) -> xr.DataArray:
        """Give the neutral element in the shape of `like`: uniform under a log-ratio metric."""
        self.require_dims("like", like)
        geometry = self.geometry(like)
        value, dtype = geometry.decode(np.zeros(geometry.size))[0], result_dtype(geometry, like)
        filled = xr.full_like(like.variable.to_base_variable(), value, dtype)
        unit = self._units(geometry, like, units.of(like))
        return _label(filled, {"like": like}, like.name, unit)

    def mean(
        self, f: xr.DataArray, dim: Dims, weights: xr.DataArray | ArrayLike | None = None
    ) -> xr.DataArray:
        """Average the elements along other dimensions, skipping missing ones.

        Elements count equally unless there are `weights`, of which only the ratios matter.
        """
        dims = self._other_dims(f, dim)
        arrays, valid = {"f": f}, []
        if weights is not None:
            arrays["weights"] = _mean_weights(weights, f, dims, self.element_dims)
            valid = [apply(valid_weights, arrays["weights"].variable, element_dims=())]
        require_aligned(arrays)
        geometry = self.geometry(f)
        result = Operands({"f": f}, geometry, self.element_dims).sum(dims, valid, average=True)
        unit = self.response_units(f) if geometry.transform else units.of(f)
        return _label(result, arrays, f.name, unit)

    def integrate(self, f: xr.DataArray, dim: Dims) -> xr.DataArray:
        """Take the Bochner integral along other dimensions, by the measure of their coordinates.

        Where an element is missing the integral is unknown, and so NaN.
        """
        dims = self._other_dims(f, dim)
        geometry, rules = self.geometry(f), quadrature_from_coords(f, dims)
        operands = Operands({"f": f}, geometry, self.element_dims)
        result = operands.sum(dims, [rule.weights for rule in rules], skip_missing=False)
        integrated = units.product(units.of(f), *(rule.units for rule in rules))
        return _label(result, {"f": f}, f.name, self._units(geometry, f, integrated))

    def measure(self, like: xr.DataArray) -> xr.DataArray:
        """Give the quadrature weights in use, over the space's dimensions."""
        self.require_dims("like", like)
        space = self.resolve(like.dims)
        rules = space.quadrature(like)
        used = {*space.own_dims(), *(dim for rule in rules for dim in rule.weights.dims)}
        weights = multiply_out(rules, {dim: n for dim, n in like.sizes.items() if dim in used})
        unit = units.product(*(rule.units for rule in rules))
        return _label(weights, {"like": like}, "measure", unit)

    def _common_grid(self, arrays: _Arrays) -> xr.DataArray:
        """Check the arrays, and give one with all their labels, which takes no memory."""
        for name, array in arrays.items():
            self.require_dims(name, array)
        require_aligned(arrays)
        sizes = {dim: n for array in arrays.values() for dim, n in array.sizes.items()}
        coords = join_coords([array.coords for array in arrays.values()], sizes)
        return xr.DataArray(np.broadcast_to(0.0, tuple(sizes.values())), coords, tuple(sizes))

    def _units(self, geometry: Geometry, like: xr.DataArray, plain: str | None) -> str | None:
        """Give a vector's units: `plain` arithmetic's, unless the space has its own."""
        return self.response_units(like) if geometry.transform else plain

    def _combine(self, f: xr.DataArray, g: xr.DataArray, *, subtract: bool) -> xr.DataArray:
        arrays = {"f": f, "g": g}
        like = self._common_grid(arrays)
        geometry = self.geometry(like)
        function, ufunc = (geometry.subtract, np.subtract) if subtract else (geometry.add, np.add)
        result = Operands(arrays, geometry, self.element_dims).combine(function, ufunc)
        unit = self._units(geometry, like, units.shared(units.of(f), units.of(g)))
        return _label(result, arrays, f.name if f.name == g.name else None, unit)

    def _pairing(
        self, arrays: _Arrays, method: Literal["inner", "squared_norm", "squared_distance"]
    ) -> xr.DataArray:
        """Reduce each element, or pair of them, to a number by a `method` of the geometry."""
        like = self._common_grid(arrays)
        space, geometry = self.resolve(like.dims), self.geometry(like)
        if not any(set(space.own_dims()) <= set(array.dims) for array in arrays.values()):
            raise ValueError(
                f"f has the dimensions {arrays['f'].dims} and g has {arrays['g'].dims}, so "
                f"{self!r} would sum over all their pairs. Rename them to match, or name the "
                "space's dimensions."
            )
        rules, operands = space.quadrature(like), Operands(arrays, geometry, self.element_dims)
        weights = [rule.weights for rule in rules]
        result = operands.reduce(getattr(geometry, method), space.own_dims(), weights)
        given = ["1" if geometry.transform else units.of(array) for array in arrays.values()]
        measure_units = units.product(*(rule.units for rule in rules))
        if method == "inner":
            return _label(result, arrays, None, units.product(*given, measure_units))
        # Unit strings have no half powers, so a norm has units only under a dimensionless measure.
        unit = units.shared(given[0], given[-1]) if measure_units == "1" else None
        return _label(result**0.5, arrays, None, unit)

    def _other_dims(self, f: xr.DataArray, dim: Dims) -> tuple[Hashable, ...]:
        self.require_dims("f", f)
        others = [name for name in f.dims if name not in self.element_dims]
        dims = checked_dims(dim)
        if wrong := [name for name in dims if name not in others]:
            raise ValueError(
                f"Cannot combine elements of {self!r} along {wrong[0]!r}. Choose from {others}."
            )
        return dims


@dataclass(frozen=True, repr=False)
class OneDimensionalSpace(Space):
    """A space along `dim`."""

    dim: str

    def __post_init__(self) -> None:
        dims = checked_dims(self.dim)
        if len(dims) != 1:
            raise ValueError(f"{type(self).__name__} takes one dimension, not {dims}. Name one.")
        object.__setattr__(self, "dim", dims[0])

    @property
    def element_dims(self) -> tuple[Hashable, ...]:
        """The one dimension."""
        return (self.dim,)


def _label(result: xr.Variable, arrays: _Arrays, name: Hashable, unit: str | None) -> xr.DataArray:
    """Give a result the coordinates of its operands, and their order of dimensions."""
    order = dict.fromkeys(dim for array in arrays.values() for dim in array.dims)
    dims = [dim for dim in order if dim in result.dims]
    coords = carry_coords(list(arrays.values()), dims)
    return label_array(result.transpose(*dims), coords, name, {"units": unit} if unit else {})


def checked_dims(dims: Dims) -> tuple[Hashable, ...]:
    """Read one dimension name or several as a tuple."""
    names = as_dims(dims)
    if not all(isinstance(name, Hashable) and name is not None for name in names):
        raise TypeError(f'Give dimensions by name, such as "hour" or ["lat", "lon"], not {dims!r}.')
    if len(set(names)) < len(names):
        raise ValueError(f"The dimensions {names} repeat a name. Give each once.")
    return names


def require_real(name: str, array: object) -> None:
    """Refuse anything but a DataArray of real numbers."""
    if not isinstance(array, xr.DataArray):
        raise TypeError(
            f"{name} must be an xarray.DataArray, not {type(array).__name__}. "
            "Wrap values as xr.DataArray(values, dims=...), or pick one variable of a Dataset."
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} has dtype {array.dtype}, but must hold real numbers. Convert it with astype."
        )


def valid_weights(weights: FloatArray) -> FloatArray:
    """Return float64 weights, refusing those that are negative or not finite."""
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(
            "weights must be finite and not negative. Use 0 to leave something out, "
            "for example with weights.fillna(0)."
        )
    return weights.astype(np.float64)


def _mean_weights(
    weights: xr.DataArray | ArrayLike,
    f: xr.DataArray,
    dims: Sequence[Hashable],
    element_dims: Sequence[Hashable],
) -> xr.DataArray:
    """Read the weights of a mean of `f` along `dims`: one for each element."""
    if not isinstance(weights, xr.DataArray):
        if np.ndim(weights) != len(dims):
            raise ValueError(f"weights must have one axis for each of {dims}, or be a DataArray.")
        weights = xr.DataArray(weights, dims=dims)
    require_real("weights", weights)
    if wrong := [d for d in weights.dims if d in element_dims or d not in f.dims]:
        raise ValueError(
            f"weights vary along {wrong[0]!r}. Give one weight an element of f, along {dims}."
        )
    if weights.chunks is None and not weights.to_numpy().any():
        raise ValueError("weights are all zero. Give at least one element a positive weight.")
    return weights
