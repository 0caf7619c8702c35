"""A Hilbert space as maps to and from flat coordinates, plus an inner product."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.inputs.faults import MESSAGES, storage_faults


class Transform(NamedTuple):
    """The words for flat coordinates that are not the response's own values, and have no units."""

    name: str  # of one coordinate, as in "centred log of the share"
    scale: str  # of the scale on which bands and tests are given
    prefix: str  # of the variables that hold the coordinates in a saved fit
    keeps_units: bool = True  # whether a difference has the units of a response, or is a factor


@dataclass(frozen=True, eq=False)
class Geometry:
    """The real line, and the base of every other geometry.

    Every method takes arrays of shape ``(..., size)`` whose last axis is one whole element.
    A wholly missing element is NaN throughout and stays so.

    A *vector* is any member of the space, such as a residual. A *response* is an observation,
    which may be more constrained: shares are not negative, but a difference of shares can be.

    Where vectors do not add as they are, a subclass needs only `lift` and its inverse `decode`,
    both increasing. Its `transform` then gives labels the right words and units.
    """

    transform: ClassVar[Transform | None] = None

    @property
    def size(self) -> int:
        """The number of values in one element."""
        return 1

    @property
    def is_plain(self) -> bool:
        """Whether the values are their own flat coordinates, and any number is valid."""
        return type(self) is Geometry

    @property
    def is_linear(self) -> bool:
        """Whether vectors add as they are."""
        return type(self).lift is Geometry.lift

    def encode(self, values: FloatArray) -> FloatArray:
        """Map responses to flat coordinates, where the Hilbert operations are + and *."""
        return self.flatten(values)

    def flatten(self, vectors: FloatArray) -> FloatArray:
        """Map vectors to flat coordinates: the inverse of `decode`."""
        return self.lift(vectors)

    def lift(self, vectors: FloatArray) -> FloatArray:
        """Map vectors to flat coordinates up to what `decode` ignores, which can be cheaper."""
        return vectors

    def decode(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates to a vector of the space, such as a component or a residual."""
        return coordinates

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates to the nearest valid response."""
        return self.decode(coordinates)

    def project_cells(self, coordinates: FloatArray) -> FloatArray:
        """Apply `project` to an array of any shape that holds whole elements one after another."""
        return self.project(coordinates.reshape(-1, self.size)).reshape(coordinates.shape)

    def as_predicted(self, coordinates: FloatArray) -> FloatArray:
        """Give the flat coordinates of `project_cells`, which is what a residual subtracts."""
        responses = self.project(coordinates.reshape(-1, self.size))
        return self.flatten(responses).reshape(coordinates.shape)

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Map flat coordinates linearly to ``(..., width)``, where the inner product is a dot."""
        return coordinates

    def dot(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Take the inner product of flat coordinates, as ``(..., 1)`` in float64."""
        return np.multiply(f, g, dtype=np.float64)

    def add(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Add two vectors."""
        return self.decode(self.lift(f) + self.lift(g))

    def subtract(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Subtract the vector `g` from `f`."""
        return self.decode(self.lift(f) - self.lift(g))

    def scale(self, f: FloatArray, c: FloatArray) -> FloatArray:
        """Multiply a vector by `c`, of shape ``(..., 1)``."""
        return self.decode(c * self.lift(f))

    def inner(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Take the inner product of two vectors, as ``(..., 1)``."""
        return self.dot(self.flatten(f), self.flatten(g))

    def square(self, coordinates: FloatArray) -> FloatArray:
        """Take the squared norm of flat coordinates, as ``(..., 1)``."""
        return self.dot(coordinates, coordinates)

    def squared_norm(self, f: FloatArray) -> FloatArray:
        """Take the squared norm of a vector, as ``(..., 1)``."""
        return self.square(self.flatten(f))

    def squared_distance(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Take the squared distance between two vectors, as ``(..., 1)``."""
        return self.square(self.flatten(f) - self.flatten(g))

    def vector_faults(self, vectors: FloatArray) -> IntArray:
        """Give each value a code: 0 if it is valid in a vector."""
        return storage_faults(vectors)

    def faults(self, values: FloatArray) -> IntArray:
        """Give each value of a response a code: 0 if it is valid, else one for `explain`."""
        return self.vector_faults(values)

    def explain(self, code: int, name: str, place: str) -> str:
        """Word the error for a fault of variable `name` at `place`, with its remedy."""
        return MESSAGES[code].format(name=name, place=place)


@dataclass(frozen=True, eq=False)
class WeightedGeometry(Geometry):
    """Elements of ``len(weights)`` values, each with its positive quadrature weight."""

    weights: FloatArray

    @property
    def size(self) -> int:
        """The number of values in one element."""
        return self.weights.size

    def integral(self, values: FloatArray) -> FloatArray:
        """Integrate each element, giving ``(..., 1)``."""
        return (values @ self.weights)[..., None]

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Scale each value by the root of its weight."""
        return coordinates * np.sqrt(self.weights)

    def dot(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Integrate the product."""
        return self.integral(super().dot(f, g))
