"""The numbers behind each panel, read without loading the rest of a lazy fit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inference.inference import Inference
from hsfd.inference.significance import discoveries
from hsfd.inputs import units
from hsfd.plots import style
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.geography import Globe
from hsfd.plots.kinds import Plan
from hsfd.plots.subdomain import Subdomain
from hsfd.results.by_cell import own_stencil
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.sbf.grids import Line, stencil

_VALUE_NAMES: dict[str | None, str] = {"composition": "share", "density": "density"}
_LAYERS = ("estimate", "lower", "upper", "significant")
_ROUNDING = 1e-12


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
    cmap, levels
        The user's colours and colour steps, if any.
    """

    term: str
    kind: str
    panels: Sequence[Panel]
    y: Coordinate | None
    x: Coordinate
    quantity: str
    signed: bool
    globe: Globe | None
    cmap: Any = None
    levels: Any = None
    bar_below: bool = False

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

    def without_blanks(self) -> Self:
        """Leave out the panels that have no value at all, unless that is all of them."""
        drawn = [panel for panel in self.panels if not np.isnan(panel.values).all()]
        return replace(self, panels=drawn or self.panels)


def from_fit(fit: Fit, subdomain: Subdomain, plans: Sequence[Plan]) -> list[PanelGroup]:
    """Evaluate the plans. All are loaded together, as each load may reread the fit's source."""
    parts = [_parts(fit, plan) for plan in plans]
    ends = [fit._ends_of(plan.picture.source) for plan in plans]
    used = [rows.start + _used(weights) for own in parts for rows, weights in own]
    loaded = _load(fit.coefficients[None], wanted := np.unique(np.r_[*ends, *used]), subdomain)[0]
    stored = np.zeros((len(fit.coefficients), *loaded.shape[1:]))  # other rows are never touched
    stored[wanted], blank = loaded, np.where(np.isnan(loaded).all(axis=0), np.nan, 0)
    groups = []
    for plan, own, places in zip(plans, parts, ends, strict=True):
        effect, *others = (_times(weights, stored[rows]) for rows, weights in own)
        values = sum(others, _in_cells(plan, effect + blank, stored[places]))
        if plan.with_mean:
            values = subdomain.domain.geometry.project_cells(values)
        groups.append(_cut(subdomain, plan, values[None], stored[places]))
    return groups


def from_inference(
    inference: Inference, subdomain: Subdomain, plan: Plan, level: float, simultaneous: bool
) -> PanelGroup:
    """Evaluate a band. Against a reference, its dots are those of each value's contrast."""
    fit, picture, source = inference.fit, plan.picture, plan.picture.source
    cell_ends = _load(fit.coefficients[None], fit._ends_of(source), subdomain)[0]
    if source.own_range and picture.reference:
        if simultaneous:
            raise ValueError(
                f"{source.name!r} varies by cell, so its contrasts have no simultaneous band. "
                "Drop simultaneous=True or reference=."
            )
        return _cut(subdomain, plan, _contrasts(inference, subdomain, plan, level), cell_ends)
    # A simultaneous band holds over the whole grid, and so between its points.
    matrix = (picture.matrix if simultaneous else _weights(plan)).toarray()
    layers, pvalues = _band(inference, source, matrix, level, simultaneous)
    layers = _load(layers, slice(None), subdomain)
    if simultaneous and not picture.follows_cells:
        layers = np.array([_times(_interpolation(plan, plan.effect), layer) for layer in layers])
    layers = np.array([_in_cells(plan, layer, cell_ends) for layer in layers])
    layers[1:3] = np.sort(layers[1:3], axis=0)
    layers[3] = (layers[1] > 0) | (layers[2] < 0)
    if picture.follows_cells:
        layers[3] *= ~_without_data(plan, cell_ends)
    if picture.reference and not simultaneous:
        contrasts = len(matrix) if picture.origin is None else len(plan.coords[0].positions)
        marks = np.array([discoveries(p, 1 - level) for p in np.split(pvalues, contrasts)])
        layers[3] = _load(marks.reshape(1, -1, *fit.domain.shape), slice(None), subdomain)[0]
    return _cut(subdomain, plan, layers, cell_ends)


