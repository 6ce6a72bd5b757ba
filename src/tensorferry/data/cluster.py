"""Workers on Dask's distributed scheduler."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import itertools
import logging
import os
import pickle
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

from tensorferry.data import Dataset
from tensorferry.data.batches import Result, Workers
from tensorferry.errors import TensorferryError, first_line
from tensorferry.ir import Node, Value

_PATIENCE_SECONDS = 15
_AHEAD_FOR_EACH_THREAD = 4
_NO_MONITORING = {"distributed.worker.profile.enabled": False, "distributed.admin.system-monitor.gil.enabled": False}
"""Both cost processor time, and only a dashboard would show them."""
_thread = threading.local()


@contextlib.contextmanager
def connect(cluster: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise TensorferryError("--cluster needs Dask", hint="pip install 'tensorferry[cluster]'") from None
    with contextlib.ExitStack() as stack:
        try:
            address = stack.enter_context(local_cluster()) if cluster == "local" else cluster
            client = stack.enter_context(distributed.Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False))
            client.wait_for_workers(1, timeout=4 * _PATIENCE_SECONDS)
        except (OSError, RuntimeError, ValueError) as error:
            hint = "give the address of a running scheduler that has workers, like tcp://host:8786, or local"
            raise TensorferryError(f"cannot use the cluster {cluster}: {first_line(error)}", hint=hint) from None
        yield _Cluster(client)


def local_cluster(workers: int | None = None) -> Any:
    """One process for each processor, which only this machine can reach."""
    import dask
    import distributed

    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with dask.config.set(_NO_MONITORING):
        return distributed.LocalCluster(
            n_workers=workers or processors,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={
                "dashboard_address": "127.0.0.1:0"
            },  # Its health pages are served even without a dashboard.
            silence_logs=logging.CRITICAL,
        )


class _Cluster(Workers):
    def __init__(self, client: Any) -> None:
        self._client = client

    def _results(self, job: Callable[[Dataset], Result], dataset: Dataset, size: int) -> Iterator[Result]:
        from distributed import KilledWorker

        token, client = uuid.uuid4().hex, self._client
        with warnings.catch_warnings(action="ignore"):
            # As a task, unlike scattered data, it can be made again when the worker that holds it dies.
            shared = client.submit(bytes, _dumps((job, None if dataset.temporary else dataset)), key=f"job-{token}")
        shards = (shard.loaded() if dataset.temporary else shard.indices for shard in dataset.shards(size))
        tasks = (
            client.submit(_work, token, shared, pickle.dumps(shard), key=f"shard-{token}-{number}", priority=-number)
            for number, shard in enumerate(shards)
        )
        pending = deque(itertools.islice(tasks, _AHEAD_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 1)))
        while pending:
            try:
                (result,) = pending.popleft().result()
            except (KilledWorker, CancelledError, OSError, ImportError) as error:
                hint = "each worker needs this version of tensorferry, and enough memory"
                raise TensorferryError(f"the cluster failed: {first_line(error)}", hint=hint) from None
            if isinstance(result, TensorferryError):
                raise result
            pending.extend(itertools.islice(tasks, 1))
            yield result


def _work(token: str, shared: bytes, packed: bytes) -> tuple[Any]:
    if getattr(_thread, "token", None) != token:
        _thread.job, _thread.dataset = _loads(shared)
        _thread.token = token
    shard: Dataset | Sequence[int] = pickle.loads(packed)
    try:
        return (
            _thread.job(shard if isinstance(shard, Dataset) else dataclasses.replace(_thread.dataset, indices=shard)),
        )
    except TensorferryError as error:
        return (error,)  # Raised, it would be logged as a crash too.


class _FlatPickler(pickle.Pickler):
    """Writes values and nodes empty at first, since pickle would recurse along their links."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.unfilled: list[Value | Node] = []

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, memoryview):
            return memoryview, (bytes(item),)
        if not isinstance(item, Value | Node):
            return NotImplemented
        self.unfilled.append(item)
        return object.__new__, (type(item),)


def _dumps(item: object) -> bytes:
    file = io.BytesIO()
    pickler = _FlatPickler(file)
    pickler.dump(item)
    while True:
        linked, pickler.unfilled = pickler.unfilled, []
        pickler.dump([(each, slot, getattr(each, slot)) for each in linked for slot in each.__slots__])
        if not linked:
            return file.getvalue()


def _loads(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    item = unpickler.load()
    while fields := unpickler.load():
        for each, slot, content in fields:
            setattr(each, slot, content)
    return item
