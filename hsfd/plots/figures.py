"""The two entry points: plan the plots, evaluate the terms, find axes and draw."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsfd.plots import compositions, lines, maps, panels, style
from hsfd.plots.cross_validation import plot_cross_validation
from hsfd.plots.kinds import KINDS, Plan, Planner
from hsfd.plots.panels import PanelGroup
from hsfd.plots.pictures import picture, pictured
from hsfd.plots.subdomain import Subdomain
from hsfd.results.effects import Axis, Effect, in_words
from hsfd.sbf.grids import Levels
from hsfd.terms.scales import LevelScale
from hsfd.terms.term import Key

if TYPE_CHECKING:
    from hsfd.inference.inference import Inference
    from hsfd.results.fit import Fit

_DRAW: Mapping[str, Callable[[Sequence[Axes], PanelGroup], None]] = {
    "line": lines.draw_lines,
    "curves": lines.draw_lines,
    "ridges": lines.draw_ridges,
    "heatmap": maps.draw_maps,
    "map": maps.draw_maps,
    "shares": compositions.draw_shares,
    "ternary": compositions.draw_ternary,
}
_NOTE_INCHES = 0.2
_MARKS = {"stipple": "dots", "hatching": "hatching"}


def plot_fit(
    fit: "Fit",
    name: Key | list[Key] | None = None,
    *,
    kind: str | None = None,
    ax: Any = None,
    at: Any = None,
    sel: Mapping[Hashable, Any] | None = None,
    with_mean: bool | None = None,
) -> Figure:
    """Draw a fit's components, and return the figure without showing it.

    Parameters
    ----------
    name
        A term, a list of terms, or None for all.
    kind
        ``"line"``, ``"heatmap"``, ``"curves"``, ``"map"``, ``"shares"``, ``"ternary"``,
        ``"ridges"``, or ``"cv"`` for the cross-validation error by bandwidth. By default it
        follows the space and the domain.
    ax
        Axes to draw in, one for each panel. They may be cartopy's.
    at
        The predictor values that get a curve, a ridge or a panel: one, a list, or a mapping from
        predictor names to these. By default they span the samples.
    sel
        A label, a list or a slice for any dimension of the domain. Numbers take the nearest.
    with_mean
        Whether to add the intercept and show a response instead of an effect.

    Examples
    --------
    >>> import hsfd
    >>> data = hsfd.datasets.load_curves(200)
    >>> fit = data.demand.hsbf.fit(data[["temperature"]])
    >>> figure = fit.plot("temperature", kind="curves", at=[5, 15, 25])
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['5', '15', '25']
    """
    effects, axes = _effects(fit, name), style.given_axes(ax)
    if kind == "cv":
        return plot_cross_validation(effects, fit.selection, axes)
    fit, effects = pictured(fit, effects)
    subdomain = Subdomain.of(fit.domain, sel)
    plans = _plans(_planner(fit, effects, subdomain, kind, with_mean, at), effects, axes)
    figure = _draw(panels.from_fit(fit, subdomain, plans), axes)
    return figure if axes else _captioned(figure, [])


def plot_inference(
    inference: "Inference",
    name: Key | list[Key] | None = None,
    *,
    kind: str | None = None,
    ax: Any = None,
    at: Any = None,
    sel: Mapping[Hashable, Any] | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    contrast: tuple[Any, Any] | None = None,
) -> Figure:
    """Draw components with bands round lines, and dots on cells whose band excludes zero.

    Cells that are too small for a dot each are hatched instead.

    Parameters
    ----------
    name, kind, ax, at, sel
        As for `plot_fit`. Compositions and densities are shown as signed effects.
    level, simultaneous
        As for ``Inference.band``.
    contrast
        Two values ``(a, b)`` of the named term's predictor. Draws the change from `b` to `a`,
        with dots where it is significant under control of the false discovery rate.
    """
    fit = inference.fit
    effects, axes = _effects(fit, name), style.given_axes(ax)
    if kind == "cv":
        return plot_cross_validation(effects, fit.selection, axes)
    band = f"{100 * level:g}% {'simultaneous' if simultaneous else 'pointwise'} confidence band"
    if contrast is None:
        bands = {e.name: inference._band(e, picture(fit, e), level, simultaneous) for e in effects}
        fit, effects = pictured(fit, effects)
        dots = f"the {band} excludes zero"
    else:
        if len(effects) > 1 or not isinstance(contrast, tuple | list) or len(contrast) != 2:
            raise ValueError("contrast needs one term and two values: plot('x', contrast=(2, 0)).")
        if simultaneous:
            raise ValueError("A contrast has no simultaneous band. Drop simultaneous=True.")
        effect, (a, b) = effects[0], contrast
        change = inference.contrast(effect.name, a, b, level)
        axis = Axis(LevelScale(effect.name, (f"{in_words(a)} vs {in_words(b)}",)), Levels(1))
        effects = [replace(effect, axes=(axis, *effect.contrast(a, b)[1]), edges=None, empty=())]
        bands = {effect.name: change.drop_vars(axis.name, errors="ignore").expand_dims(axis.name)}
        dots = f"significant at a false discovery rate of {100 * (1 - level):g}%"

    subdomain = Subdomain.of(fit.domain, sel)
    plans = _plans(_planner(fit, effects, subdomain, kind, False, at), effects, axes)
    figure = _draw([panels.from_band(fit, bands[p.effect.name], subdomain, p) for p in plans], axes)
    if axes is None:
        drawn = {artist.get_gid() for ax in figure.axes for artist in ax.collections}
        marks = " and ".join(word for gid, word in _MARKS.items() if gid in drawn).capitalize()
        lined = any(_DRAW[plan.kind] is lines.draw_lines for plan in plans)
        notes = [f"Shading and bars: {band}."] * lined + [f"{marks}: {dots}."] * bool(marks)
        _captioned(figure, notes)
    return figure


def _captioned(figure: Figure, notes: list[str]) -> Figure:
    """Write the notes under a figure, with one on any part that has no data."""
    if figure.findobj(lambda artist: artist.get_gid() == style.NO_DATA):
        notes = [*notes, "Dashed lines and pale, crossed areas have no data behind them."]
    if notes:
        figure.supxlabel("\n".join(notes), fontsize=style.SMALL)
        # Maps cannot shrink to make room, and would push their titles off the page.
        figure.set_figheight(figure.get_figheight() + _NOTE_INCHES * len(notes))
    return figure


def _effects(fit: "Fit", name: Key | list[Key] | None) -> list[Effect]:
    names = name if isinstance(name, list) else [] if name is None else [name]
    return [fit._effect(one) for one in names] or list(fit.effects)


def _planner(
    fit: "Fit",
    effects: Sequence[Effect],
    subdomain: Subdomain,
    kind: str | None,
    with_mean: bool | None,
    at: Any,
) -> Planner:
    """Check ``kind=`` and ``at=``."""
    if kind is not None and kind not in KINDS:
        raise ValueError(f"There is no kind {kind!r}. Choose from {[*KINDS, 'cv']}.")
    predictors = list(dict.fromkeys(axis.name for effect in effects for axis in effect.axes))
    if at is not None and not isinstance(at, Mapping):
        if len(effects) > 1:
            raise ValueError(f"Name one term, or give at as a mapping from any of {predictors}.")
        at = {predictors[0]: at}
    if unknown := [key for key in at or {} if key not in predictors]:
        raise ValueError(f"at names {unknown[0]!r}. Choose from {predictors}.")
    rugs = {effect.axes[0].name: effect.rug for effect in fit.effects}
    return Planner(subdomain, kind, with_mean, at or {}, rugs)


def _plans(planner: Planner, effects: Sequence[Effect], axes: list[Axes] | None) -> list[Plan]:
    """Plan the default plots, or else one a term that fits the axes given."""
    plans = [plan for effect in effects for plan in planner.plans(effect)]
    if axes is not None and len(axes) != sum(plan.panels for plan in plans):
        plans = [planner.plans(effect, len(axes) // len(effects))[0] for effect in effects]
    if unused := set(planner.at) - {name for plan in plans for name in plan.picked}:
        raise ValueError(
            f"{unused.pop()!r} runs along an axis of this plot, which has no use for at=. "
            "Drop it, or choose kind='curves' where the domain has one dimension."
        )
    return plans


def _draw(groups: Sequence[PanelGroup], axes: list[Axes] | None) -> Figure:
    """Draw each group of panels, in the axes given or in a new figure."""
    counts = [len(group.panels) for group in groups]
    by_term = [sum(len(g.panels) for g in run) for _, run in groupby(groups, lambda g: g.term)]
    shared = style.share_axes(axes or style.new_axes(by_term, *_grid(groups)), counts)
    for own, group in zip(shared, groups, strict=True):
        _DRAW[group.kind](own, group)
        for ax, panel in zip(own, group.panels, strict=True):
            style.set_title(ax, panel.title)
        if axes is None:
            style.drop_inner_labels(own)
    return style.figure_of(shared[0][0])


def _grid(groups: Sequence[PanelGroup]) -> tuple[int, tuple[float, float]]:
    """Choose the number of columns and the size of a panel."""
    if groups[0].kind != "map":
        bare = all(group.y is None for group in groups)
        return (3 if len(groups) != 4 else 2, (2.8, 2.4)) if bare else (2, style.PANEL)
    shape = maps.map_shape(groups[0]) or 0.9
    most = max(len(group.panels) for group in groups)
    columns, width = (2, 4.0) if most == 1 or (shape < 0.6 and most <= 7) else (4, 2.3)
    if most == len(groups) == 1 and shape < 0.6:
        width = 6.5
    return columns, (width, 0.85 * width * shape + 0.65)