def _band(
    inference: Inference, effect: Effect, matrix: FloatArray, level: float, simultaneous: bool
) -> tuple[FloatArray, FloatArray]:
    """Return `_LAYERS` ``(4, k, *shape)``, the last left to fill, and p-values ``(k, cells)``.

    A row of the `matrix` that is zero, as at the reference, has no band and no test.
    """
    moves = np.abs(matrix).max(axis=1) > _ROUNDING
    found = inference._band(
        effect, matrix[moves if moves.any() else [0]], level, simultaneous, True
    )
    blank = np.isnan(matrix).any(axis=1, keepdims=True) | np.isnan(found["estimate"]).all(axis=0)
    layers, pvalues = np.where(blank, np.nan, np.zeros((4, 1, 1))), np.full(blank.shape, np.nan)
    if moves.any():
        layers[:3, moves], pvalues[moves] = [found[name] for name in _LAYERS[:3]], found["pvalue"]
    return layers.reshape(4, -1, *inference.fit.domain.shape), pvalues


def from_contrast(change: xr.Dataset, subdomain: Subdomain, plan: Plan) -> PanelGroup:
    """Lay out what ``Inference.contrast`` returns."""
    weights = _interpolation(plan, plan.effect)
    values = np.array([_times(weights, layer) for layer in _layers(change, subdomain)])
    return _cut(subdomain, plan, values, values[0, :0])


def _layers(change: xr.Dataset, subdomain: Subdomain) -> FloatArray:
    domain = subdomain.domain
    arrays = [change[name].transpose(..., *domain.dims).values for name in _LAYERS]
    return _load(np.reshape(arrays, (len(arrays), -1, *domain.shape)), slice(None), subdomain)


