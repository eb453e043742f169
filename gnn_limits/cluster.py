"""Spreading independent pieces of work over Dask workers, or else doing them in process."""

import collections
import itertools
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_ALONE_SECONDS = 120  # how long work waits while the scheduler has no worker
_one_at_a_time = threading.Lock()  # pieces seed torch's global generator, and use every core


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
                    "Several workers died on the same piece of work. Give them more memory, or "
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

    Each graph is sent once, and the pieces of a lost worker are done again by another. Dask runs
    the code that it is sent, so use a cluster that you trust.

    Args:
        address: That of a running Dask scheduler. With ``None`` everything runs in process.
    """
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            "A scheduler needs Dask. In the clone, run: pip install '.[cluster]'"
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
    finally:
        _connection.reset(token)
        client.close()


def workers() -> int:
    """How many pieces can run at once on the cluster, or 0 without one."""
    connection = _connection.get()
    return 0 if connection is None else max(len(connection.client.nthreads()), 1)


def spread(
    function: Callable[..., Result], lasting: Any, shared: Any, items: Iterable[Any]
) -> Iterator[Result]:
    """``function(lasting, shared, item)`` for each item, in order.

    ``lasting`` is sent once per connection, and ``shared`` once per call.
    """
    if (connection := _connection.get()) is None:
        yield from (function(lasting, shared, item) for item in items)
        return
    common = connection.send(lasting), connection.send(shared)
    futures = (
        connection.client.submit(_alone, function, *common, _Parcel(item), pure=False)
        for item in items
    )
    try:
        running = collections.deque(itertools.islice(futures, 4 * workers()))
        while running:
            result = connection.result(running.popleft())
            running.extend(itertools.islice(futures, max(4 * workers() - len(running), 0)))
            yield result
    finally:
        connection.forget(shared)


def _alone(function: Callable[..., Result], lasting: Any, shared: Any, item: _Parcel) -> Result:
    with _one_at_a_time:
        return function(lasting, shared, item.value)
