"""Progress bars for passes, in memory and on each of Dask's schedulers."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

QUIET_SECONDS = 3.0

LARGE_GRAPH = "500 MB"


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


def run_graph(graph: Any, keys: list[Any], scheduler: Any, progress: bool | None) -> Sequence[Any]:
    """Compute `keys` under a bar."""
    from dask.task_spec import DataNode

    from hsfd.streaming.dask_internals import after_each_task, client_of

    if client := client_of(scheduler):
        with progress_bar(progress, len(keys)) as bar:
            return _run_on_cluster(client, graph, keys, bar)
    steps = sum(not isinstance(task, DataNode) for task in graph.values())
    with progress_bar(progress, steps) as bar:
        options = {} if bar.disable else after_each_task(scheduler, bar.update)
        results: Sequence[Any] = scheduler(graph, keys, **options)
        # A scheduler may fuse tasks, or report none.
        bar.update(steps - bar.n)
    return results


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
