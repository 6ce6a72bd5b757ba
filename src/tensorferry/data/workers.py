"""Choosing where a job runs: in this process or on a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensorferry.data.batches import Workers


@contextlib.contextmanager
def open_workers(cluster: str | None = None) -> Iterator[Workers]:
    """`cluster` is a scheduler's address, or "local". Starting one takes seconds, so keep it for all the passes."""
    if not cluster:
        yield Workers()
        return
    from tensorferry.data.cluster import connect

    with connect(cluster) as workers:
        yield workers
