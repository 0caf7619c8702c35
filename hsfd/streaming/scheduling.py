"""Where work runs and how it shows: BLAS threads, Dask's schedulers, and the progress bar."""

import importlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np

QUIET_SECONDS = 3.0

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
    Whoever starts many tasks should use it too, or the first to end frees BLAS under the others.
    """
    libraries = _blas_libraries()
    with ExitStack() as limit:
        with _changing:
            threaded = [info["filepath"] for info in libraries.info() if info["num_threads"] != 1]
            if threaded:
                limit.enter_context(libraries.select(filepath=threaded).limit(limits=1))
        yield


@cache
def _bar_class() -> Any:
    # In a notebook without ipywidgets the import warns, even if no bar is ever shown.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        """A bar that stays silent if it cannot be drawn, as on a closed stream."""

        def __init__(self, **options: Any) -> None:
            try:
                super().__init__(**options)
            except Exception:
                super().__init__(disable=True)

        def display(self, *args: Any, **options: Any) -> Any:
            with suppress(Exception):
                return super().display(*args, **options)
            return False

        def close(self) -> None:
            with suppress(Exception):
                super().close()

    return Bar


def progress_bar(progress: bool | None, total: int | None = None) -> Any:
    """Make a tqdm bar: always, never, or (None) after a while in a terminal or notebook."""
    automatic = progress is None
    return _bar_class()(
        total=total,
        desc="Reading responses",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        disable=None if automatic else not progress,
        delay=QUIET_SECONDS if automatic else 0,
        leave=not automatic,
    )


def on_cluster(address: str | None) -> AbstractContextManager[Any]:
    """Compute on the scheduler at `address` inside the block; None keeps the current one."""
    if address is None:
        return nullcontext()
    from dask.distributed import Client

    return Client(address)


def store_chunks(arrays: Sequence[Any], targets: Any) -> None:
    """Compute Dask arrays together, and assign one chunk at a time to its array's target.

    The lock spans the scheduler's processes, which a target's own lock cannot.
    """
    import dask.array

    from hsfd.streaming.dask_internals import scheduler_for

    with single_threaded_blas():
        dask.array.store(list(arrays), targets, lock=True, scheduler=scheduler_for(*arrays))


def compute_if_local(array: Any) -> Any:
    """Compute a Dask array now, on threads, if workers elsewhere might not find its file."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    from hsfd.streaming.dask_internals import must_stay

    return array.compute(scheduler="threads") if must_stay(array) else array
