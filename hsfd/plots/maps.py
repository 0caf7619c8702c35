"""Heat maps, and maps of grids or stations, with their significant cells dotted or hatched."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs import units
from hsfd.plots import geography, style
from hsfd.plots.panels import Panel, PanelGroup
from hsfd.plots.subdomain import FEW

_MOST_VECTOR_CELLS = 500
_LEAST_DOT_SPACING = 2.0  # In points. Any closer, and dots would hide the colours.
_OUTLYING = 0.99  # The quantile at which a map's colours stop, if a few cells lie far beyond it.
_BLANK = "0.82"  # Behind missing cells, which white would confuse with no effect.


def draw_maps(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Colour each panel's cells on one scale, which centres on zero for an effect."""
    cmap, norm, extend = _colour_scale(group)
    for ax, panel in zip(axes, group.panels, strict=True):
        centres, corners, placement = _lay_out(ax, group)
        values, look = np.ma.masked_invalid(panel.values), {"cmap": cmap, "norm": norm, **placement}
        if group.y is None:
            drawn: Any = _draw_stations(ax, group, panel, look)
            continue
        drawn = ax.pcolormesh(*corners, values, rasterized=values.size > _MOST_VECTOR_CELLS, **look)
        if panel.no_data.any():
            _cover(ax, corners, panel.no_data, placement, style.VEIL)
        if panel.significant is not None:
            dark = _is_dark(drawn, panel.values)
            _mark_significant(ax, centres, corners, panel.significant, dark, placement)
    place = "legend" if group.kind != "map" else "below" if group.bar_below else "beside"
    style.colour_bar(axes, drawn, group.quantity, place, extend)


def _colour_scale(group: PanelGroup) -> tuple[Colormap, Normalize, str]:
    """Return the colours, their scale, and the ends of it beyond which some values lie."""
    values = np.concatenate([p.values[np.isfinite(p.values) & ~p.no_data] for p in group.panels])
    values = values if values.any() else np.array([-1.0, 1.0])
    cmap = colormaps.get_cmap(group.cmap or (style.SIGNED if group.signed else style.UNSIGNED))
    lower, upper = values.min(), values.max()
    if group.signed:
        bulk, reach = np.quantile(np.abs(values), [_OUTLYING, 1])
        upper = bulk if group.kind == "map" and 0 < 1.25 * bulk < reach else reach
        lower = -upper
    levels = group.levels
    if isinstance(levels, int | np.integer):
        # The user's colours may diverge from their middle, which must then be zero.
        span = [lower, upper] if group.cmap else np.clip([values.min(), values.max()], lower, upper)
        levels = MaxNLocator(int(levels), steps=[1, 2, 2.5, 5, 10]).tick_values(*span)
    if levels is not None:
        lower, upper = levels[0], levels[-1]
    extend = ("neither", "min", "max", "both")[(values.min() < lower) + 2 * (values.max() > upper)]
    if levels is None:
        return cmap, Normalize(lower, upper), extend
    if group.signed and group.cmap is None:  # White stays at zero, however the levels lie.
        middles = np.r_[lower, np.add(levels[1:], levels[:-1]) / 2, upper]
        under, *steps, over = cmap(0.5 + middles / (2 * np.abs(middles).max()))
        cmap = ListedColormap(steps).with_extremes(under=under, over=over)
    return cmap, BoundaryNorm(levels, cmap.N), extend


def _is_dark(drawn: Any, values: FloatArray) -> BoolArray:
    """Flag the values whose colour needs a white mark, by its luma."""
    return np.asarray(drawn.to_rgba(np.nan_to_num(values))[..., :3] @ [0.299, 0.587, 0.114] < 0.45)


