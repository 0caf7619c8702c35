"""Keep BLAS to one thread while hsfd works, since its threads compete with Dask's."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_owner = threading.Lock()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    # SciPy brings a BLAS of its own, and a controller sees only those already loaded.
    importlib.import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread inside the block.

    The limit is process-wide, so nested and concurrent uses leave it to the first. That one also
    lifts it, since threadpoolctl ignores a restore from any thread but the one that set the limit.

    Examples
    --------
    >>> import numpy as np
    >>> with single_threaded_blas():
    ...     float(np.ones(3) @ np.ones(3))
    3.0
    """
    if not _owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas_libraries().limit(limits=1):
            yield
    finally:
        _owner.release()
