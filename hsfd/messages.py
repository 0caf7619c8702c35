"""Messages to the user: warnings that point at their own line, and counts in words."""

import inspect
import os
import warnings
from pathlib import Path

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
