"""Running passes on a Dask cluster."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def on_cluster(address: str | None) -> AbstractContextManager[Any]:
    """Compute on the scheduler at `address` inside the block; None keeps the current one."""
    if address is None:
        return nullcontext()
    from dask.distributed import Client

    return Client(address)
