"""Spreading independent tasks over Dask workers, or else doing them in process."""

import collections
import io
import itertools
import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

TASKS_PER_WORKER = 4  # enough that none waits for the slowest
_CONNECT_SECONDS = 10
_ALONE_SECONDS = 120  # how long work waits while the scheduler has no worker
_one_at_a_time = threading.Lock()  # tasks seed torch's global generator, and use every core


class _Connection:
    def __init__(self, client: Any) -> None:
        self.client = client
        self._sent: dict[int, tuple[Any, Any]] = {}

    def send(self, value: Any) -> Any:
        """A future of ``value``. The scheduler keeps it, so it outlives any worker."""
        if id(value) not in self._sent:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = self.client.submit(_Parcel(value), key=f"shared-{uuid.uuid4().hex}")
            self._sent[id(value)] = value, future
        return self._sent[id(value)][1]

    def forget(self, value: Any) -> None:
        self._sent.pop(id(value), None)

    def result(self, future: Any) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return future.result(timeout=_ALONE_SECONDS)
            except KilledWorker as error:
                raise MemoryError(
                    "Several workers died on the same task. Give them more memory, or "
                    "lower --max-memory."
                ) from error
            except TimeoutError:
                if not self.client.nthreads():
                    raise ConnectionError(
                        f"The scheduler has no worker. Start one with 'dask worker "
                        f"{self.client.scheduler.address}', or leave out --scheduler."
                    ) from None


class _Parcel:
    """A value that Dask does not search for futures."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


_connection: ContextVar[_Connection | None] = ContextVar("connection", default=None)


@contextmanager
def scheduler(address: str | None) -> Iterator[None]:
    """Inside this block, kernel tiles, sweep runs and cells of a comparison go to Dask workers.

    Each graph is sent once, and the tasks of a lost worker are done again by another. Dask runs
    the code that it is sent, so use a cluster that you trust.

    Args:
        address: The address of a running Dask scheduler. With ``None`` everything runs in process.

    Example:
        >>> with gl.scheduler(None):  # or an address such as "tcp://127.0.0.1:8786"
        ...     gl.GCN().kernels(data).ntk.shape
        torch.Size([34, 34])
    """
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            "A scheduler needs Dask. Install it with: pip install distributed"
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Start one with 'dask scheduler', or leave "
            "out --scheduler."
        ) from error
    token = _connection.set(_Connection(client))
    try:
        yield
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise ConnectionError(
            f"The Dask scheduler at {address} stopped, or cancelled the work. Start it and run "
            "this again, or leave out --scheduler."
        ) from error
    finally:
        _connection.reset(token)
        client.close()


def workers() -> int:
    """How many tasks can run at once on the cluster, or 0 without one."""
    connection = _connection.get()
    return 0 if connection is None else max(len(connection.client.nthreads()), 1)


def spread(work: Callable[[Any], Result], items: Iterable[Any], lasting: Any) -> Iterator[Result]:
    """``work(item)`` for each item, in order.

    ``work`` is sent once per call. ``lasting`` is a large object to which it refers, such as a
    graph, and is sent once per connection.
    """
    if (connection := _connection.get()) is None:
        yield from map(work, items)
        return
    common = connection.send(lasting), connection.send(packed := _Packed(work, lasting))
    futures = (
        connection.client.submit(_alone, *common, _Parcel(item), pure=False) for item in items
    )
    try:
        running = collections.deque(itertools.islice(futures, TASKS_PER_WORKER * workers()))
        while running:
            result = connection.result(running.popleft())
            free = max(TASKS_PER_WORKER * workers() - len(running), 0)
            running.extend(itertools.islice(futures, free))
            yield result
    finally:
        connection.forget(packed)


class _Packed:
    """A function, pickled with a placeholder wherever it refers to ``lasting``."""

    def __init__(self, work: Callable[[Any], Any], lasting: Any) -> None:
        import cloudpickle

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return "lasting" if value is lasting else None

        Pickler(buffer := io.BytesIO()).dump(work)
        self._pickled = buffer.getvalue()
        self._work: Callable[[Any], Any] | None = None

    def unpacked(self, lasting: Any) -> Callable[[Any], Any]:
        """The function on a worker. It is unpacked once, so that it keeps what it works out."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, _: Any) -> Any:
                return lasting

        self._work = self._work or Unpickler(io.BytesIO(self._pickled)).load()
        return self._work


@contextmanager
def _own_cores() -> Iterator[None]:
    """Use the worker's ``--nthreads`` or its ``OMP_NUM_THREADS``, whichever is more.

    Dask's nanny sets ``MKL_NUM_THREADS=1``, which torch prefers to both.
    """
    import torch
    from distributed import get_worker
    from threadpoolctl import threadpool_limits

    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = max(get_worker().state.nthreads, int(asked) if asked.isdigit() else 1)
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        with threadpool_limits(cores, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _alone(lasting: Any, packed: _Packed, item: _Parcel) -> Any:
    with _one_at_a_time, _own_cores():
        return packed.unpacked(lasting)(item.value)
