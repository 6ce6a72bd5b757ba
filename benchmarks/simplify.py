"""ONNX to ONNX beside onnxslim and onnxsim, MiniLM to TFLite beside onnx2tf, and MobileNetV3 there and back."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download
from measure import TENSORFERRY, corpus, cost, parser, print_table, run_once

TOKENS = ("input_ids", "attention_mask", "token_type_ids")
MOBILENET = """
import sys, keras
keras.utils.set_random_seed(0)
keras.applications.MobileNetV3Small((224, 224, 3), weights=None).save(sys.argv[1])
"""


def nodes(path):
    return len(onnx.load(path).graph.node)


def simplifiers(name, source, folder):
    result, row = folder / "simple.onnx", [name, nodes(source)]
    for command in ([*TENSORFERRY, "convert"], [sys.executable, "-m", "onnxslim"], [sys.executable, "-m", "onnxsim"]):
        seconds = cost([*command, source, result]).seconds
        row.append(f"{nodes(result)}, {seconds:.2f} s")
    return row


def beside_onnx2tf(source, folder, python):
    ours = cost(
        [
            *TENSORFERRY,
            "convert",
            source,
            folder / "m.tflite",
            "--json",
            "--inputs",
            ",".join(f"{name}=1x32" for name in TOKENS),
        ]
    )
    copy = shutil.copyfile(source, folder / "copy.onnx")  # onnx2tf overwrites its input.
    theirs = run_once(
        [
            python,
            "-m",
            "onnx2tf",
            "-i",
            copy,
            "-o",
            folder / "onnx2tf",
            "-n",
            "-ois",
            *(f"{name}:1,32" for name in TOKENS),
        ]
    )
    error = json.loads(ours.output)["verification"]["error"]
    print(
        f"\nMiniLM to TFLite: {ours.seconds:.2f} s (error {error:.1e}), onnx2tf {theirs.seconds:.1f} s,",
        end=" ",
    )
    print(f"{theirs.seconds / ours.seconds:.0f}x")


def there_and_back(folder):
    from ai_edge_litert.interpreter import Interpreter

    keras, middle, last = (folder / f"mobilenet.{suffix}" for suffix in ("keras", "onnx", "tflite"))
    run_once([sys.executable, "-c", MOBILENET, keras])
    run_once([*TENSORFERRY, "convert", keras, middle, "--layout", "nchw"])
    run_once([*TENSORFERRY, "convert", middle, last, "--layout", "nhwc"])
    ops = [op["op_name"] for op in Interpreter(str(last))._get_ops_details()]
    print(f"\nMobileNetV3: {nodes(middle)} ONNX nodes, {len(ops)} in TFLite, {ops.count('TRANSPOSE')} Transposes")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--onnx2tf", metavar="PYTHON", help="a Python 3.12 that has onnx2tf")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=scratch))
        models = {name: entry["path"] for name, entry in corpus(given.shared).items() if entry["format"] == "onnx"}
        rows = (simplifiers(name, path, scratch) for name, path in {**models, "all-MiniLM-L6-v2": minilm}.items())
        print_table(["Model", "Nodes", "tensorferry", "onnxslim", "onnxsim"], rows)
        there_and_back(scratch)
        if given.onnx2tf:
            beside_onnx2tf(minilm, scratch, given.onnx2tf)
