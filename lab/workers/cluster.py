"""Connecting to a dask.distributed scheduler."""

from typing import TYPE_CHECKING

from ..errors import InputError, SheetlabError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 120.0


def connect(address: str) -> "Client":
    """A client of a scheduler that has a worker. Close it, or use it in a `with` block."""
    try:
        from distributed import Client
    except ImportError:
        raise SheetlabError("a scheduler needs the distributed package: pip install distributed") from None
    if not address.strip():  # the client would start a cluster of its own
        raise InputError("the scheduler's address is empty; write it as tcp://HOST:PORT")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address}: not a scheduler's address ({error}); write it as tcp://HOST:PORT") from None
    except OSError:
        raise InputError(f"{address}: no Dask scheduler answers there; start one with `dask scheduler`") from None
    try:
        require_worker(client)
    except BaseException:
        client.close()
        raise
    return client


def require_worker(client: "Client") -> None:
    """Wait a while for a first worker, or a new one: without any, tasks would wait for ever."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        address = client.scheduler_info()["address"]
        raise SheetlabError(
            f"{address}: the scheduler has no workers; start some with `dask worker {address}`"
        ) from None
