"""Heat maps and maps, with their significant cells dotted or hatched."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize

from hsfd.arrays import BoolArray, FloatArray
from hsfd.plots import geography, style
from hsfd.plots.panels import PanelGroup
from hsfd.spaces import units

_MOST_VECTOR_CELLS = 500
_LEAST_DOT_SPACING = 2.0  # In points. Any closer, and dots would hide the colours.
_BLANK = "0.82"  # Behind missing cells, which white would confuse with no effect.


def draw_maps(axes: Sequence[Axes], group: PanelGroup) -> None:
    """Colour each panel's cells on one scale, which centres on zero for an effect."""
    estimates = np.ma.masked_invalid([panel.values for panel in group.panels]).compressed()
    reach = np.abs(estimates).max(initial=0) or 1.0
    norm = Normalize(-reach, reach) if group.signed else Normalize(*group.limits)
    for ax, panel in zip(axes, group.panels, strict=True):
        centres, corners, placement = _lay_out(ax, group)
        mesh = ax.pcolormesh(
            *corners,
            np.ma.masked_invalid(panel.values),
            cmap=style.SIGNED if group.signed else style.UNSIGNED,
            norm=norm,
            rasterized=panel.values.size > _MOST_VECTOR_CELLS,
            **placement,
        )
        if panel.no_data.any():
            _cover(ax, corners, panel.no_data, placement, style.VEIL)
        if panel.significant is not None:
            dark = np.abs(panel.values) > 0.65 * reach
            _mark_significant(ax, centres, corners, panel.significant, dark, placement)
    style.colour_bar(axes, mesh, group.quantity, as_legend=group.kind != "map")


def map_shape(group: PanelGroup) -> float | None:
    """Return the height over the width of a map in degrees or metres, if that can be read."""
    globe, x, y = group.globe, group.x, group.series
    if globe is None:
        shape = float(np.ptp(y.edges) / np.ptp(x.edges))
        level = units.is_length(x.unit) and x.unit == y.unit and not y.downward
        return shape if level and 0.25 <= shape <= 1.6 else None
    if globe.is_torn:
        return None
    lon, lat = _cell_corners(globe)
    return float(_aspect(globe) * np.ptp(lat) / np.ptp(lon))


def _aspect(globe: geography.Globe) -> float:
    """Return the drawn length of a degree of latitude over that of a degree of longitude."""
    lon, lat = _cell_corners(globe)
    square = np.ptp(lon) / np.ptp(lat)
    return float(np.clip(globe.aspect, 0.25 * square, 1.6 * square))


def _lay_out(ax: Axes, group: PanelGroup) -> tuple[Sequence[FloatArray], Any, dict[str, Any]]:
    """Set up the axes. Return the cells' centres, their corners, and any cartopy transform."""
    globe, x, y = group.globe, group.x, group.series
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
        outline = projection.transform_points(PlateCarree(), lon.ravel(), lat.ravel())
        ax.update_datalim(outline[:, :2])
        return (globe.lon, globe.lat), (lon, lat), {"transform": PlateCarree()}
    for name, degrees, axis in (("longitude", lon, ax.xaxis), ("latitude", lat, ax.yaxis)):
        geography.coordinate(name, name, degrees.ravel()).label_axis(axis)
    ax.set(xlim=(lon.min(), lon.max()), ylim=(lat.min(), lat.max()), facecolor=_BLANK)
    # A box aspect would pin the frame, so that a later set_aspect could only pad the map.
    ax.set_aspect(_aspect(globe))
    return (globe.lon, globe.lat), (lon, lat), {}


def _cell_corners(globe: geography.Globe) -> tuple[FloatArray, FloatArray]:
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
    inches = np.multiply(ax.get_position().size, ax.figure.bbox.size) / ax.figure.dpi
    spacing = 72 * min(inches[::-1] / significant.shape)
    if spacing >= _LEAST_DOT_SPACING:
        x, y = (along[significant] for along in centres)
        colours = np.where(dark[significant], "white", "black").tolist()
        area = min(1.8, (spacing / 2) ** 2)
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
    outlines = _outlines(np.stack(corners, axis=-1), cells)
    if placement:  # Round a pole, longitudes jump by a turn within a row.
        outlines = [np.unwrap(outline, period=360, axis=0) for outline in outlines]
    with rc_context({"hatch.linewidth": 0.5}):
        hatching = PolyCollection(outlines, **look, **placement)
    hatching.set_rasterized(len(outlines) > _MOST_VECTOR_CELLS)
    ax.add_collection(hatching, autolim=False)


def _outlines(corners: FloatArray, cells: BoolArray) -> list[FloatArray]:
    """Outline each run of `cells` along a row, given the ``(y + 1, x + 1, 2)`` corners."""
    rows, ends = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    return [
        np.vstack([corners[row, start : stop + 1], corners[row + 1, start : stop + 1][::-1]])
        for row, start, stop in zip(rows[::2], ends[::2], ends[1::2], strict=True)
    ]
