"""The two entry points: plan the plots, evaluate the terms, find axes and draw."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsfd.plots import compositions, lines, maps, panels, style
from hsfd.plots.cross_validation import plot_cross_validation
from hsfd.plots.kinds import KINDS, Plan, Planner
from hsfd.plots.panels import PanelGroup
from hsfd.plots.pictures import Picture
from hsfd.plots.subdomain import Subdomain
from hsfd.results.effects import Effect, in_words
from hsfd.terms.scales import TimeScale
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
_MOST_PLOTS, _MOST_MAPS = 8, 20
# The inches for a map's colour bar and latitudes, its title and longitudes, and a bar below it.
_BESIDE_MAP, _ABOUT_MAP, _BAR = 1.3, 0.45, 0.75
_MOST_SQUEEZE = 1.35
_NOTE_INCHES = 0.17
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
    reference: Any = None,
    per: Any = None,
    cmap: Any = None,
    levels: Any = None,
    projection: Any = None,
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
    reference
        The predictor value from which effects are measured, or a mapping from names to these. By
        default they are measured from their average over the samples.
    per
        Draws the slope, for a step of the predictor: a number of its units, a duration, a word
        from ``"hour"`` to ``"century"``, or a mapping from names to these.
    cmap
        A Matplotlib colour map or its name.
    levels
        The bounds of the colour steps of maps and heat maps, or about how many to have.
    projection
        A cartopy projection for the maps.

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
    if reference is not None or per is not None:
        if with_mean:
            raise ValueError(
                "reference= and per= show changes, which have no mean. Drop with_mean=."
            )
        with_mean = False
    pictures, subdomain = _pictures(fit, effects, reference, per), Subdomain.of(fit.domain, sel)
    plans = _plans(_planner(fit, pictures, subdomain, kind, with_mean, at), pictures, axes)
    figure = _draw(panels.from_fit(fit, subdomain, plans), axes, cmap, levels, projection)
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
    reference: Any = None,
    per: Any = None,
    cmap: Any = None,
    levels: Any = None,
    projection: Any = None,
) -> Figure:
    """Draw components with bands round lines, and dots on cells whose band excludes zero.

    Cells that are too small for a dot each are hatched instead.

    Parameters
    ----------
    name, kind, ax, at, sel, per, cmap, levels, projection
        As for `plot_fit`. Compositions and densities are shown as signed effects.
    level, simultaneous
        As for ``Inference.band``.
    contrast
        Two values ``(a, b)`` of the named term's predictor. Draws the change from `b` to `a`,
        with dots where it is significant under control of the false discovery rate.
    reference
        As for `plot_fit`. The bands and dots are those of each value's contrast against it.
    """
    fit = inference.fit
    effects, axes = _effects(fit, name), style.given_axes(ax)
    if kind == "cv":
        return plot_cross_validation(effects, fit.selection, axes)
    band = f"{100 * level:g}% {'simultaneous' if simultaneous else 'pointwise'} confidence band"
    rate = f"significant at a false discovery rate of {100 * (1 - level):g}%"
    pictures, subdomain = _pictures(fit, effects, reference, per), Subdomain.of(fit.domain, sel)
    if contrast is None:
        evaluate = partial(panels.from_inference, inference, level=level, simultaneous=simultaneous)
    else:
        if len(effects) > 1 or not isinstance(contrast, tuple | list) or len(contrast) != 2:
            raise ValueError("contrast needs one term and two values: plot('x', contrast=(2, 0)).")
        if simultaneous:
            raise ValueError("A contrast has no simultaneous band. Drop simultaneous=True.")
        if reference is not None or per is not None:
            raise ValueError(
                "contrast=(a, b) is already a change from b. Drop reference= and per=."
            )
        effect, (a, b) = effects[0], contrast
        evaluate = partial(panels.from_contrast, inference.contrast(effect.name, a, b, level))
        rest = effect.axes[len(effect.read_ends(a, b)[0]) :]
        pictures = [pictures[0].collapsed(f"{in_words(a)} vs {in_words(b)}", rest)]

    plans = _plans(_planner(fit, pictures, subdomain, kind, False, at), pictures, axes)
    figure = _draw([evaluate(subdomain, plan) for plan in plans], axes, cmap, levels, projection)
    if axes is None:
        drawn = {artist.get_gid() for ax in figure.axes for artist in ax.collections}
        marks = " and ".join(word for gid, word in _MARKS.items() if gid in drawn).capitalize()
        lined = any(_DRAW[plan.kind] is lines.draw_lines for plan in plans)
        tests = {
            bool(contrast or p.picture.reference) and not simultaneous
            for p in plans
            if _DRAW[p.kind] is maps.draw_maps
        }
        dots = " or, against a reference, ".join(
            rate if t else f"the {band} excludes zero" for t in sorted(tests)
        )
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


def _by_name(option: str, value: Any, names: Sequence[str], terms: int) -> Mapping[str, Any]:
    """Read an option that is a mapping by name or, for one term, a bare value."""
    if value is not None and not isinstance(value, Mapping):
        if terms > 1:
            raise ValueError(f"Name one term, or give {option} as a mapping from any of {names}.")
        value = {names[0]: value}
    if unknown := [key for key in value or {} if key not in names]:
        raise ValueError(f"{option} names {unknown[0]!r}. Choose from {names}.")
    return value or {}


def _pictures(fit: "Fit", effects: Sequence[Effect], reference: Any, per: Any) -> list[Picture]:
    """Apply ``per=`` and ``reference=``. A bare length of time serves every trend."""
    names = [effect.name for effect in effects]
    trends = [e.name for e in effects if e.key == e.name and isinstance(e.axes[0].scale, TimeScale)]
    if trends and not isinstance(per, Mapping | Real | None):
        per = dict.fromkeys(trends, per)
    pictures = {effect.name: Picture.of(fit, effect) for effect in effects}
    for name, step in _by_name("per", per, names, len(names)).items():
        pictures[name] = pictures[name].sloped(step)
    for name, value in _by_name("reference", reference, names, len(names)).items():
        pictures[name] = pictures[name].relative_to(fit, value)
    return list(pictures.values())


def _planner(
    fit: "Fit",
    pictures: Sequence[Picture],
    subdomain: Subdomain,
    kind: str | None,
    with_mean: bool | None,
    at: Any,
) -> Planner:
    """Check ``kind=`` and ``at=``."""
    if kind is not None and kind not in KINDS:
        raise ValueError(f"There is no kind {kind!r}. Choose from {[*KINDS, 'cv']}.")
    predictors = list(dict.fromkeys(axis.name for p in pictures for axis in p.effect.axes))
    at = _by_name("at", at, predictors, len(pictures))
    if sloped := [
        p.source.name for p in pictures if p.per and p.is_straight and p.source.name in at
    ]:
        raise ValueError(f"{sloped[0]!r} has the same slope at every value. Drop at= or per=.")
    effects = [*fit.effects, *(picture.effect for picture in pictures)]
    rugs = {effect.axes[0].name: effect.rug for effect in effects if effect.shape[-1] > 1}
    return Planner(subdomain, kind, with_mean, at, rugs)


def _plans(planner: Planner, pictures: Sequence[Picture], axes: list[Axes] | None) -> list[Plan]:
    """Plan the default plots, or fewer if they overflow a page, or to fit the axes given."""

    def planned(room: int | None = None, **changes: Any) -> list[Plan]:
        return [plan for p in pictures for plan in replace(planner, **changes).plans(p, room)]

    def count(plans: Sequence[Plan]) -> int:
        return sum(plan.panels for plan in plans)

    plans = planned()
    if axes is None:
        most = _MOST_MAPS if plans[0].kind == "map" else _MOST_PLOTS
        plans = planned(brief=True) if len(pictures) > 1 and count(plans) > most else plans
    elif count(plans) != len(axes):
        room = len(axes) // len(pictures)
        plans = planned(slopes=False)
        plans = plans if count(plans) == len(axes) else planned(room, slopes=room == 1)
    if unused := set(planner.at) - {name for plan in plans for name in plan.picked}:
        raise ValueError(
            f"{unused.pop()!r} runs along an axis of this plot, which has no use for at=. "
            "Drop it, or choose kind='curves' where the domain has one dimension."
        )
    return plans


def _draw(
    groups: Sequence[PanelGroup], axes: list[Axes] | None, cmap: Any, levels: Any, projection: Any
) -> Figure:
    """Draw each group of panels, in the axes given or in a new figure."""
    cmap = None if cmap is None else colormaps.get_cmap(cmap)
    is_count = isinstance(levels, int | np.integer) and levels > 1
    if not (
        levels is None
        or is_count
        or (np.ndim(levels) == 1 < len(levels) and min(np.diff(levels)) > 0)
    ):
        raise ValueError(f"levels must be a count above 1 or ascending bounds, not {levels!r}.")
    if projection is not None and (axes or not all(g.kind == "map" and g.globe for g in groups)):
        raise ValueError(
            "projection= is for a new figure of maps with latitudes and longitudes. "
            "Drop it, or drop ax=, or choose kind='map'."
        )
    groups = groups if axes else [group.without_blanks() for group in groups]
    counts = [len(group.panels) for group in groups]
    by_term = [sum(len(g.panels) for g in run) for _, run in groupby(groups, lambda g: g.term)]
    new = axes or style.new_axes(by_term, *_grid(groups, by_term, projection), projection)
    for own, group in zip(style.share_axes(new, counts), groups, strict=True):
        # Beside a lone map, a bar would push apart the columns of the other terms.
        below = axes is None and len(own) == 1 < len(new)
        quantity = group.quantity
        subject, bracket, unit = quantity.partition(" [")
        is_short = sum(style.inches(ax)[1] for ax in own[::2]) < 1
        is_common = group.kind == "map" and unit and " per " not in subject
        if axes is None and is_common and is_short and not below:
            # A short bar has room for no more than the unit.
            quantity = bracket.strip() + unit
            style.figure_of(own[0]).suptitle(style.plain(subject, 110), fontsize=style.MEDIUM)
        _DRAW[group.kind](
            own, replace(group, quantity=quantity, cmap=cmap, levels=levels, bar_below=below)
        )
        for ax, panel in zip(own, group.panels, strict=True):
            style.set_title(ax, panel.title)
            if projection is not None:
                maps.add_graticule(ax, group)
        if axes is None:
            style.drop_inner_labels(own)
    return style.figure_of(new[0])


def _grid(
    groups: Sequence[PanelGroup], counts: Sequence[int], projection: Any
) -> tuple[int, tuple[float, float]]:
    """Choose the fewest columns with which the panels fit a page, and a panel's size."""
    if groups[0].kind != "map":
        if all(not any(group.series.words) for group in groups):
            return 2 if len(groups) == 4 else 3, (2.6, 2.1)
        crowded = style.arrange(counts, 2)[1] * style.LEAST_HEIGHT > style.PAGE[1]
        return 3 if crowded or min(counts) > 4 else 2, style.PANEL
    shape = maps.map_shape(groups[0], projection) or 0.9
    for wanted in range(2 if shape < 0.7 or max(counts) == 1 else 4, 5):
        _, rows, columns = style.arrange(counts, wanted)
        lone = counts.count(1) if len(counts) > 1 else 0
        beside = 0.5 * columns if lone == len(counts) else _BESIDE_MAP * -(-columns // max(counts))
        width = min((style.PAGE[0] - beside) / columns, 3.2 / shape)
        height = width * shape + _ABOUT_MAP + _BAR * -(-lone // columns) / rows
        size = width + (beside - 0.8) / columns, height
        if rows * height <= _MOST_SQUEEZE * style.PAGE[1]:
            return columns, (size[0], min(height, (style.PAGE[1] - 0.1) / rows))
    return columns, size
