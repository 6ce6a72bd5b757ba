"""Samples a second of `evaluate` in one process and on two Dask workers, and memory at ten times the samples."""

import json
import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import measure
import numpy as np

import tensorferry
from tensorferry.data.cluster import local_cluster

TIMES = 10

PLAIN_LOOP = """
import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
lite, data = Interpreter(sys.argv[1], num_threads=1), np.load(sys.argv[2])
lite.allocate_tensors()
x, y = lite.get_input_details()[0]["index"], lite.get_output_details()[0]["index"]
correct = 0
for image, label in zip(data["x"], data["y"]):
    lite.set_tensor(x, image[None].astype(np.float32))
    lite.invoke()
    correct += lite.get_tensor(y).argmax() == label
print(correct)
"""


def repeated(source, destination):
    """Written piece by piece, since a child process starts with the peak memory of its parent."""
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in np.load(source).items():
            with archive.open(f"{name}.npy", "w") as member:
                shape = (TIMES * len(array), *array.shape[1:])
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for _ in range(TIMES):
                    member.write(array.tobytes())
    return destination


def memory(model, small, large, scratch):
    commands = {
        "evaluate": lambda data: [*measure.TENSORFERRY, "evaluate", model, "--data", data, "--json"],
        "run": lambda data: [*measure.TENSORFERRY, "run", model, "--data", data, "-o", scratch / "out.npz"],
        "a plain LiteRT loop": lambda data: [sys.executable, "-c", PLAIN_LOOP, model, data],
    }
    costs = {name: [measure.run_once(make(data)) for data in (small, large)] for name, make in commands.items()}
    count = json.loads(costs["evaluate"][1].output)["samples"]
    rows = [
        (name, f"{few.megabytes:.0f}", f"{many.megabytes:.0f}", f"{count / many.seconds:.0f}")
        for name, (few, many) in costs.items()
    ]
    header = ["", f"MB at {count // TIMES:,} samples", f"MB at {count:,}", "Samples a CPU second"]
    measure.print_table(header, rows)


def timed(model, data, **options):
    started, spent = time.perf_counter(), time.process_time()
    score = tensorferry.evaluate(model, data, **options).scores[0]
    return score, time.perf_counter() - started, time.process_time() - spent


def speed(model, small, large):
    """The busiest process bounds what a machine with a free core for each can reach."""
    tensorferry.evaluate(model, small)
    runs = {"one process": timed(model, large)}
    with local_cluster(2) as cluster, cluster.get_client() as client:
        tensorferry.evaluate(model, small, cluster=cluster.scheduler_address)
        before = client.run(time.process_time)
        score, elapsed, own = timed(model, large, cluster=cluster.scheduler_address)
        workers = [seconds - before[name] for name, seconds in client.run(time.process_time).items()]
        runs["two workers"] = score, elapsed, max(own, *workers)
    rows = [
        (name, score.correct, f"{score.samples / elapsed:.0f}", f"{score.samples / busiest:.0f}")
        for name, (score, elapsed, busiest) in runs.items()
    ]
    measure.print_table(["", "Correct", "Samples a second", "Samples a CPU second of the busiest process"], rows)


def main():
    shared = measure.parser(__doc__).parse_args().shared
    model, small = measure.corpus(shared)["resnet8-tflite-float"]["path"], shared / "data" / "cifar10_test.npz"
    with tempfile.TemporaryDirectory() as scratch:
        large = repeated(small, Path(scratch, "large.npz"))
        memory(model, small, large, Path(scratch))
        print()
        speed(model, small, large)


if __name__ == "__main__":
    main()
