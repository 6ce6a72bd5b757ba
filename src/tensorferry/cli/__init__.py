"""The command line: one file for each command."""

from __future__ import annotations

import gc
import os

from tensorferry.supervision import supervise


def main() -> None:
    # Starting a pool of BLAS threads costs more processor time than most conversions take.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000, 50, 1000)
    supervise(_work)


def _work() -> int:
    from tensorferry.cli.app import run

    status = run()
    gc.freeze()  # Spares the collection of every object at exit.
    return status
