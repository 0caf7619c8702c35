"""The terms that Hilbert operations sum, and what they make of the sums.

Elements and sums have the shape ``(..., size)``. `weight`, of shape ``(..., 1)``, is the total
weight of the terms that were not missing: where it is 0 the result is NaN, not 0.
"""

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry


def product(geometry: Geometry, f: FloatArray, g: FloatArray) -> FloatArray:
    """Take the inner product of two vectors."""
    return geometry.dot(geometry.flatten(f), geometry.flatten(g))


def square(geometry: Geometry, f: FloatArray) -> FloatArray:
    """Take the squared norm of a vector."""
    coordinates = geometry.flatten(f)
    return geometry.dot(coordinates, coordinates)


def squared_difference(geometry: Geometry, f: FloatArray, g: FloatArray) -> FloatArray:
    """Take the squared distance between two vectors."""
    difference = geometry.flatten(f) - geometry.flatten(g)
    return geometry.dot(difference, difference)


def total(sums: FloatArray, weight: FloatArray) -> FloatArray:
    """Finish an inner product."""
    return np.where(weight > 0, sums, np.nan)


def root_of_total(sums: FloatArray, weight: FloatArray) -> FloatArray:
    """Finish a norm."""
    return np.sqrt(total(sums, weight))


def integral(geometry: Geometry, sums: FloatArray, weight: FloatArray) -> FloatArray:
    """Finish a Bochner integral."""
    return geometry.decode(total(sums, weight))


def average(geometry: Geometry, sums: FloatArray, weight: FloatArray) -> FloatArray:
    """Finish a mean."""
    return geometry.decode(sums / np.where(weight > 0, weight, np.nan))
