"""Keras to TFLite beside TFLiteConverter: the cost of the whole process, and the speed of the file it writes."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from measure import TENSORFERRY, corpus, cost, parser, print_table

PEER = """
import sys, pathlib, tensorflow as tf, tf_keras
model = tf_keras.models.load_model(sys.argv[1], compile=False)
pathlib.Path(sys.argv[2]).write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


def loaded(path):
    lite = Interpreter(str(path), num_threads=1)
    lite.allocate_tensors()
    (image,) = lite.get_input_details()
    lite.set_tensor(image["index"], np.random.default_rng(0).random(image["shape"], np.float32))
    return lite


def is_wholly_delegated(lite):
    """XNNPACK adds one node for each part that it takes."""
    (part, *others), ends = (
        [op for op in lite._get_ops_details() if op["op_name"] == "DELEGATE"],
        lite.get_output_details(),
    )
    return not others and lite.get_input_details()[0]["index"] in part["inputs"] and ends[0]["index"] in part["outputs"]


def best_times(interpreters, rounds=200, calls=5):
    times = np.zeros((rounds, len(interpreters)))
    for row in times:
        for column, lite in enumerate(interpreters):
            started = time.process_time()
            for _ in range(calls):
                lite.invoke()
            row[column] = time.process_time() - started
    return np.quantile(times, 0.1, axis=0) / calls


def measure(name, source, folder):
    ours = cost([*TENSORFERRY, "convert", source, folder / "ours.tflite"], repeats=7)
    theirs = cost([sys.executable, "-c", PEER, source, folder / "theirs.tflite"])
    files = [loaded(folder / name) for name in ("ours.tflite", "theirs.tflite")]
    mine, other = best_times(files)
    return [
        name,
        f"{ours.seconds:.2f} / {theirs.seconds:.2f}",
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{ours.megabytes:.0f} / {theirs.megabytes:.0f}",
        f"{theirs.megabytes / ours.megabytes:.1f}x",
        " / ".join(str(sum(op["op_name"] != "DELEGATE" for op in lite._get_ops_details())) for lite in files),
        "yes" if is_wholly_delegated(files[0]) else "no",
        f"{mine / other:.2f}",
    ]


if __name__ == "__main__":
    models = corpus(parser(__doc__).parse_args().shared)
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            measure(name, models[f"{key}-keras"]["path"], Path(scratch))
            for name, key in (("ResNet-8", "resnet8"), ("VWW", "vww"))
        ]
    print_table(
        ["Model", "CPU s", "Less CPU", "Peak MB", "Less memory", "Operators", "All in XNNPACK", "Run time ratio"], rows
    )
