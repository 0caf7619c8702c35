"""The numbers behind each panel, read without loading the rest of a lazy fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.plots import style
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.geography import Globe
from hsfd.plots.kinds import Plan
from hsfd.plots.subdomain import Subdomain
from hsfd.results.effects import Effect
from hsfd.sbf.grids import Line, stencil
from hsfd.spaces import units

if TYPE_CHECKING:
    from hsfd.results.fit import Fit

_VALUE_NAMES: dict[str | None, str] = {"composition": "share", "density": "density"}

Stencil = tuple[IntArray, FloatArray]
"""Interpolation: for each of m points, s rows of coefficients and their weights, ``(m, s)``."""


@dataclass(frozen=True, eq=False)
class Panel:
    """The values ``(y, x)`` of one set of axes, which have no data, any band and its dots."""

    title: str
    values: FloatArray
    no_data: BoolArray
    lower: FloatArray | None = None
    upper: FloatArray | None = None
    significant: BoolArray | None = None


@dataclass(frozen=True, eq=False)
class PanelGroup:
    """Panels that share their coordinates and their range of values.

    Attributes
    ----------
    y
        The vertical axis of a map, or what tells lines apart; None for a single line.
    quantity
        What the values are, with their unit.
    signed
        Whether zero means no effect.
    """

    term: str
    kind: str
    panels: Sequence[Panel]
    y: Coordinate | None
    x: Coordinate
    quantity: str
    signed: bool
    globe: Globe | None

    @property
    def series(self) -> Coordinate:
        """`y`, or a stand-in with one position."""
        return self.y or Coordinate.of_labels("", "", [""])

    @property
    def limits(self) -> tuple[float, float]:
        """The range of all values and bands."""
        layers = [a for p in self.panels for a in (p.values, p.lower, p.upper) if a is not None]
        finite = np.ma.masked_invalid(layers).compressed()
        return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def from_fit(fit: "Fit", subdomain: Subdomain, plans: Sequence[Plan]) -> list[PanelGroup]:
    """Evaluate the plans. All are loaded together, as each load may reread the fit's source."""
    stencils = [_fit_stencil(fit, plan) for plan in plans]
    ranges = [np.r_[fit._ends_of(plan.effect)] for plan in plans]
    rows = np.unique(np.concatenate([*ranges, *(index.ravel() for index, _ in stencils)]))
    stored = _load(fit.coefficients[None], rows, subdomain)
    groups = []
    for plan, points, own in zip(plans, stencils, ranges, strict=True):
        values = _interpolate(stored, rows, points)
        if plan.with_mean:
            values = subdomain.domain.geometry.project_cells(values)
        groups.append(_cut(subdomain, plan, values, stored[0, np.searchsorted(rows, own)]))
    return groups


def from_band(fit: "Fit", band: xr.Dataset, subdomain: Subdomain, plan: Plan) -> PanelGroup:
    """Evaluate a band. Without ``significant``, that is wherever it excludes zero."""
    names = [name for name in ("estimate", "lower", "upper", "significant") if name in band]
    axes = [axis.name for axis in plan.effect.axes]
    layers = (
        band[names].to_dataarray("layer of the band").transpose(..., *axes, *subdomain.domain.dims)
    )
    index, weight = _stencil(plan, plan.effect)
    rows = np.unique(index)
    stored = _load(layers.data.reshape(len(names), -1, *subdomain.domain.shape), rows, subdomain)
    values = _interpolate(stored, rows, (index, weight))
    if "significant" not in band:
        values = np.concatenate([values, [(values[1] > 0) | (values[2] < 0)]])
    own = np.r_[fit._ends_of(plan.effect)] if plan.effect.own_ends else np.arange(0)
    return _cut(subdomain, plan, values, _load(fit.coefficients[None], own, subdomain)[0])


def _mesh(plan: Plan, effect: Effect) -> FloatArray:
    """Return the predictors of `effect`, which are among the plan's, at every point to be drawn."""
    coords = plan.coords[: len(plan.effect.axes)]
    mesh = np.meshgrid(*(coord.positions for coord in coords), indexing="ij")
    points = {coord.name: along.ravel() for coord, along in zip(coords, mesh, strict=True)}
    return np.stack([points[axis.name] for axis in effect.axes], axis=-1)


def _stencil(plan: Plan, effect: Effect) -> Stencil:
    return stencil([axis.grid for axis in effect.axes], _mesh(plan, effect))


