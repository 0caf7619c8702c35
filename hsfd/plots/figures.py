"""The two entry points: plan the plots, evaluate the terms, find axes and draw."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsfd.inference.inference import Inference
from hsfd.plots import compositions, lines, maps, page, panels, style
from hsfd.plots.cross_validation import plot_cross_validation
from hsfd.plots.kinds import Planner
from hsfd.plots.panels import PanelGroup
from hsfd.plots.pictures import pictures_of
from hsfd.plots.subdomain import Subdomain
from hsfd.results.effects import Effect, in_words
from hsfd.results.fit import Fit
from hsfd.terms.term import Key

_DRAW: Mapping[str, Callable[[Sequence[Axes], PanelGroup], None]] = {
    "line": lines.draw_lines,
    "curves": lines.draw_lines,
    "ridges": lines.draw_ridges,
    "heatmap": maps.draw_maps,
    "map": maps.draw_maps,
    "shares": compositions.draw_shares,
    "ternary": compositions.draw_ternary,
}
_MARKS = {"stipple": "dots", "hatching": "hatching"}


def plot_fit(
    fit: Fit,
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
    effects, axes = _effects(fit, name), page.given_axes(ax)
    if kind == "cv":
        return plot_cross_validation(effects, fit.selection, axes)
    if reference is not None or per is not None:
        if with_mean:
            raise ValueError(
                "reference= and per= show changes, which have no mean. Drop with_mean=."
            )
        with_mean = False
    pictures, subdomain = pictures_of(fit, effects, reference, per), Subdomain.of(fit.domain, sel)
    plans = Planner.of(fit.effects, pictures, subdomain, kind, with_mean, at).page(len(axes or ()))
    figure = _draw(panels.from_fit(fit, subdomain, plans), axes, cmap, levels, projection)
    return figure if axes else page.captioned(figure, [])


def plot_inference(
    inference: Inference,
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
    effects, axes = _effects(fit, name), page.given_axes(ax)
    if kind == "cv":
        return plot_cross_validation(effects, fit.selection, axes)
    band = f"{100 * level:g}% {'simultaneous' if simultaneous else 'pointwise'} confidence band"
    rate = f"significant at a false discovery rate of {100 * (1 - level):g}%"
    pictures, subdomain = pictures_of(fit, effects, reference, per), Subdomain.of(fit.domain, sel)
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

    plans = Planner.of(fit.effects, pictures, subdomain, kind, False, at).page(len(axes or ()))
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
        page.captioned(figure, notes)
    return figure


def _effects(fit: Fit, name: Key | list[Key] | None) -> list[Effect]:
    names = name if isinstance(name, list) else [] if name is None else [name]
    return [fit._effect(one) for one in names] or list(fit.effects)


def _draw(
    groups: Sequence[PanelGroup], axes: list[Axes] | None, cmap: Any, levels: Any, projection: Any
) -> Figure:
    """Draw each group of panels, in the axes given or in a new figure."""
    cmap = None if cmap is None else colormaps.get_cmap(cmap)
    is_count = isinstance(levels, int | np.integer) and levels > 1
    are_bounds = np.ndim(levels) == 1 and len(levels) > 1 and min(np.diff(levels)) > 0
    if not (levels is None or is_count or are_bounds):
        raise ValueError(f"levels must be a count above 1 or ascending bounds, not {levels!r}.")
    if projection is not None and (axes or not all(g.kind == "map" and g.globe for g in groups)):
        raise ValueError(
            "projection= is for a new figure of maps with latitudes and longitudes. "
            "Drop it, or drop ax=, or choose kind='map'."
        )
    groups = groups if axes else [group.without_blanks() for group in groups]
    counts = [sum(len(g.panels) for g in run) for _, run in groupby(groups, lambda g: g.term)]
    if groups[0].kind == "map":
        grid = page.grid_of_maps(counts, maps.map_shape(groups[0], projection) or 0.9)
    else:
        grid = page.grid_of_plots(counts, has_legends=any(any(g.series.words) for g in groups))
    new = page.find_axes(axes, counts, grid, projection)
    remaining = iter(new)
    for group in groups:
        own = list(islice(remaining, len(group.panels)))
        # Beside a lone map, a bar would push apart the columns of the other terms.
        below = axes is None and len(own) == 1 < len(new)
        quantity = group.quantity
        subject, bracket, unit = quantity.partition(" [")
        is_short = sum(style.inches(ax)[1] for ax in own[::2]) < 1
        is_common = group.kind == "map" and unit and " per " not in subject
        if axes is None and is_common and is_short and not below:
            # A short bar has room for no more than the unit.
            quantity = bracket.strip() + unit
            page.figure_of(own[0]).suptitle(style.plain(subject, 110), fontsize=style.MEDIUM)
        _DRAW[group.kind](
            own, replace(group, quantity=quantity, cmap=cmap, levels=levels, bar_below=below)
        )
        for ax, panel in zip(own, group.panels, strict=True):
            style.set_title(ax, panel.title)
            if projection is not None:
                maps.add_graticule(ax, group)
        if axes is None:
            page.drop_inner_labels(own)
    return page.figure_of(new[0])