def _draw_stations(ax: Axes, group: PanelGroup, panel: Panel, look: dict[str, Any]) -> Any:
    """Draw a disc for each station, dotted if significant and crossed if it has no data."""
    globe: Any = group.globe
    values, placement = panel.values[0], {k: look[k] for k in look.keys() & {"transform"}}
    area = np.clip(2500 / len(values), 6, 100)
    discs = ax.scatter(globe.lon, globe.lat, area, values, ec=style.INK, lw=0.3, zorder=2, **look)
    inks = np.where(_is_dark(discs, values), "white", "black")
    for flags, marker, gid in (
        (panel.significant, ".", "stipple"),
        (panel.no_data, "x", style.NO_DATA),
    ):
        if flags is not None and (own := flags[0]).any():
            mark: Any = {"marker": marker, "lw": 0.5 * (marker == "x"), "gid": gid, "zorder": 3}
            ax.scatter(
                globe.lon[own], globe.lat[own], min(area / 3, 15), inks[own], **mark, **placement
            )
    if len(values) <= FEW:
        place = placement["transform"]._as_mpl_transform(ax) if placement else ax.transData
        for word, *point in zip(group.x.words, globe.lon, globe.lat, strict=True):
            above: Any = {"xycoords": place, "textcoords": "offset points", "ha": "center"}
            ax.annotate(style.plain(word), tuple(point), (0, 7), fontsize=style.SMALL, **above)
    return discs


def map_shape(group: PanelGroup, projection: Any = None) -> float | None:
    """Return the height over the width of a map in degrees or metres, if that can be read."""
    globe, x, y = group.globe, group.x, group.series
    if globe is None:
        shape = float(np.ptp(y.edges) / np.ptp(x.edges))
        level = units.is_length(x.unit) and x.unit == y.unit and not y.downward
        return shape if level and 0.25 <= shape <= 1.6 else None
    if projection is not None:
        width, height = np.ptp(_outline(globe, projection), axis=0)
        return float(height / width)
    if globe.is_torn:
        return None
    lon, lat = _cell_corners(globe)
    return float(_aspect(globe) * np.ptp(lat) / np.ptp(lon))


def add_graticule(ax: Any, group: PanelGroup) -> None:
    """Finish cartopy's axes with what needs no download."""
    ax.set_facecolor("none" if group.y is None else _BLANK)
    ax.gridlines(color=style.INK, alpha=0.25, linewidth=0.3)


def _outline(globe: geography.Globe, projection: Any) -> FloatArray:
    """Return the corners ``(n, 2)`` of the cells that a cartopy projection can show."""
    lon, lat = _cell_corners(globe)
    points = projection.transform_points(projection.as_geodetic(), lon.ravel(), lat.ravel())[:, :2]
    limits = np.transpose([projection.x_limits, projection.y_limits])
    return np.asarray(points[np.isfinite(points).all(axis=1)].clip(*limits))


def _aspect(globe: geography.Globe) -> float:
    """Return the drawn length of a degree of latitude over that of a degree of longitude."""
    lon, lat = _cell_corners(globe)
    square = np.ptp(lon) / np.ptp(lat)
    return float(np.clip(globe.aspect, 0.25 * square, 1.6 * square))


def _lay_out(ax: Axes, group: PanelGroup) -> tuple[Sequence[FloatArray], Any, dict[str, Any]]:
    """Set up the axes. Return the cells' centres, their corners, and any cartopy transform."""
    globe, x, y = group.globe if group.kind == "map" else None, group.x, group.series
    projection: Any = getattr(ax, "projection", None)
    projected = projection is not None  # cartopy's axes, which have their own ticks and limits
    if globe is None or (globe.is_torn and not projected):
        if not projected:
            ax.set_facecolor(_BLANK)
            x.lay_along_x(ax)
            y.lay_along_y(ax)
            if map_shape(group):
                ax.set_aspect(1)
        elif x.label == "rotated longitude" and "o_lat_p" not in projection.proj4_params:
            raise ValueError(
                "The grid is rotated, and the fit does not know its pole. Fit a response opened "
                "with decode_coords='all', or pass axes with the grid's own RotatedPole projection."
            )
        return np.meshgrid(x.centres, y.centres), np.meshgrid(x.edges, y.edges), {}

    lon, lat = _cell_corners(globe)
    if projected:
        from cartopy.crs import PlateCarree

        # Cartopy's own limits would crop a grid whose sides curve.
        ax.update_datalim(_outline(globe, projection))
        return (globe.lon, globe.lat), (lon, lat), {"transform": PlateCarree()}
    for name, degrees, axis in (("longitude", lon, ax.xaxis), ("latitude", lat, ax.yaxis)):
        bins = 4 if axis is ax.yaxis or style.inches(ax)[0] > 1.6 else 2
        geography.coordinate(name, name, degrees.ravel(), bins).label_axis(axis)
        axis.set_label_text("")  # The ticks say what they are.
    ax.set(xlim=(lon.min(), lon.max()), ylim=(lat.min(), lat.max()))
    ax.set_facecolor(_BLANK if globe.lon.ndim == 2 else "none")
    # A box aspect would pin the frame, so that a later set_aspect could only pad the map.
    ax.set_aspect(_aspect(globe))
    return (globe.lon, globe.lat), (lon, lat), {}