def _without_data(plan: Plan, cell_ends: FloatArray) -> BoolArray:
    """Flag the points ``(points, ...)`` out of the kernel's reach, or a step beyond the samples."""
    effect, shape = plan.effect, (-1, *[1] * (cell_ends.ndim - 1))
    index, weight = _stencil(plan, effect)
    empty = (np.vecdot(np.isin(index, effect.empty), weight) > 0.5).reshape(shape)
    query, grid = effect.query(_mesh(plan, effect)), effect.axes[0].grid
    if not (effect.edges and isinstance(grid, Line)):
        return empty
    x, curves = query.values[:, 0], query.curves
    lower, upper = (
        effect.edges.ends[:, curves].clip(effect.rug[0], effect.rug[-1]).reshape(2, *shape)
    )
    if effect.own_ends:
        lower, upper = cell_ends[2 * curves], cell_ends[2 * curves + 1]
    step = np.interp(x, grid.points[1:], grid.steps)
    return np.asarray(
        empty | ((x + step).reshape(shape) < lower) | ((x - step).reshape(shape) > upper)
    )


def _fit_stencil(fit: "Fit", plan: Plan) -> Stencil:
    """Interpolate a fit's coefficients. The mean brings the main effects, such as a ``by``'s."""
    effects, names = [plan.effect], {axis.name for axis in plan.effect.axes}
    if plan.with_mean:
        effects += [e for e in fit.effects if set(e.predictors) < names]
    parts = [_stencil(plan, effect) for effect in effects]
    indices = [i + fit._rows_of(e).start for e, (i, _) in zip(effects, parts, strict=True)]
    weights = [weight for _, weight in parts]
    if plan.with_mean:
        indices.append(np.zeros((len(indices[0]), 1), np.intp))
        weights.append(np.ones((len(indices[0]), 1)))
    return np.hstack(indices), np.hstack(weights)


def _load(layers: Any, rows: IntArray, subdomain: Subdomain) -> FloatArray:
    """Read some rows of ``(layers, rows, *shape)`` over the subdomain, keeping elements whole."""
    dims = subdomain.domain.dims
    outer = {dim: subdomain.cells[dim] for dim in dims[: len(dims) - subdomain.domain.element_ndim]}
    # Integers cannot clash with the names of the domain's dimensions.
    return xr.Variable((-2, -1, *dims), layers).isel({-1: rows, **outer}).to_numpy()


def _interpolate(stored: FloatArray, rows: IntArray, points: Stencil) -> FloatArray:
    """Interpolate between the `rows` that were loaded."""
    index, weight = np.searchsorted(rows, points[0]), points[1]
    return np.asarray(np.einsum("lms...,ms->lm...", stored[:, index], weight))


def _cut(subdomain: Subdomain, plan: Plan, values: FloatArray, cell_ends: FloatArray) -> PanelGroup:
    """Split ``(layers, points, ...)`` into panels. The layers are the estimate and any band."""
    domain, coords = subdomain.domain, plan.coords
    values = np.concatenate([values, [_without_data(plan, cell_ends) & ~np.isnan(values[0])]])
    for back, dim in enumerate(domain.space.element_dims, start=-domain.element_ndim):
        values = values.take(subdomain.cells[dim], axis=back)
    values = values.reshape(len(values), *(len(coord.positions) for coord in coords))
    within = [plan.x] if plan.y is None else [plan.y, plan.x]
    values = np.moveaxis(values, 0, -1).transpose(*plan.across, -1, *within)
    panelled = [len(plan.effect.axes) + domain.dims.index(dim) for dim in subdomain.panelled]
    named = sorted(k for k in plan.across if k < len(plan.effect.axes) or k in panelled)
    panels = []
    for place in np.ndindex(values.shape[: len(plan.across)]):
        where = dict(zip(plan.across, place, strict=True))
        words = [coords[k].describe(coords[k].positions[where[k]]) for k in named]
        if not (0 in named and plan.effect.key == plan.effect.name):
            words.insert(0, plan.effect.name)
        estimate, *band, no_data = (np.atleast_2d(layer) for layer in values[place])
        limits = (band[0], band[1], band[2] > 0.999) if band else ()
        panels.append(
            Panel(", ".join(words + subdomain.fixed_labels), estimate, no_data > 0, *limits)
        )
    y = None if plan.y is None else coords[plan.y]
    x, quantity, signed = coords[plan.x], _quantity(subdomain, plan), not plan.with_mean
    return PanelGroup(plan.effect.name, plan.kind, panels, y, x, quantity, signed, subdomain.globe)


def _quantity(subdomain: Subdomain, plan: Plan) -> str:
    """Say what the values are, with their unit."""
    domain, per = subdomain.domain, plan.effect.multiplier
    standard_name = domain.attrs.get("standard_name", "").replace("_", " ")
    subject = domain.attrs.get("long_name") or standard_name or domain.name or "response"
    unit = domain.units
    subject = _VALUE_NAMES.get(domain.space.element, subject)
    if plan.with_mean:
        return style.with_unit(subject, unit) + (f" at {per.name} = 1" if per else "")
    if transform := domain.geometry.transform:
        subject, unit = f"{transform.name} {subject}", "1"
    if per is None:
        return style.with_unit(f"effect on {subject}", unit)
    unit = units.product(unit, units.power(per.unit, -1)) or unit
    return style.with_unit(f"effect on {subject} per unit of {per.name}", unit)
