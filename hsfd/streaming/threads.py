"""Keep BLAS to one thread while hsfd works, since its threads compete with Dask's."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_changing = threading.Lock()


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    # SciPy brings a BLAS of its own, and a controller sees only those already loaded.
    importlib.import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread inside the block.

    The limit holds for the process under OpenBLAS with pthreads, but for one thread under MKL or
    OpenMP. So each use limits, and later restores, just the libraries that it finds unlimited.

    Examples
    --------
    >>> import numpy as np
    >>> with single_threaded_blas():
    ...     float(np.ones(3) @ np.ones(3))
    3.0
    """
    libraries = _blas_libraries()
    with ExitStack() as limit:
        with _changing:
            threaded = [info["filepath"] for info in libraries.info() if info["num_threads"] != 1]
            if threaded:
                limit.enter_context(libraries.select(filepath=threaded).limit(limits=1))
        yield
