"""What the benchmarks share: the cost of a whole process, and a table to print."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TENSORFERRY = [sys.executable, "-m", "tensorferry"]
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


class Cost(NamedTuple):
    seconds: float
    """Processor time, user and system, with that of child processes."""
    megabytes: float
    """The peak resident memory of the largest process."""
    output: str


def run_once(command):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen([str(part) for part in command], stdout=out, stderr=err, env=ENVIRONMENT)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        out.seek(0), err.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{err.read()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read())


def cost(command, repeats=3):
    """The median of some runs, after one that warms the bytecode and file caches."""
    runs = [run_once(command) for _ in range(repeats + 1)][1:]
    seconds, megabytes, outputs = zip(*runs, strict=True)
    return Cost(statistics.median(seconds), statistics.median(megabytes), outputs[-1])


def best_times(paths, rounds=60):
    """Of TFLite files in XNNPACK on one thread, in milliseconds of processor time, from interleaved runs."""
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreters, best = [Interpreter(str(path), num_threads=1) for path in paths], [np.inf] * len(paths)
    for lite in interpreters:
        lite.allocate_tensors()
        for detail in lite.get_input_details():
            noise = np.random.default_rng(1).standard_normal(detail["shape"], np.float32)
            lite.set_tensor(
                detail["index"], noise if detail["dtype"] == np.float32 else np.ones_like(noise, detail["dtype"])
            )
    for _ in range(rounds):
        for place, lite in enumerate(interpreters):
            start = time.thread_time()
            lite.invoke()
            best[place] = min(best[place], 1000 * (time.thread_time() - start))
    return best


def parser(description):
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--shared", type=Path, required=True, help="the folder that holds corpus/ and data/")
    return found


def corpus(shared):
    """The published models by name, each with its `path`."""
    entries = json.loads((shared / "corpus" / "index.json").read_text())
    return {entry["name"]: {**entry, "path": shared / "corpus" / entry["model"]} for entry in entries}


def print_table(header, rows):
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
