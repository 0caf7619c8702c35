"""Which kind of plot suits a term, and the role that each of its axes plays in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.model.effects import Axis, Effect
from hsfd.plots.frames import FEW, Frame
from hsfd.plots.rulers import Ruler
from hsfd.spaces import Density, Quantiles, Simplex

KINDS = ("line", "heatmap", "curves", "map", "shares", "ternary", "ridges")
RESPONSE_KINDS = ("shares", "ternary", "ridges")
"""The kinds that can show only a whole response, never a signed effect."""

_MOST_PANELS = 12


@dataclass(frozen=True, eq=False)
class View:
    """A plan for the panels that show one term in one way.

    Attributes
    ----------
    with_mean
        Whether they show the response that the term leads to, rather than its effect.
    rulers
        The term's axes at the positions to be drawn, and then the frame's, in the domain's order.
    y, x
        Which of `rulers` run within a panel. Every other one runs across panels.
    """

    effect: Effect
    kind: str
    with_mean: bool
    rulers: tuple[Ruler, ...]
    y: int | None
    x: int

    @property
    def across(self) -> list[int]:
        """Which of `rulers` run across panels, slowest first."""
        return [k for k in reversed(range(len(self.rulers))) if k not in (self.y, self.x)]

    @property
    def picked(self) -> list[str]:
        """The predictors that are shown at chosen values, and not along their whole grid."""
        running = (self.x, self.y) if self.kind == "heatmap" else (self.x,)
        return [axis.name for k, axis in enumerate(self.effect.axes) if k not in running]

    @property
    def panels(self) -> int:
        """The number of panels."""
        return prod(len(self.rulers[k].positions) for k in self.across)


@dataclass(frozen=True, eq=False)
class Planner:
    """Turns the user's options into views.

    Attributes
    ----------
    at
        The values wanted, by predictor.
    rugs
        Where the samples were, by predictor.
    """

    frame: Frame
    kind: str | None
    with_mean: bool | None
    at: Mapping[str, Any]
    rugs: Mapping[str, Sequence[float]]

    def views(self, effect: Effect, room: int | None = None) -> list[View]:
        """Plan a term's views; with `room`, one view of that many panels if it can be done."""
        suited = self._suited(effect)
        if self.kind is not None and self.kind not in suited:
            raise ValueError(
                f"kind={self.kind!r} cannot show {effect.name!r} over {list(self.frame.plane)}. "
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
        views = [self._view(effect, kind, with_mean, room) for kind, with_mean in choices]
        return views if room is None and views[0].panels == 1 else views[:1]

    def _suited(self, effect: Effect) -> list[str]:
        frame, space = self.frame, self.frame.domain.space
        if len(frame.plane) != 1:
            return ["map"] if frame.plane else ["line", "heatmap"][: len(effect.axes)]
        ruler = frame.rulers[frame.plane[0]]
        kinds = ["heatmap", "curves"] + ["line"] * (len(ruler.positions) <= 3 * _MOST_PANELS)
        if frame.is_element and isinstance(space, Simplex):
            kinds += ["shares"] + ["ternary"] * (
                len(ruler.positions) == 3 == frame.domain.shape[-1]
            )
        return kinds + ["ridges"] * (frame.is_element and isinstance(space, Density))

    def _usual(self, effect: Effect) -> list[tuple[str, bool]]:
        """Return the default kinds, the most telling first, and whether each adds the mean."""
        frame, space, suited = self.frame, self.frame.domain.space, self._suited(effect)
        rulers = [self._ruler(axis) for axis in effect.axes]
        many = [ruler.discrete and len(ruler.positions) > FEW for ruler in rulers]
        # The mean plus a coefficient, or plus a joint effect, would hide what that term says.
        alone = effect.multiplier is None and effect.key == effect.name
        whole = frame.is_element and alone and self.with_mean is not False
        if len(frame.plane) == 2:
            return [("map", whole and isinstance(space, Density))]
        if not frame.plane:
            sliced = any(ruler.discrete or ruler.name in self.at for ruler in rulers)
            surface = len(rulers) == 2 and (many[1] or not sliced)
            return [("heatmap" if surface else "line", False)]

        along = frame.rulers[frame.plane[0]]
        if along.discrete:
            signed = ("line" if len(along.positions) <= FEW else "heatmap", False)
            if whole and "shares" in suited:
                return [("shares", True), ("ternary", True) if "ternary" in suited else signed]
            return [signed]
        plain = ("curves" if rulers[0].discrete and not many[0] else "heatmap", False)
        if whole and "ridges" in suited:
            return [("ridges", True), plain]
        if whole and isinstance(space, Quantiles) and not many[0]:
            return [("curves", True), ("curves", False)]
        if rulers[0].discrete:
            return [plain]
        pair = [("heatmap", False), ("curves", False)]
        return pair[::-1] if rulers[0].name in self.at else pair

    def _view(self, effect: Effect, kind: str, with_mean: bool, room: int | None) -> View:
        frame, count = self.frame, len(effect.axes)
        rulers = [*map(self._ruler, effect.axes), *(frame.rulers[d] for d in frame.domain.dims)]
        plane = [count + frame.domain.dims.index(dim) for dim in frame.plane]
        y: int | None
        if kind == "map":
            y, x = plane
        elif kind in ("curves", "ridges"):
            y, x = 0, plane[0]
        elif plane:
            y, x = plane[0], 0
        elif count == 2:
            fixed = [(ruler.name in self.at, ruler.discrete) for ruler in rulers[:2]]
            y, x = (0, 1) if fixed[0] > fixed[1] else (1, 0)
        else:
            y, x = None, 0

        view = View(effect, kind, with_mean, tuple(rulers), y, x)
        spare = None if room is None else room // prod(len(frame.cells[d]) for d in frame.panelled)
        # Axes with given values go first, so that the others share what room is left.
        for k in sorted(range(count), key=lambda k: rulers[k].name not in self.at):
            ruler = rulers[k]
            if ruler.name not in view.picked:
                continue
            if ruler.name in self.at:
                picks = _located(effect.axes[k], ruler, self.at[ruler.name])
            elif k == y:
                picks = ruler.family(8 if kind == "ridges" else 5)
            elif spare is not None:
                picks = ruler.typical(max(spare, 1))
            else:
                brief = effect.term.kind == "linear" or (kind == "map" and k == 1)
                picks = ruler.typical(_MOST_PANELS if ruler.discrete else 2 if brief else 4)
            if spare is not None and k != y:
                spare //= len(picks)
            rulers[k] = replace(ruler, positions=picks)
        return replace(view, rulers=tuple(rulers))

    def _ruler(self, axis: Axis) -> Ruler:
        return Ruler.of_axis(axis, self.rugs.get(axis.name, ()))


def _located(axis: Axis, ruler: Ruler, values: Any) -> FloatArray:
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
            f"{ruler.word(ruler.positions[0])} to {ruler.word(ruler.positions[-1])}."
        )
    return picks
