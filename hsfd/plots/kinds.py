"""Which kind of plot suits a term: what ``kind=``, ``at=`` and ``with_mean=`` do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.pictures import Picture, by_name
from hsfd.plots.subdomain import FEW, Subdomain
from hsfd.results.effects import Axis, Effect
from hsfd.sbf.grids import Line

KINDS = ("line", "heatmap", "curves", "map", "shares", "ternary", "ridges")
RESPONSE_KINDS = ("shares", "ternary", "ridges")
"""The kinds that can show only a whole response, never a signed effect."""

# Of one term; and of all terms, before each is cut short.
_MOST_PANELS, _MOST_PLOTS, _MOST_MAPS = 12, 8, 20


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

    picture: Picture
    kind: str
    with_mean: bool
    coords: tuple[Coordinate, ...]
    y: int | None
    x: int

    @property
    def effect(self) -> Effect:
        """The term as it is shown."""
        return self.picture.effect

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
    slopes
        Whether a linear term is drawn as its slope, where that saves panels.
    brief
        Whether to save room, with one kind of plot for each term and two values for its panels.
    """

    pictures: Sequence[Picture]
    subdomain: Subdomain
    kind: str | None
    with_mean: bool | None
    at: Mapping[str, Any]
    rugs: Mapping[str, Sequence[float]]
    slopes: bool = True
    brief: bool = False

    @classmethod
    def of(
        cls,
        effects: Sequence[Effect],
        pictures: Sequence[Picture],
        subdomain: Subdomain,
        kind: str | None,
        with_mean: bool | None,
        at: Any,
    ) -> Self:
        """Check ``kind=`` and ``at=`` for the pictures of some of a fit's `effects`."""
        if kind is not None and kind not in KINDS:
            raise ValueError(f"There is no kind {kind!r}. Choose from {[*KINDS, 'cv']}.")
        predictors = list(dict.fromkeys(axis.name for p in pictures for axis in p.effect.axes))
        at = by_name("at", at, predictors, len(pictures))
        slopes = [p.source.name for p in pictures if p.per and p.is_straight]
        if fixed := [name for name in slopes if name in at]:
            raise ValueError(f"{fixed[0]!r} has the same slope at every value. Drop at= or per=.")
        effects = [*effects, *(picture.effect for picture in pictures)]
        rugs = {effect.axes[0].name: effect.rug for effect in effects if effect.shape[-1] > 1}
        return cls(pictures, subdomain, kind, with_mean, at, rugs)

    def page(self, axes: int) -> list[Plan]:
        """Plan the default plots, or fewer if they overflow a page; or to fill so many `axes`."""
        pictures = self.pictures

        def planned(room: int | None = None, **changes: Any) -> list[Plan]:
            return [plan for p in pictures for plan in replace(self, **changes).plans(p, room)]

        def count(plans: Sequence[Plan]) -> int:
            return sum(plan.panels for plan in plans)

        plans = planned()
        if not axes:
            most = _MOST_MAPS if plans[0].kind == "map" else _MOST_PLOTS
            plans = planned(brief=True) if len(pictures) > 1 and count(plans) > most else plans
        elif count(plans) != axes:
            room = axes // len(pictures)
            plans = planned(slopes=False)
            plans = plans if count(plans) == axes else planned(room, slopes=room == 1)
        if unused := set(self.at) - {name for plan in plans for name in plan.picked}:
            raise ValueError(
                f"{unused.pop()!r} runs along an axis of this plot, which has no use for at=. "
                "Drop it, or choose kind='curves' where the domain has one dimension."
            )
        return plans

    def plans(self, picture: Picture, room: int | None = None) -> list[Plan]:
        """Plan a term's plots; with `room`, one plot of that many panels if it can be done."""
        effect = picture.effect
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
        kind, with_mean = choices[0]
        plain = not (with_mean or picture.per or picture.reference or effect.multiplier)
        if self.slopes and picture.is_straight and plain and effect.shape[-1] > 1:
            wanted = effect.axes[0].name in self.at or self.kind == "heatmap" or kind == "line"
            if self.subdomain.plane and not wanted:
                return self.plans(picture.sloped(), room)
        plans = [self._plan(picture, kind, with_mean, room) for kind, with_mean in choices]
        return plans if room is None and plans[0].panels == 1 and not self.brief else plans[:1]

    def _suited(self, effect: Effect) -> list[str]:
        """Return the kinds that can show a term over this subdomain."""
        subdomain = self.subdomain
        if len(subdomain.plane) != 1:
            return ["map"] if subdomain.plane else ["line", "heatmap"][: len(effect.axes)]
        coord = subdomain.coords[subdomain.plane[0]]
        kinds = ["heatmap", "curves"] + ["line"] * (len(coord.positions) <= 3 * _MOST_PANELS)
        kinds += ["map"] * (subdomain.globe is not None)
        if subdomain.element == "composition":
            has_three_parts = len(coord.positions) == 3 == subdomain.domain.shape[-1]
            kinds += ["shares", "ternary"] if has_three_parts else ["shares"]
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
        if "map" in suited and len(along.positions) > FEW:
            return [("map", False)]
        if effect.shape[-1] == 1 and not many[0]:
            return [("curves", False)]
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

    def _plan(self, picture: Picture, kind: str, with_mean: bool, room: int | None) -> Plan:
        """Assign the x and y axes, and pick the values at which other predictors are shown."""
        subdomain, effect, count = self.subdomain, picture.effect, len(picture.effect.axes)
        coords = [
            *map(self._coord, effect.axes),
            *(subdomain.coords[d] for d in subdomain.domain.dims),
        ]
        plane = [count + subdomain.domain.dims.index(dim) for dim in subdomain.plane]
        y: int | None
        if kind == "map":
            y, x = plane[0] if plane[1:] else None, plane[-1]
        elif kind in ("curves", "ridges"):
            y, x = 0, plane[0]
        elif plane:
            y, x = plane[0], 0
        elif count == 2:
            fixed = [(coord.name in self.at, coord.discrete) for coord in coords[:2]]
            y, x = (0, 1) if fixed[0] > fixed[1] else (1, 0)
        else:
            y, x = None, 0

        plan = Plan(picture, kind, with_mean, tuple(coords), y, x)
        per_value = prod(len(subdomain.cells[dim]) for dim in subdomain.panelled)
        spare = None if room is None else room // per_value
        # Axes with given values go first, so that the others share what room is left.
        for k in sorted(range(count), key=lambda k: coords[k].name not in self.at):
            coord = coords[k]
            if k == 0 and effect.own_range and k in (x, y):
                coord = coords[k] = replace(coord, rug=())  # A typical cell's would mislead.
            origin = picture.origin if k == 0 else None
            if coord.name not in plan.picked:
                if kind == "line" and origin is not None and coord.holds(origin):
                    coords[k] = replace(coord, positions=np.union1d(coord.positions, origin))
                continue
            if coord.name in self.at:
                picks = _located(effect.axes[k], coord, self.at[coord.name])
            elif k == y:
                picks = coord.family(8 if kind == "ridges" else 5)
            elif spare is not None:
                picks = coord.typical(max(spare, 1))
            else:
                brief = self.brief or picture.is_straight or (kind == "map" and k == 1)
                picks = coord.typical(_MOST_PANELS if coord.discrete else 2 if brief else 4)
                if origin is not None and len(picks) > 1 and not coord.cyclic:
                    # At the reference there is nothing to see.
                    picks = coord.typical(len(picks) + 1)
                    picks = np.delete(picks, np.abs(picks - origin).argmin())
            if spare is not None and k != y:
                spare //= len(picks)
            coords[k] = replace(coord, positions=picks)
        return replace(plan, coords=tuple(coords))

    def _coord(self, axis: Axis) -> Coordinate:
        return Coordinate.of_axis(axis, self.rugs.get(axis.name, ()))


def _located(axis: Axis, coord: Coordinate, values: Any) -> FloatArray:
    """Encode the values that the user asked for, which must lie on the component's support."""
    listed = values if np.ndim(values) else [values]
    listed = [value.values[()] if hasattr(value, "dims") else value for value in listed]
    if not 0 < len(listed) <= 3 * _MOST_PANELS:
        raise ValueError(
            f"at has {len(listed)} values of {axis.name!r}. Give 1 to {3 * _MOST_PANELS}."
        )
    picks = np.array([axis.scale.locate(value) for value in listed])
    if not isinstance(line := axis.grid, Line):
        return picks
    held = picks.clip(line.lower, line.upper)
    if (outside := np.abs(picks - held) > line.slack).any():
        raise ValueError(
            f"at={listed[outside.argmax()]!r} is outside the range of {axis.name!r}. Choose from "
            f"{coord.word(coord.positions[0])} to {coord.word(coord.positions[-1])}."
        )
    return held
