"""Components at values that differ from cell to cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, split_evenly
from hsfd.inputs.labels import Layout
from hsfd.inputs.samples import Samples
from hsfd.inputs.units import require_same_units
from hsfd.inputs.validity import MESSAGES, storage_faults
from hsfd.messages import counted
from hsfd.problem.fields import Field, Reader
from hsfd.results.effects import Axis, Effect, refuse_unlike, report_outside
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.evaluation import Extrapolation
from hsfd.sbf.grids import Line, stencil
from hsfd.spaces.domain import Domain
from hsfd.streaming.expansion import Finish
from hsfd.streaming.whole_records import map_blocks


def own_stencil(
    effect: Effect, values: FloatArray, ends: FloatArray, extrapolate: Extrapolation
) -> tuple[Any, BoolArray]:
    """Return what evaluates a component at ``values (m, e, k)``, and which of them lie outside.

    That is a CSR matrix from ``(points, e)`` to ``(m, e)``, both flattened. `ends` is each cell's
    range ``(2, e)``, if the effect has one.
    """
    from scipy.sparse import csr_array

    (rows, count, _), values = values.shape, values.copy()
    if effect.own_range:
        values[..., 0] = cast(Line, effect.axes[0].grid).mapped(values[..., 0], *ends)
    query = effect.query(values.reshape(rows * count, -1))
    index, weight = stencil(query.grids, query.values if extrapolate == "linear" else query.held)
    outside, cell = query.outside(), np.tile(np.arange(count), rows)[:, None]
    weight *= np.where(outside & (extrapolate == "nan"), np.nan, query.scale)[:, None]
    shape, starts = (len(index), effect.points * count), np.arange(len(index) + 1) * index.shape[1]
    matrix = csr_array((weight.ravel(), (index * count + cell).ravel(), starts), shape=shape)
    if extrapolate == "auto" and query.edges and outside.any():
        beyond = query.continuation().tocoo()
        places = beyond.row, beyond.col * count + cell[beyond.row, 0]
        matrix += csr_array((beyond.data, places), shape=shape)
    return matrix, outside.reshape(rows, count)


def _evaluate(
    effect: Effect, values: FloatArray, own: FloatArray, extrapolate: Extrapolation
) -> tuple[FloatArray, BoolArray]:
    """Evaluate ``(m, e, size)``, given the component ``(points, e, size)`` and then any range."""
    matrix, outside = own_stencil(effect, values, own[effect.points :, :, 0], extrapolate)
    found = matrix @ own[: effect.points].reshape(-1, own.shape[2])
    return found.reshape(*outside.shape, -1), outside


def _report(
    outside: int, total: int, effects: Sequence[Effect], extrapolate: Extrapolation
) -> None:
    if outside:
        names = " or ".join(repr(effect.axes[0].name) for effect in effects)
        found = f"{outside:,} of {counted(total, 'value')}"
        report_outside(f"{found} lie outside their cell's range of {names}", extrapolate)


@dataclass(frozen=True, eq=False)
class _Sum:
    """Adds effects by cell to a block of predictions. A lazy one can refuse, but does not warn."""

    effects: Sequence[Effect]
    readers: Mapping[str, Reader]
    extrapolate: Extrapolation
    finish: Finish | None
    is_lazy: bool

    def __call__(self, total: FloatArray, *blocks: np.ndarray) -> FloatArray:
        *columns, coefficients = blocks
        parts = spans([effect.points + effect.own_ends for effect in self.effects])
        result, outside, left = total.copy() if self.is_lazy else total, 0, set()
        for run in split_evenly(len(total), budgets.STRIP_VALUES // total.shape[1]):
            found = {name: c[run] for name, c in zip(self.readers, columns, strict=True)}
            predictors = {name: self.readers[name](numbers) for name, numbers in found.items()}
            for name, predictor in predictors.items():
                if predictor.kind == "number" and (
                    code := storage_faults(predictor.values[:, None]).max()
                ):
                    raise ValueError(MESSAGES[code].format(name=repr(name), place="some cell"))
            beyond = np.zeros(result[run].shape[:2], bool)
            for effect, part in zip(self.effects, parts, strict=True):
                values = effect.encode(predictors).reshape(*beyond.shape, -1)
                own, flags = _evaluate(effect, values, coefficients[part], self.extrapolate)
                result[run] += own
                beyond |= flags
                left |= {effect.name} if flags.any() else set()
            outside += int(beyond.sum())
            if self.finish:
                result[run] = self.finish(result[run].reshape(-1, own.shape[2])).reshape(own.shape)
        if not self.is_lazy or self.extrapolate == "raise":
            effects = [effect for effect in self.effects if effect.name in left]
            _report(outside, total[..., 0].size, effects, self.extrapolate)
        return result


def open_fields(effects: Sequence[Effect], samples: Samples, domain: Domain) -> dict[str, Field]:
    """Lay every predictor of some effects on the domain, whether it came by cell or not."""
    fields = {}
    for name, scale in {s.name: s for effect in effects for s in effect.scales}.items():
        if name in samples.fields:
            fields[name] = Field.of(name, samples.fields[name], samples, domain).screened()
            stated = fields[name].reader.attrs.get("units")
            require_same_units(repr(name), scale.attrs.get("units"), stated)
        else:
            refuse_unlike(effects, name, samples.predictors[name])
            fields[name] = Field.repeated(samples.predictors[name], samples, domain)
    return fields


def add_effects(
    total: Any,
    effects: Sequence[Effect],
    fields: Mapping[str, Field],
    coefficients: Any,
    extrapolate: Extrapolation,
    finish: Finish | None = None,
) -> Any:
    """Add effects to flat coordinates ``(m, *shape)``, in place unless they are lazy.

    The `coefficients` hold each effect's component, followed by any range.
    """
    readers = {name: field.reader for name, field in fields.items()}
    add = _Sum(effects, readers, extrapolate, finish, not isinstance(total, np.ndarray))
    arrays, domain = [total, *(f.data for f in fields.values())], next(iter(fields.values())).domain
    return map_blocks(add, arrays, coefficients, element_ndim=domain.element_ndim)


def varies(effect: Effect, a: Any, b: Any) -> bool:
    """Tell whether either end of a contrast differs from cell to cell."""
    values = (value for end in effect.read_ends(a, b) for value in end)
    return any(isinstance(value, xr.DataArray) and value.size > 1 for value in values)


def grid_units(effect: Effect, ends: Any) -> Any:
    """Return how many units of the effect's grid one unit of the predictor is, in each cell."""
    line, (lower, upper) = cast(Line, effect.axes[0].grid), ends
    return (line.upper - line.lower) / np.where(upper > lower, upper - lower, np.inf)


