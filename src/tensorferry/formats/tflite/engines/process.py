"""Calls an engine in `worker.py`'s process, and turns its failures and its aborts into errors."""

from __future__ import annotations

import contextlib
import pickle
import re
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any, Literal

_WORKER = Path(__file__).with_name("worker.py")
_ROUTINE = re.compile(r"INFO|WARNING|[IW]\d{4} |\s*$|.*[Pp]lugin")
_MOST_LINES = 4


class EngineError(RuntimeError):
    """It says what the engine logged against the file."""

    def __init__(self, reason: str, log: str) -> None:
        complaints = dict.fromkeys(line.strip() for line in log.splitlines() if not _ROUTINE.match(line))
        super().__init__("; ".join(list(complaints)[:_MOST_LINES]) or reason)
        self.log = log


class EngineProcess:
    """The process ends with this object."""

    def __init__(self, engine: Literal["micro", "gpu", "vela"]) -> None:
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", _WORKER, engine], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )
        weakref.finalize(self, _end, self._process, self._log)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: object) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        self._log.truncate(0)
        try:
            pickle.dump((method, arguments), requests)
            requests.flush()
            result, failure = pickle.load(replies)
        except (BrokenPipeError, EOFError):
            result, failure = None, f"it aborted with status {self._process.wait()}"
        if failure:
            self._log.seek(0)
            raise EngineError(failure, self._log.read())
        return result


def _end(process: subprocess.Popen[bytes], log: IO[str]) -> None:
    with contextlib.suppress(BrokenPipeError), log, process:
        process.kill()
