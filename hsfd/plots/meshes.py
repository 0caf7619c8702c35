"""Heat maps and maps, with stippling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.plots import geography, style
from hsfd.plots.slices import Slice

_MOST_VECTOR_CELLS = 500
_MOST_DOTS_ACROSS = 45
_BLANK = "0.82"  # Behind missing cells, which white would confuse with no effect.


def draw_meshes(axes: Sequence[Axes], shown: Slice) -> None:
    """Colour each panel's cells on one scale, which centres on zero for an effect."""
    estimates = np.ma.masked_invalid([panel.values for panel in shown.panels]).compressed()
    reach = np.abs(estimates).max(initial=0) or 1.0
    norm = Normalize(-reach, reach) if shown.signed else Normalize(*shown.limits)
    for ax, panel in zip(axes, shown.panels, strict=True):
        centres, corners, placement = _lay_out(ax, shown)
        mesh = ax.pcolormesh(
            *corners,
            np.ma.masked_invalid(panel.values),
            cmap=style.SIGNED if shown.signed else style.UNSIGNED,
            norm=norm,
            rasterized=panel.values.size > _MOST_VECTOR_CELLS,
            **placement,
        )
        if panel.significant is not None:
            dotted = panel.significant & _lattice(ax, shown)
            _stipple(ax, centres, dotted, np.abs(panel.values) > 0.65 * reach, placement)
    style.colour_bar(axes, mesh, shown.quantity, as_key=shown.kind != "map")


def map_shape(shown: Slice) -> float | None:
    """Return the height over the width of a geographic map, kept within what can be read."""
    globe = shown.globe
    if globe is None or globe.is_torn:
        return None
    lon, lat = _cell_corners(globe)
    return float(_aspect(globe) * np.ptp(lat) / np.ptp(lon))


def _aspect(globe: geography.Globe) -> float:
    """Return the drawn length of a degree of latitude over that of a degree of longitude."""
    lon, lat = _cell_corners(globe)
    square = np.ptp(lon) / np.ptp(lat)
    return float(np.clip(globe.stretch, 0.25 * square, 1.6 * square))


def _lay_out(ax: Axes, shown: Slice) -> tuple[Sequence[FloatArray], Any, dict[str, Any]]:
    """Set up the axes, and return the cells' centres and corners and how to place them."""
    globe, x, y = shown.globe, shown.x, shown.series
    projected = hasattr(ax, "projection")  # cartopy's axes, which mark and frame themselves
    if globe is None or (globe.is_torn and not projected):
        if not projected:
            ax.set_facecolor(_BLANK)
            x.lay_along_x(ax)
            y.lay_along_y(ax)
        return np.meshgrid(x.positions, y.positions), (x.edges, y.edges), {}

    lon, lat = _cell_corners(globe)
    if projected:
        from cartopy.crs import PlateCarree

        return (globe.lon, globe.lat), (lon, lat), {"transform": PlateCarree()}
    for name, degrees, axis in (("longitude", lon, ax.xaxis), ("latitude", lat, ax.yaxis)):
        geography.ruler(name, name, degrees.ravel()).mark(axis)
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


def _lattice(ax: Axes, shown: Slice) -> BoolArray:
    """Mark the cells that may get a dot: on a fine grid only some, so that colours still show."""
    rulers = (shown.series, shown.x)
    counts = np.array([len(ruler.positions) for ruler in rulers])
    strides = np.ceil(counts / _MOST_DOTS_ACROSS)
    # Dots that are closer one way than the other on the page would read as stripes.
    cell = np.multiply(ax.get_position().size, ax.figure.bbox.size)[::-1] / counts
    gap = np.max(strides * cell, where=strides > 1, initial=0)
    even = np.clip(np.round(gap / cell), strides, counts)
    # A label's neighbours cannot stand in for it.
    rows, columns = np.where([ruler.discrete for ruler in rulers], 1, even).astype(int)
    lattice = np.zeros(counts, bool)
    lattice[rows // 2 :: rows, columns // 2 :: columns] = True
    return lattice


def _stipple(
    ax: Axes,
    centres: Sequence[FloatArray],
    dotted: BoolArray,
    dark: BoolArray,
    placement: dict[str, Any],
) -> None:
    x, y = (along[dotted] for along in centres)
    colours = np.where(dark[dotted], "white", "black").tolist()
    ax.scatter(x, y, s=1.8, c=colours, linewidths=0, gid="stipple", **placement)
