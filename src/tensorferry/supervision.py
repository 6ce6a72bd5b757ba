"""The command runs in a child process, so that a native library that aborts still leaves a message and no litter."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from tensorferry.errors import TensorferryError, VerificationError

INTERRUPTED = 128 + signal.SIGINT
_PR_SET_PDEATHSIG = 1
_pipe: list[int] = []


def tell(kind: str, text: str) -> None:
    """Let the supervisor know of a "scratch" folder to remove, or of the "stage" that the work is in."""
    for descriptor in _pipe:
        os.write(descriptor, json.dumps([kind, text]).encode() + b"\n")


def supervise(work: Callable[[], int]) -> NoReturn:
    if not hasattr(os, "fork"):
        sys.exit(work())
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        os.close(reading)
        _pipe.append(writing)
        _end_with_parent()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        _exit_after(work)
    os.close(writing)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: _interrupt(child))
    with os.fdopen(reading) as lines:
        told = [json.loads(line) for line in lines]
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for kind, folder in told:
        if kind == "scratch":
            shutil.rmtree(folder, ignore_errors=True)
    sys.exit(status if status >= 0 else _explain(signal.Signals(-status), dict(told).get("stage")))


def _exit_after(work: Callable[[], int]) -> NoReturn:
    """Exit handlers run, but the interpreter is not taken apart, which would add 2 % to a short job."""
    status: int | None = None

    @atexit.register  # As the first to be registered, it is the last to run.
    def leave() -> None:
        if status is not None:
            with contextlib.suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    status = work()
    sys.exit(status)


def _end_with_parent() -> None:
    """A parent that is killed outright cannot pass that on."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _interrupt(child: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(child, signal.SIGTERM)


def _explain(cause: signal.Signals, stage: str | None) -> int:
    if cause in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        return INTERRUPTED
    if cause == signal.SIGKILL:
        error = TensorferryError("the system stopped the work, most likely for lack of memory")
    elif stage == "verify":
        error = VerificationError(
            f"a runtime aborted during the check ({cause.name})", hint="--no-verify skips the check"
        )
    else:
        error = TensorferryError(f"a native library aborted ({cause.name})", hint="the model may be damaged")
    print(f"error: {error}", file=sys.stderr)
    return error.exit_status
