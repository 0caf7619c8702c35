"""The base of every space: what it must say, and the Hilbert operations that follow from it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry
from hsfd.spaces import reductions, units
from hsfd.spaces.arguments import (
    Dims,
    as_dims,
    carry_coords,
    require_real,
    sample_weights,
    valid_weights,
)
from hsfd.spaces.measure import Quadrature, multiply_out, quadrature_from_coords
from hsfd.spaces.operands import Operands
from hsfd.streaming.elements import map_elements


def _result_dtype(geometry: Geometry, *arrays: xr.DataArray) -> type:
    """Keep float32 only for plain arithmetic: a small share would underflow in it."""
    single = not geometry.log_ratio and all(array.dtype == np.float32 for array in arrays)
    return np.float32 if single else np.float64


class Space(ABC):
    """A Hilbert space whose elements lie along named dimensions of a DataArray.

    Operations broadcast over all other dimensions, refuse labels that differ, and stay lazy on
    Dask arrays, where an invalid value raises its error on computing. Plain `add`, `subtract` and
    `scale` do not look for fill values, and in L2 they check nothing, as in NumPy.
    """

    kind: ClassVar[str]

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
            c = xr.DataArray(_result_dtype(geometry, f)(c))
        require_real("c", c)
        if varying := [dim for dim in c.dims if dim in self.own_dims()]:
            raise ValueError(
                f"c varies along {varying[0]!r}, a dimension of {self!r}. "
                "Give one number for each element."
            )
        operands = Operands({"f": f, "c": c}, self.element_dims)
        dtype = _result_dtype(geometry, f, c)
        result = operands.fill(geometry.scale, geometry, dtype)
        scaled = units.product(units.of(c) or "1", units.of(f))
        return operands.label(result, f.name, self._units(geometry, f, scaled))

    def inner(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Take the inner product. L2 skips cells that either lacks; with none left it is NaN."""
        return self._measure_up({"f": f, "g": g}, reductions.product, root=False)

    def norm(self, f: xr.DataArray) -> xr.DataArray:
        """Take the root of the inner product of `f` with itself."""
        return self._measure_up({"f": f}, reductions.square, root=True)

    def distance(self, f: xr.DataArray, g: xr.DataArray) -> xr.DataArray:
        """Take the norm of the difference."""
        return self._measure_up({"f": f, "g": g}, reductions.squared_difference, root=True)

    def zero(self, like: xr.DataArray) -> xr.DataArray:
        """Give the neutral element in the shape of `like`: uniform under a log-ratio metric."""
        self.require_dims("like", like)
        geometry = self.geometry(like)
        value = geometry.decode(np.zeros(geometry.size))[0]
        dtype = _result_dtype(geometry, like)
        filled = xr.full_like(like.variable.to_base_variable(), value, dtype)
        operands = Operands({"like": like}, self.element_dims)
        return operands.label(filled, like.name, self._units(geometry, like, units.of(like)))

    def mean(
        self, f: xr.DataArray, dim: Dims, weights: xr.DataArray | ArrayLike | None = None
    ) -> xr.DataArray:
        """Average the elements along other dimensions, skipping missing ones.

        Elements count equally unless there are `weights`, of which only the ratios matter.
        """
        dims = self._other_dims(f, dim)
        arrays = {"f": f}
        if weights is not None:
            arrays["weights"] = sample_weights(weights, f, dims, self.element_dims)
        operands, geometry = Operands(arrays, self.element_dims), self.geometry(f)
        rules = []
        if weights is not None:
            laid_out = operands.lay_out(arrays["weights"].variable)
            rules = [map_elements(valid_weights, laid_out, element_ndim=0)]
        finish = partial(reductions.average, geometry)
        result = operands.sum(None, geometry, rules, over=dims, finish=finish)
        return operands.label(result, f.name, self._units(geometry, f, units.of(f)))

    def integrate(self, f: xr.DataArray, dim: Dims) -> xr.DataArray:
        """Take the Bochner integral along other dimensions, by the measure of their coordinates.

        Where an element is missing the integral is unknown, and so NaN.
        """
        dims = self._other_dims(f, dim)
        operands, geometry = Operands({"f": f}, self.element_dims), self.geometry(f)
        rules = quadrature_from_coords(f, dims)
        result = operands.sum(
            None,
            geometry,
            [operands.lay_out(rule.weights) for rule in rules],
            over=dims,
            finish=partial(reductions.integral, geometry),
            skip_missing=False,
        )
        integrated = units.product(units.of(f), *(rule.units for rule in rules))
        return operands.label(result, f.name, self._units(geometry, f, integrated))

    def measure(self, like: xr.DataArray) -> xr.DataArray:
        """Give the quadrature weights in use, over the space's dimensions."""
        self.require_dims("like", like)
        space = self.resolve(like.dims)
        rules = space.quadrature(like)
        used = {*space.own_dims(), *(dim for rule in rules for dim in rule.weights.dims)}
        weights = multiply_out(rules, {dim: n for dim, n in like.sizes.items() if dim in used})
        unit = units.product(*(rule.units for rule in rules))
        attrs = {} if unit is None else {"units": unit}
        return xr.DataArray(
            weights.data, carry_coords([like], used), weights.dims, "measure", attrs
        )

    def _operands(self, arrays: dict[str, xr.DataArray]) -> Operands:
        for name, array in arrays.items():
            self.require_dims(name, array)
        return Operands(arrays, self.element_dims)

    def _units(self, geometry: Geometry, like: xr.DataArray, plain: str | None) -> str | None:
        """Give a vector's units: `plain` arithmetic's, unless the result is normalised."""
        return self.response_units(like) if geometry.log_ratio else plain

    def _combine(self, f: xr.DataArray, g: xr.DataArray, *, subtract: bool) -> xr.DataArray:
        operands = self._operands({"f": f, "g": g})
        like = operands.template()
        geometry = self.geometry(like)
        dtype = _result_dtype(geometry, f, g)
        kernel = geometry.subtract if subtract else geometry.add
        result = operands.fill(kernel, geometry, dtype)
        unit = self._units(geometry, like, units.shared(units.of(f), units.of(g)))
        return operands.label(result, f.name if f.name == g.name else None, unit)

    def _measure_up(
        self, arrays: dict[str, xr.DataArray], kernel: Callable[..., FloatArray], *, root: bool
    ) -> xr.DataArray:
        """Reduce each element, or pair of elements, to a number."""
        operands = self._operands(arrays)
        like = operands.template()
        space, geometry = self.resolve(like.dims), self.geometry(like)
        if not any(set(space.own_dims()) <= set(array.dims) for array in arrays.values()):
            raise ValueError(
                f"f has the dimensions {arrays['f'].dims} and g has {arrays['g'].dims}, so "
                f"{self!r} would sum over all their pairs. Rename them to match, or name the "
                "space's dimensions."
            )
        rules = space.quadrature(like)
        # A geometry holds the weights of its own dimensions.
        outer = [] if self.element_dims else rules
        result = operands.sum(
            partial(kernel, geometry),
            geometry,
            [operands.lay_out(rule.weights) for rule in outer],
            over=space.own_dims(),
            finish=reductions.root_of_total if root else reductions.total,
            faults_show=kernel is not reductions.squared_difference,
        )
        given = ["1" if geometry.log_ratio else units.of(array) for array in arrays.values()]
        measure_units = units.product(*(rule.units for rule in rules))
        if not root:
            return operands.label(result, None, units.product(*given, measure_units))
        # Unit strings have no half powers, so a norm has units only under a dimensionless measure.
        unit = units.shared(given[0], given[-1]) if measure_units == "1" else None
        return operands.label(result, None, unit)

    def _other_dims(self, f: xr.DataArray, dim: Dims) -> tuple[Hashable, ...]:
        self.require_dims("f", f)
        others = [name for name in f.dims if name not in self.element_dims]
        dims = as_dims(dim)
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
        dims = as_dims(self.dim)
        if len(dims) != 1:
            raise ValueError(f"{type(self).__name__} takes one dimension, not {dims}. Name one.")
        object.__setattr__(self, "dim", dims[0])

    @property
    def element_dims(self) -> tuple[Hashable, ...]:
        """The one dimension."""
        return (self.dim,)
