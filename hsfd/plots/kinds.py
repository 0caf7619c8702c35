"""Which kind of plot suits a term: what ``kind=``, ``at=`` and ``with_mean=`` do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.subdomain import FEW, Subdomain
from hsfd.results.effects import Axis, Effect

KINDS = ("line", "heatmap", "curves", "map", "shares", "ternary", "ridges")
RESPONSE_KINDS = ("shares", "ternary", "ridges")
"""The kinds that can show only a whole response, never a signed effect."""

_MOST_PANELS = 12


@dataclass(frozen=True, eq=False)
class Plan:
    """A plan for the panels that show one term in one way.

    Attributes
    ----------
    with_mean
        Whether they show the response that the term leads to, rather than its effect.
    coords
        The term's predictors at the values to be drawn, and then the domain's dimensions.
    y, x
        Which of `coords` run within a panel. Every other one runs across panels.
    """

    effect: Effect
    kind: str
    with_mean: bool
    coords: tuple[Coordinate, ...]
    y: int | None
    x: int

    @property
    def across(self) -> list[int]:
        """Which of `coords` run across panels, slowest first."""
        return [k for k in reversed(range(len(self.coords))) if k not in (self.y, self.x)]

    @property
    def picked(self) -> list[str]:
        """The predictors that are shown at chosen values, and not along their whole grid."""
        running = (self.x, self.y) if self.kind == "heatmap" else (self.x,)
        return [axis.name for k, axis in enumerate(self.effect.axes) if k not in running]

    @property
    def panels(self) -> int:
        """The number of panels."""
        return prod(len(self.coords[k].positions) for k in self.across)


@dataclass(frozen=True, eq=False)
class Planner:
    """Turns the user's options into plans.

    Attributes
    ----------
    at
        The values wanted, by predictor.
    rugs
        Where the samples were, by predictor.
    """

    subdomain: Subdomain
    kind: str | None
    with_mean: bool | None
    at: Mapping[str, Any]
    rugs: Mapping[str, Sequence[float]]

    def plans(self, effect: Effect, room: int | None = None) -> list[Plan]:
        """Plan a term's plots; with `room`, one plot of that many panels if it can be done."""
        suited = self._suited(effect)
        if self.kind is not None and self.kind not in suited:
            dims = list(self.subdomain.plane)
            raise ValueError(
                f"kind={self.kind!r} cannot show {effect.name!r} over {dims}. "
                f"Choose from {[*suited, 'cv']}, or cut the domain down with sel=."
            )
        if self.kind in RESPONSE_KINDS and self.with_mean is False:
            raise ValueError(
                f"kind={self.kind!r} shows whole responses, and has no signed effect or band. "
                f"Choose from {[kind for kind in suited if kind not in RESPONSE_KINDS]}."
            )
        choices = [(self.kind, self.kind in RESPONSE_KINDS)] if self.kind else self._usual(effect)
        if self.with_mean is not None:
            choices = list(dict.fromkeys((kind, self.with_mean) for kind, _ in choices))
        plans = [self._plan(effect, kind, with_mean, room) for kind, with_mean in choices]
        return plans if room is None and plans[0].panels == 1 else plans[:1]

    def _suited(self, effect: Effect) -> list[str]:
        """Return the kinds that can show a term over this subdomain."""
        subdomain = self.subdomain
        if len(subdomain.plane) != 1:
            return ["map"] if subdomain.plane else ["line", "heatmap"][: len(effect.axes)]
        coord = subdomain.coords[subdomain.plane[0]]
        kinds = ["heatmap", "curves"] + ["line"] * (len(coord.positions) <= 3 * _MOST_PANELS)
        if subdomain.element == "composition":
            kinds += ["shares"] + ["ternary"] * (
                len(coord.positions) == 3 == subdomain.domain.shape[-1]
            )
        return kinds + ["ridges"] * (subdomain.element == "density")

    def _usual(self, effect: Effect) -> list[tuple[str, bool]]:
        """Return the default kinds, the most telling first, and whether each adds the mean."""
        subdomain, suited = self.subdomain, self._suited(effect)
        coords = [self._coord(axis) for axis in effect.axes]
        many = [coord.discrete and len(coord.positions) > FEW for coord in coords]
        # The mean plus a coefficient, or plus a joint effect, would hide what that term says.
        alone = effect.multiplier is None and effect.key == effect.name
        whole = alone and self.with_mean is not False
        if len(subdomain.plane) == 2:
            return [("map", whole and subdomain.element == "density")]
        if not subdomain.plane:
            as_lines = any(coord.discrete or coord.name in self.at for coord in coords)
            surface = len(coords) == 2 and (many[1] or not as_lines)
            return [("heatmap" if surface else "line", False)]

        along = subdomain.coords[subdomain.plane[0]]
        if along.discrete:
            signed = ("line" if len(along.positions) <= FEW else "heatmap", False)
            if whole and "shares" in suited:
                return [("shares", True), ("ternary", True) if "ternary" in suited else signed]
            return [signed]
        plain = ("curves" if coords[0].discrete and not many[0] else "heatmap", False)
        if whole and "ridges" in suited:
            return [("ridges", True), plain]
        if whole and subdomain.element == "quantile function" and not many[0]:
            return [("curves", True), ("curves", False)]
        if coords[0].discrete:
            return [plain]
        pair = [("heatmap", False), ("curves", False)]
        return pair[::-1] if coords[0].name in self.at else pair

    def _plan(self, effect: Effect, kind: str, with_mean: bool, room: int | None) -> Plan:
        """Assign the x and y axes, and pick the values at which other predictors are shown."""
        subdomain, count = self.subdomain, len(effect.axes)
        coords = [
            *map(self._coord, effect.axes),
            *(subdomain.coords[d] for d in subdomain.domain.dims),
        ]
        plane = [count + subdomain.domain.dims.index(dim) for dim in subdomain.plane]
        y: int | None
        if kind == "map":
            y, x = plane
        elif kind in ("curves", "ridges"):
            y, x = 0, plane[0]
        elif plane:
            y, x = plane[0], 0
        elif count == 2:
            fixed = [(coord.name in self.at, coord.discrete) for coord in coords[:2]]
            y, x = (0, 1) if fixed[0] > fixed[1] else (1, 0)
        else:
            y, x = None, 0

        plan = Plan(effect, kind, with_mean, tuple(coords), y, x)
        per_value = prod(len(subdomain.cells[dim]) for dim in subdomain.panelled)
        spare = None if room is None else room // per_value
        # Axes with given values go first, so that the others share what room is left.
        for k in sorted(range(count), key=lambda k: coords[k].name not in self.at):
            coord = coords[k]
            if coord.name not in plan.picked:
                continue
            if coord.name in self.at:
                picks = _located(effect.axes[k], coord, self.at[coord.name])
            elif k == y:
                picks = coord.family(8 if kind == "ridges" else 5)
            elif spare is not None:
                picks = coord.typical(max(spare, 1))
            else:
                brief = _is_straight(effect) or (kind == "map" and k == 1)
                picks = coord.typical(_MOST_PANELS if coord.discrete else 2 if brief else 4)
            if spare is not None and k != y:
                spare //= len(picks)
            coords[k] = replace(coord, positions=picks)
        return replace(plan, coords=tuple(coords))

    def _coord(self, axis: Axis) -> Coordinate:
        return Coordinate.of_axis(axis, self.rugs.get(axis.name, ()))


def _is_straight(effect: Effect) -> bool:
    """Tell whether two panels show all of a term, as they do for a line."""
    return not effect.term.holds_at_edge


def _located(axis: Axis, coord: Coordinate, values: Any) -> FloatArray:
    """Encode the values that the user asked for, which must lie on the component's support."""
    listed = values if np.ndim(values) else [values]
    listed = [value.values[()] if hasattr(value, "dims") else value for value in listed]
    if not 0 < len(listed) <= 3 * _MOST_PANELS:
        raise ValueError(
            f"at has {len(listed)} values of {axis.name!r}. Give 1 to {3 * _MOST_PANELS}."
        )
    picks, outside = axis.held(np.array([axis.scale.locate(value) for value in listed]))
    if outside.any():
        raise ValueError(
            f"at={listed[outside.argmax()]!r} is outside the range of {axis.name!r}. Choose from "
            f"{coord.word(coord.positions[0])} to {coord.word(coord.positions[-1])}."
        )
    return picks