def _contrasts(inference: Inference, subdomain: Subdomain, plan: Plan, level: float) -> FloatArray:
    """Contrast each value with the reference in turn, where no one matrix serves every cell."""
    source, mesh = plan.picture.source, _mesh(plan, plan.effect)
    *values, origin = source.axes[0].scale.decode(
        np.r_[plan.coords[0].positions, plan.picture.origin]
    )
    levels = mesh[: len(mesh) // len(values), 1:].sum(axis=1).astype(int)
    with warnings.catch_warnings():  # The figure marks what lies outside a cell's range.
        warnings.filterwarnings("ignore", ".*outside their cell's range")
        changes = (inference.contrast(source.name, value, origin, level) for value in values)
        return np.hstack([_layers(change, subdomain)[:, levels] for change in changes])


def _mesh(plan: Plan, effect: Effect) -> FloatArray:
    """Return the predictors of `effect`, which are among the plan's, at every point to be drawn."""
    coords = plan.coords[: len(plan.effect.axes)]
    mesh = np.meshgrid(*(coord.positions for coord in coords), indexing="ij")
    points = {coord.name: along.ravel() for coord, along in zip(coords, mesh, strict=True)}
    return np.stack([points[axis.name] for axis in effect.axes], axis=-1)


def _interpolation(plan: Plan, effect: Effect) -> Any:
    """Return the sparse matrix from the grids of `effect` to the points to be drawn."""
    index, weight = stencil([axis.grid for axis in effect.axes], _mesh(plan, effect))
    rows, columns = np.nonzero(weight)
    places = weight[rows, columns], (rows, index[rows, columns])
    return sparse.csr_array(places, shape=(len(index), effect.points))


def _weights(plan: Plan) -> Any:
    """Return the matrix from a term's values to the points drawn, or to each cell's own grid."""
    matrix = plan.picture.matrix
    return matrix if plan.picture.follows_cells else _interpolation(plan, plan.effect) @ matrix


def _parts(fit: Fit, plan: Plan) -> list[tuple[slice, Any]]:
    """Return the rows and the weights of the term, and of the mean with its main effects."""
    parts = [(fit._rows_of(plan.picture.source), _weights(plan))]
    if plan.with_mean:
        names = {axis.name for axis in plan.effect.axes}
        mains = [effect for effect in fit.effects if set(effect.predictors) < names]
        parts += [(fit._rows_of(effect), _interpolation(plan, effect)) for effect in mains]
        mesh = _mesh(plan, plan.effect)
        parts += [(slice(0, 1), sparse.csr_array(np.ones((len(mesh), 1))))]
        if nesting := plan.effect.nesting:  # A finer factor holds the effects of its levels.
            shares = sparse.csr_array(np.array(nesting.shares)[mesh[:, 1].astype(int)])
            parts += [(fit._rows_of(fit._effect(nesting.host)), shares)]
    return parts


def _used(weights: Any) -> IntArray:
    """Return the columns that matter, and at least one, which shows the missing cells."""
    return np.unique(weights.indices) if weights.nnz else np.zeros(1, np.intp)


def _times(weights: Any, values: FloatArray) -> FloatArray:
    return np.asarray(weights @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


def _in_cells(plan: Plan, values: FloatArray, cell_ends: FloatArray) -> FloatArray:
    """Move values from each cell's own grid, if it has one, to the predictor's units."""
    picture, source = plan.picture, plan.picture.source
    if source.own_range and picture.per:
        values = values * source.stretch(cell_ends[:2])
    if not picture.follows_cells:
        return values
    ends = cell_ends[:2].reshape(2, -1)

    def at(points: FloatArray) -> FloatArray:
        everywhere = np.repeat(points[:, None], ends.shape[1], axis=1)
        matrix, _ = own_stencil(source, everywhere, ends, "auto")
        return np.asarray(matrix @ values.ravel()).reshape(-1, *values.shape[1:])

    mesh = _mesh(plan, plan.effect)
    if picture.origin is None:
        return at(mesh)
    return at(mesh) - at(np.c_[np.full(len(mesh), picture.origin), mesh[:, 1:]])


def _without_data(plan: Plan, cell_ends: FloatArray) -> BoolArray:
    """Flag the points ``(points, ...)`` out of the kernel's reach, or a step beyond the samples."""
    effect, shape = plan.effect, (-1, *[1] * (cell_ends.ndim - 1))
    if effect.own_range:
        x = _mesh(plan, effect)[:, 0].reshape(shape)
        step = (cell_ends[1] - cell_ends[0]) / effect.shape[0]
        ends = np.array([x, x if plan.picture.origin is None else 0 * x + plan.picture.origin])
        return np.asarray(((ends + step < cell_ends[0]) | (ends - step > cell_ends[1])).any(axis=0))
    reached = _interpolation(plan, effect) @ np.isin(np.arange(effect.points), effect.empty)
    empty: BoolArray = (reached > 0.5).reshape(shape)
    query, grid = effect.query(_mesh(plan, effect)), effect.axes[0].grid
    if not (effect.edges and isinstance(grid, Line)):
        return empty
    x, curves = query.values[:, 0].reshape(shape), query.curves
    if effect.own_ends:
        lower, upper = cell_ends[2 * curves], cell_ends[2 * curves + 1]
    else:
        ends = effect.edges.ends[:, curves].clip(effect.rug[0], effect.rug[-1])
        lower, upper = ends.reshape(2, *shape)
    step = np.interp(x, grid.points[1:], grid.steps)
    return np.asarray(empty | (x + step < lower) | (x - step > upper))


def _load(layers: Any, rows: IntArray | slice, subdomain: Subdomain) -> FloatArray:
    """Read some rows of ``(layers, rows, *shape)`` over the subdomain, keeping elements whole."""
    dims = subdomain.domain.dims
    outer = {dim: subdomain.cells[dim] for dim in dims[: len(dims) - subdomain.domain.element_ndim]}
    # Integers cannot clash with the names of the domain's dimensions.
    return xr.Variable((-2, -1, *dims), layers).isel({-1: rows, **outer}).to_numpy()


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
        name = plan.effect.name
        if not any(coords[k].name == name for k in named):
            words.insert(0, name)
        words.sort(key=lambda phrase: phrase.partition(" = ")[0] != name)
        words += [f"relative to {plan.picture.reference}"] * bool(plan.picture.reference)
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
    if step := plan.picture.per:
        if unit in (None, "1") or " of " in step:
            subject = f"{subject} per {step}"
        else:
            unit = f"{unit} per {step}"
    if per is None:
        return style.with_unit(f"effect on {subject}", unit)
    unit = units.product(unit, units.power(per.unit, -1)) or unit
    return style.with_unit(f"effect on {subject} per unit of {per.name}", unit)
