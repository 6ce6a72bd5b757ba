"""Progress bars for long work, on a terminal only."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

_T = TypeVar("_T")
_PATIENCE_SECONDS = 0.5


def progress(items: Iterable[_T], description: str, total: int | None = None) -> Iterator[_T]:
    """`items`, with a bar once they have taken long enough to be worth importing it."""
    if not sys.stderr.isatty():
        yield from items
        return
    total = len(items) if total is None and isinstance(items, Sized) else total
    started, remaining = time.monotonic(), iter(items)
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() - started > _PATIENCE_SECONDS:
            from tqdm import tqdm

            yield from tqdm(remaining, description, total, leave=False, initial=done)
