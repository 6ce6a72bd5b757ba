"""The cost of converting a SavedModel, beside TFLiteConverter and tf2onnx."""

import sys
import tempfile
from pathlib import Path

import measure

TARGET = 6
TFLITE_CONVERTER = """
import pathlib, sys, tensorflow as tf
pathlib.Path(sys.argv[2]).write_bytes(tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert())
"""


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--tf2onnx", type=Path, metavar="PYTHON", help="the Python of an environment that has tf2onnx")
    arguments = parser.parse_args()
    model = measure.corpus(arguments.shared)["kws-savedmodel"]["path"]
    peers = {"tflite": ("TFLiteConverter", [sys.executable, "-c", TFLITE_CONVERTER, model])}
    if arguments.tf2onnx:
        peers["onnx"] = "tf2onnx", [arguments.tf2onnx, "-m", "tf2onnx.convert", "--saved-model", model, "--output"]
    rows, ratios = [], []
    with tempfile.TemporaryDirectory() as folder:
        for suffix, (peer, command) in peers.items():
            result = Path(folder, f"net.{suffix}")
            ours = measure.cost([*measure.TENSORFERRY, "convert", model, result])
            theirs = measure.cost([*command, result])
            ratios.append(theirs.seconds / ours.seconds)
            costs = [f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB" for cost in (ours, theirs)]
            rows.append([f".{suffix}", costs[0], peer, costs[1], f"{ratios[-1]:.1f}"])
    measure.print_table(["To", "tensorferry", "Peer", "Its cost", "Times less CPU"], rows)
    return min(ratios) < TARGET


if __name__ == "__main__":
    sys.exit(main())
