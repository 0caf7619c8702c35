"""Quadrature weights on a line and on the sphere."""

import numpy as np

from hsfd.core.arrays import FloatArray

# A gap in longitude this many times wider than any other is the outside of a region.
_OUTSIDE_RATIO = 1.5


def trapezoid(points: FloatArray) -> FloatArray:
    """Give the positive trapezoid weights of two or more distinct points, in any order."""
    order = np.argsort(points)
    steps = np.diff(points[order], prepend=points.min(), append=points.max())
    return ((steps[:-1] + steps[1:]) / 2)[np.argsort(order)]


def latitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each latitude band's share of the area, with edges midway and not past a pole."""
    order = np.argsort(degrees)
    padded = np.pad(degrees[order], 1, mode="reflect", reflect_type="odd")
    edges = np.clip((padded[:-1] + padded[1:]) / 2, -90, 90)
    areas = np.diff(np.sin(np.deg2rad(edges)))
    return (areas / areas.sum())[np.argsort(order)]


def longitude_shares(degrees: FloatArray) -> FloatArray:
    """Give each longitude's share of the grid's width, wherever the circle was cut."""
    order = np.argsort(degrees % 360)
    around = degrees[order] % 360
    after = np.diff(around, append=around[0] + 360)
    before = np.roll(after, 1)
    second, widest = np.argsort(after)[-2:]
    if after[widest] > _OUTSIDE_RATIO * after[second] > 0:
        first = (widest + 1) % around.size
        after[widest], before[first] = before[widest], after[first]
    widths = before + after
    return (widths / widths.sum())[np.argsort(order)]


def curvilinear_shares(latitude: FloatArray, longitude: FloatArray) -> FloatArray:
    """Give each cell's share of the area from 2-D centres in degrees.

    Corners are averages of the centres' unit vectors, so poles and the dateline are not special.
    """
    phi, lam = np.deg2rad(latitude, dtype=np.float64), np.deg2rad(longitude, dtype=np.float64)
    centres = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], -1)
    rim = np.pad(centres, [(1, 1), (1, 1), (0, 0)], mode="reflect", reflect_type="odd")
    corners = rim[:-1, :-1] + rim[1:, :-1] + rim[:-1, 1:] + rim[1:, 1:]
    corners /= np.linalg.norm(corners, axis=-1, keepdims=True)
    diagonals = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
    areas = np.linalg.norm(np.cross(*diagonals), axis=-1)
    # A row of centres on a pole has no extent, but a weight of exactly 0 would hide its cells.
    areas = np.maximum(areas, areas.max() * np.finfo(np.float64).eps)
    return areas / areas.sum()
