"""Names for the array types used throughout, and small facts about arrays."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating]

IntArray: TypeAlias = NDArray[np.integer]

BoolArray: TypeAlias = NDArray[np.bool_]


def is_monotonic(values: FloatArray) -> bool:
    """Tell whether values ``(n,)`` in time order never fall, or never rise."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