def compared(effect: Effect, a: Any, b: Any, domain: Domain) -> tuple[FloatArray, tuple[Axis, ...]]:
    """Return the k places ``(2 k, elements, axes)`` of a contrast at `a` and then at `b`."""
    ends, layout = effect.read_ends(a, b), Layout("row", ("row",), (1,), xr.Coordinates())

    def located(axis: Axis, value: Any) -> FloatArray:
        if not (isinstance(value, xr.DataArray) and value.size > 1):
            return np.full(len(domain.measure), axis.scale.locate(value))
        field = Field.of(axis.name, value, layout, domain).screened()
        require_same_units(repr(axis.name), axis.scale.attrs.get("units"), value.attrs.get("units"))
        return axis.scale.encode(field.reader(np.asarray(field.data)))

    free = effect.axes[len(ends[0]) :]
    places = [
        np.column_stack([*map(located, effect.axes, end), np.tile(rest, (len(domain.measure), 1))])
        for end in ends
        for rest in product(*(axis.grid.points for axis in free))
    ]
    return np.stack(places), free


def contrast(
    effect: Effect, a: Any, b: Any, own: Any, domain: Domain, extrapolate: Extrapolation
) -> tuple[FloatArray, tuple[Axis, ...]]:
    """Return the component at `a` minus at `b`, ``(k, *shape)``, and the axes that are left."""
    places, free = compared(effect, a, b, domain)
    own = np.asarray(own).reshape(len(own), len(domain.measure), -1)
    values, outside = _evaluate(effect, places, own, extrapolate)
    _report(int(outside.sum()), outside.size, [effect], extrapolate)
    return np.subtract(*np.split(values, 2)).reshape(-1, *domain.shape), free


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
        points = (
            xr.Variable(dims, decoded.reshape(known.shape)).where(xr.Variable(dims, known)).data
        )
    points = np.broadcast_to(points, (axis.grid.size, *domain.shape))
    own = xr.Variable(dims, points, coordinate.attrs).transpose(dims[0], *domain.order)
    return result.drop_vars(axis.name).rename({axis.name: dims[0]}).assign_coords({axis.name: own})
