"""The numbers behind each panel, read without loading the rest of a lazy fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from hsfd.core.arrays import BoolArray, FloatArray, IntArray
from hsfd.core.grids import stencil
from hsfd.model.effects import Effect
from hsfd.plots import style
from hsfd.plots.frames import Frame
from hsfd.plots.geography import Globe
from hsfd.plots.rulers import Ruler
from hsfd.plots.views import View
from hsfd.spaces import Density, Simplex, units

if TYPE_CHECKING:
    from hsfd.model.fit import Fit

Stencil = tuple[IntArray, FloatArray]
"""For each point drawn, the stored rows that it is made from and their weights: ``(m, s)``."""


@dataclass(frozen=True, eq=False)
class Panel:
    """The values ``(y, x)`` of one set of axes, with any band and the cells to stipple."""

    title: str
    values: FloatArray
    lower: FloatArray | None = None
    upper: FloatArray | None = None
    significant: BoolArray | None = None


@dataclass(frozen=True, eq=False)
class Slice:
    """Panels that share their rulers and their scale.

    Attributes
    ----------
    y
        The vertical axis of a mesh, or what tells lines apart; None for a single line.
    quantity
        What the values are, with their unit.
    signed
        Whether zero means no effect.
    """

    term: str
    kind: str
    panels: Sequence[Panel]
    y: Ruler | None
    x: Ruler
    quantity: str
    signed: bool
    globe: Globe | None

    @property
    def series(self) -> Ruler:
        """`y`, or a stand-in with one position."""
        return self.y or Ruler.of_labels("", "", [""])

    @property
    def limits(self) -> tuple[float, float]:
        """The range of all values and bands."""
        layers = [a for p in self.panels for a in (p.values, p.lower, p.upper) if a is not None]
        finite = np.ma.masked_invalid(layers).compressed()
        return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def from_fit(fit: "Fit", frame: Frame, views: Sequence[View]) -> list[Slice]:
    """Evaluate the views. All are loaded together, as each load may reread the fit's source."""
    stencils = [_fit_stencil(fit, view) for view in views]
    rows = np.unique(np.concatenate([index.ravel() for index, _ in stencils]))
    stored = _load(fit.coefficients[None], rows, frame)
    slices = []
    for view, (index, weight) in zip(views, stencils, strict=True):
        values = _combine(stored, (np.searchsorted(rows, index), weight))
        if view.with_mean:
            values = frame.domain.geometry.project_cells(values)
        slices.append(_cut(frame, view, values))
    return slices


def from_band(band: xr.Dataset, frame: Frame, view: View) -> Slice:
    """Evaluate a view of a band. Without ``significant``, stipple where it excludes zero."""
    names = [name for name in ("estimate", "lower", "upper", "significant") if name in band]
    axes = [axis.name for axis in view.effect.axes]
    layers = band[names].to_dataarray("layer of the band").transpose(..., *axes, *frame.domain.dims)
    index, weight = _stencil(view, view.effect)
    rows = np.unique(index)
    stored = _load(layers.data.reshape(len(names), -1, *frame.domain.shape), rows, frame)
    values = _combine(stored, (np.searchsorted(rows, index), weight))
    if "significant" not in band:
        values = np.concatenate([values, [(values[1] > 0) | (values[2] < 0)]])
    return _cut(frame, view, values)


def _stencil(view: View, effect: Effect) -> Stencil:
    """Evaluate `effect`, whose axes are among the view's, at every point that the view draws."""
    rulers = view.rulers[: len(view.effect.axes)]
    mesh = np.meshgrid(*(ruler.positions for ruler in rulers), indexing="ij")
    points = {ruler.name: along.ravel() for ruler, along in zip(rulers, mesh, strict=True)}
    columns = np.stack([points[axis.name] for axis in effect.axes], axis=-1)
    return stencil([axis.grid for axis in effect.axes], columns)


def _fit_stencil(fit: "Fit", view: View) -> Stencil:
    """With the mean come the main effects of the term's predictors, such as that of its ``by``."""
    effects, names = [view.effect], {axis.name for axis in view.effect.axes}
    if view.with_mean:
        effects += [e for e in fit.effects if set(e.predictors) < names]
    parts = [_stencil(view, effect) for effect in effects]
    indices = [i + fit.rows_of(e).start for e, (i, _) in zip(effects, parts, strict=True)]
    weights = [weight for _, weight in parts]
    if view.with_mean:
        indices.append(np.zeros((len(indices[0]), 1), np.intp))
        weights.append(np.ones((len(indices[0]), 1)))
    return np.hstack(indices), np.hstack(weights)


def _load(layers: Any, rows: IntArray, frame: Frame) -> FloatArray:
    """Read from ``(layers, points, *shape)`` the given rows of the frame's whole elements."""
    dims = frame.domain.dims
    outer = {dim: frame.cells[dim] for dim in dims[: len(dims) - frame.domain.element_ndim]}
    # Integers cannot clash with the names of the domain's dimensions.
    return xr.Variable((-2, -1, *dims), layers).isel({-1: rows, **outer}).to_numpy()


def _combine(stored: FloatArray, points: Stencil) -> FloatArray:
    index, weight = points
    return np.asarray(np.einsum("lms...,ms->lm...", stored[:, index], weight))


def _cut(frame: Frame, view: View, values: FloatArray) -> Slice:
    """Deal ``(layers, points, *whole elements)`` out to panels."""
    domain, rulers = frame.domain, view.rulers
    for back, dim in enumerate(domain.space.element_dims, start=-domain.element_ndim):
        values = values.take(frame.cells[dim], axis=back)
    values = values.reshape(len(values), *(len(ruler.positions) for ruler in rulers))
    within = [view.x] if view.y is None else [view.y, view.x]
    values = np.moveaxis(values, 0, -1).transpose(*view.across, -1, *within)
    panelled = [len(view.effect.axes) + domain.dims.index(dim) for dim in frame.panelled]
    named = sorted(k for k in view.across if k < len(view.effect.axes) or k in panelled)
    panels = []
    for place in np.ndindex(values.shape[: len(view.across)]):
        where = dict(zip(view.across, place, strict=True))
        words = [rulers[k].describe(rulers[k].positions[where[k]]) for k in named]
        if not (0 in named and view.effect.key == view.effect.name):
            words.insert(0, view.effect.name)
        estimate, *band = (np.atleast_2d(layer) for layer in values[place])
        limits = (band[0], band[1], band[2] > 0.999) if band else ()
        panels.append(Panel(", ".join(words + frame.held), estimate, *limits))
    y = None if view.y is None else rulers[view.y]
    x, quantity, signed = rulers[view.x], _quantity(frame, view), not view.with_mean
    return Slice(view.effect.name, view.kind, panels, y, x, quantity, signed, frame.globe)


def _quantity(frame: Frame, view: View) -> str:
    domain, per = frame.domain, view.effect.multiplier
    standard_name = domain.attrs.get("standard_name", "").replace("_", " ")
    subject = domain.attrs.get("long_name") or standard_name or domain.name or "response"
    unit = domain.units
    if isinstance(domain.space, Simplex | Density):
        subject = "share" if isinstance(domain.space, Simplex) else "density"
    if view.with_mean:
        return style.with_unit(subject, unit) + (f" at {per.name} = 1" if per else "")
    if domain.geometry.log_ratio:
        subject, unit = f"centred log {subject}", "1"
    if per is None:
        return style.with_unit(f"effect on {subject}", unit)
    unit = units.product(unit, units.power(per.unit, -1)) or unit
    return style.with_unit(f"effect on {subject} per unit of {per.name}", unit)
