"""Quadrature weights on a line and on the sphere."""

import numpy as np

from hsfd.arrays import BoolArray, FloatArray

# A gap in longitude this many times wider than any other is the outside of a region.
_OUTSIDE_RATIO = 1.5

# A step this many times longer than the next crosses a seam of the grid.
_SEAM_RATIO = 3

# Halos and folds repeat a position up to this often. More often, it is a placeholder.
_MOST_REPEATS = 4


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


def without_holes(points: FloatArray) -> FloatArray:
    """Restore the points that an evenly spaced axis has lost. An uneven axis stays as it is."""
    if points.size < 3:
        return points
    ordered = np.sort(points)
    steps = np.diff(ordered)
    multiples = steps / np.quantile(steps, 0.5, method="lower")
    whole = np.rint(multiples)
    if not np.allclose(multiples, whole, rtol=0.02):
        return points
    places = np.append(0, whole.cumsum())
    return np.interp(np.arange(places[-1] + 1), places, ordered)


def misplaced(latitude: FloatArray, longitude: FloatArray) -> BoolArray:
    """Find the positions that are missing, impossible, or what ocean models write over land."""
    pairs = (latitude + 1j * longitude).ravel()
    _, which, repeats = np.unique(pairs, return_inverse=True, return_counts=True)
    repeated = (repeats[which] > _MOST_REPEATS) | np.isin(pairs, [0, -1 - 1j])
    possible = (np.abs(latitude) <= 90.001) & (np.abs(longitude) <= 720)
    return ~possible | repeated.reshape(latitude.shape)


def curvilinear_shares(latitude: FloatArray, longitude: FloatArray) -> FloatArray:
    """Give each cell's share of the area from 2-D centres in degrees.

    Sides are differences of the centres' unit vectors, so poles and the dateline are not special.
    A cell whose sides are unknown is as large as the nearest whose sides are known.
    """
    phi, lam = np.deg2rad(np.where(misplaced(latitude, longitude), np.nan, [latitude, longitude]))
    centres = np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], -1)
    sides = _sides(centres), _sides(centres.swapaxes(0, 1)).swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(*sides), axis=-1)
    if not areas.max() > 0:
        areas = np.ones(areas.shape)
    # A row of centres on a pole has no extent, but a weight of exactly 0 would hide its cells.
    areas = np.maximum(areas, areas.max() * np.finfo(np.float64).eps)
    return areas / areas.sum()


def _sides(centres: FloatArray) -> FloatArray:
    """Give each cell's side along the first axis: the mean of the sound steps to its neighbours."""
    steps = np.diff(centres, axis=0, prepend=np.nan, append=np.nan)
    lengths = np.linalg.norm(steps, axis=-1, keepdims=True)
    lengths[lengths == 0] = np.nan
    limit = _SEAM_RATIO * np.fmin(lengths[:-1], lengths[1:])
    before, after = lengths[:-1] <= limit, lengths[1:] <= limit
    # Neighbours may lie back to back along a fold, so lengths are averaged and not vectors.
    length = np.where(before & after, (lengths[:-1] + lengths[1:]) / 2, limit / _SEAM_RATIO)
    sides = np.where(before, steps[:-1] / lengths[:-1], steps[1:] / lengths[1:]) * length
    unknown = np.isnan(length[..., 0])
    if not unknown.any() or unknown.all():
        return sides
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(unknown, return_distances=False, return_indices=True)
    return sides[tuple(nearest)]
