"""Keep BLAS to one thread while hsfd works, since its threads compete with Dask's."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    # SciPy brings a BLAS of its own, and a controller sees only those already loaded.
    importlib.import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread inside the block.

    The limit is process-wide, so nested and concurrent uses share it and the last one to leave
    restores the earlier setting.

    Examples
    --------
    >>> import numpy as np
    >>> with single_threaded_blas():
    ...     float(np.ones(3) @ np.ones(3))
    3.0
    """
    global _holders
    with _lock:
        if _holders == 0:
            _limit.enter_context(_blas_libraries().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if _holders == 0:
                _limit.close()