def _cell_corners(globe: geography.Globe) -> tuple[FloatArray, FloatArray]:
    if globe.lon.ndim == 1:  # Stations get a frame with a margin.
        margin = 0.08 * max(np.ptp(globe.lon), np.ptp(globe.lat)) or 1.0
        lon, lat = (
            np.linspace(x.min() - margin, x.max() + margin, 9) for x in (globe.lon, globe.lat)
        )
        lon, lat = np.meshgrid(lon, lat.clip(-90, 90))
        return lon, lat
    return _corners(globe.lon, turn=True), _corners(globe.lat).clip(-90, 90)


def _corners(centres: FloatArray, *, turn: bool = False) -> FloatArray:
    """Return the ``(y + 1, x + 1)`` corners of cells; with `turn`, going the short way round."""
    for _ in range(2):
        steps = np.diff(centres, axis=0)
        half = ((steps + 180) % 360 - 180 if turn else steps) / 2
        centres = np.vstack([centres[0] - half[0], centres[:-1] + half, centres[-1] + half[-1]]).T
    return centres


def _mark_significant(
    ax: Axes,
    centres: Sequence[FloatArray],
    corners: Sequence[FloatArray],
    significant: BoolArray,
    dark: BoolArray,
    placement: dict[str, Any],
) -> None:
    """Dot every significant cell, or hatch them all if cells are too small for a dot each."""
    spacing = 72 * min(style.inches(ax)[::-1] / significant.shape)
    if spacing >= _LEAST_DOT_SPACING:
        x, y = (along[significant] for along in centres)
        colours = np.where(dark[significant], "white", "black").tolist()
        area = min(1.8, (spacing / 2.8) ** 2)
        ax.scatter(x, y, s=area, c=colours, linewidths=0, gid="stipple", **placement)
        return
    for colour, cells in (("black", significant & ~dark), ("white", significant & dark)):
        look = {"fc": "none", "ec": colour, "lw": 0, "hatch": "////", "gid": "hatching"}
        _cover(ax, corners, cells, placement, look)


def _cover(
    ax: Axes,
    corners: Sequence[FloatArray],
    cells: BoolArray,
    placement: dict[str, Any],
    look: dict[str, Any],
) -> None:
    """Lay hatched polygons over some cells."""
    points, rows = np.stack(corners, axis=-1), []
    # Matplotlib draws the hatch anew for every path, so the runs of cells in a row share one.
    for row in np.flatnonzero(cells.any(axis=1)):
        ends = np.flatnonzero(np.diff(cells[row], prepend=False, append=False))
        runs = (points[row : row + 2, start : stop + 1] for start, stop in ends.reshape(-1, 2))
        outlines = [np.vstack([near, far[::-1], near[:1]]) for near, far in runs]
        if placement:  # Round a pole, longitudes jump by a turn within a row.
            outlines = [np.unwrap(outline, period=360, axis=0) for outline in outlines]
        rows.append(Path.make_compound_path(*(Path(own, closed=True) for own in outlines)))
    with rc_context({"hatch.linewidth": 0.5}):
        hatching = PathCollection(rows, **look, **placement)
    hatching.set_rasterized(np.diff(cells, prepend=False).sum() / 2 > _MOST_VECTOR_CELLS)
    ax.add_collection(hatching, autolim=False)
