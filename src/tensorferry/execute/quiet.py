"""Native libraries write to standard error without asking Python."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_STDERR = 2


class _Redirection:
    """The descriptor belongs to the whole process, so the first thread to come hides it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users, self._saved = threading.Lock(), 0, -1

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                sys.stderr.flush()
                self._saved = os.dup(_STDERR)
                with Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), _STDERR)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    os.dup2(self._saved, _STDERR)
                    os.close(self._saved)


native_logs_hidden = _Redirection().held
