"""Progress bars for passes, in memory and on each of Dask's schedulers."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

QUIET_SECONDS = 3.0
LARGE_GRAPH = "500 MB"


@cache
def _bar_class() -> Any:
    # In a notebook without ipywidgets the import warns, even if no bar is ever shown.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm
    return tqdm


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


def run_graph(graph: Any, keys: list[Any], source: Any, progress: bool | None) -> Sequence[Any]:
    """Compute `keys` under a bar, on the scheduler that would compute the Dask array `source`."""
    from dask.base import get_scheduler

    get: Any = get_scheduler(collections=[source])
    # Under dask.distributed, the scheduler is a method of the client.
    client = getattr(get, "__self__", None)
    with progress_bar(progress, len(keys)) as bar:
        if client is not None:
            return _run_on_cluster(client, graph, keys, bar)
        if bar.disable:
            return get(graph, keys)

        def count_tasks(graph: Any, state: dict[str, Any]) -> None:
            bar.total = len(state["ready"]) + len(state["waiting"])

        # Dask's callback context managers are global, and would mix up two fits in two threads.
        return get(
            graph, keys, callbacks=[(None, count_tasks, None, lambda *_: bar.update(), None)]
        )


def _run_on_cluster(client: Any, graph: Any, keys: list[Any], bar: Any) -> Sequence[Any]:
    import dask
    from distributed import as_completed

    # A long record's weights make the graph large, and Dask would advise scattering them. They
    # stay in the graph because scattered data is lost with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": LARGE_GRAPH}):
        futures = client.get(graph, keys, sync=False)
    for _ in as_completed(futures, loop=client.loop):
        bar.update()
    return client.gather(futures)
