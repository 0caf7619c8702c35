"""Messages to the user: warnings that point at their own line, and counts, worded and checked."""

import inspect
import math
import os
import warnings
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

_PACKAGE = f"{Path(__file__).parent}{os.sep}"


def warn(message: str) -> None:
    """Issue a UserWarning from the first caller outside hsfd."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def counted(count: int, noun: str) -> str:
    """Return such as ``"1 row"`` or ``"1,200 rows"``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_whole(value: Any) -> bool:
    """Whether a value is an integer. Python and NumPy would also count True and durations."""
    return isinstance(value, Integral) and not isinstance(value, bool | np.timedelta64)


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if not (is_whole(value) and least <= value <= most):
        span = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {span}, not {value!r}.")
