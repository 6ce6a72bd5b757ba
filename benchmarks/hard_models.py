"""Trained models that are hard to quantize, beside other quantizers.

    python benchmarks/hard_models.py FOLDER --peers PYTHON [NAME ...]

FOLDER has NAME.onnx or NAME.tflite, with NAME_calib.npz and NAME_test.npz, ready to feed. PYTHON has nncf, onnxruntime
and ai-edge-quantizer.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from measure import TENSORFERRY, best_times, print_table, run_once

MODELS = ("resnet18", "efficientnet_lite0", "yunet", "blazeface", "minilm", "dinov2_small")
PEERS = {"ONNX Runtime": ("onnx_runtime", ".onnx"), "NNCF": ("nncf", ".onnx")}
PEERS["ai-edge-quantizer"] = ("ai_edge_quantizer", ".tflite")
IN_FLOAT32 = """
import sys, tensorferry
graph = tensorferry.load(sys.argv[1])
graph.half_weights = False
tensorferry.save(graph, sys.argv[2])
"""
PEER_SCRIPT = Path(__file__).with_name("quantizer_peers.py")


def runner(path):
    """A function from inputs by name to real outputs by name, and the inputs' names."""
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Its fused int8 kernels saturate without VNNI, which is no fault of the quantizer.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(path, options)
        names = [value.name for value in session.get_outputs()]
        return lambda feed: dict(zip(names, session.run(None, feed), strict=True)), [
            value.name for value in session.get_inputs()
        ]
    call = Interpreter(str(path), num_threads=os.cpu_count()).get_signature_runner()
    inputs, outputs = call.get_input_details(), call.get_output_details()

    def run(feed):
        results = call(**{name: as_stored(feed[name], detail) for name, detail in inputs.items()})
        return {name: as_real(results[name], detail) for name, detail in outputs.items()}

    return run, list(inputs)


def as_stored(x, detail):
    (scale, zero_point), dtype = detail["quantization"], detail["dtype"]
    return (np.clip(np.rint(x / scale) + zero_point, *limits(dtype)) if scale else x).astype(dtype)


def limits(dtype):
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def as_real(y, detail):
    scale, zero_point = detail["quantization"]
    return (y.astype(float) - zero_point) * scale if scale else y


def outputs_of(path, test):
    (run, names), first = runner(path), next(iter(test.values()))
    rows = [run({name: test.get(name, first)[i : i + 1] for name in names}) for i in range(len(first))]
    return {name: np.concatenate([row[name] for row in rows]).astype(float) for name in rows[0]}


def firing(results):
    """The anchors that pass the threshold of the detector's own application."""
    if "classificators" in results:
        return results["classificators"] > 0
    return np.concatenate([results[f"cls_{stride}"] * results[f"obj_{stride}"] for stride in (8, 16, 32)], 1) > 0.36


def embeddings(results, test):
    """A sentence's is the mean of its tokens."""
    (y,) = results.values()
    y = (y * test["attention_mask"][..., None]).sum(1) if y.ndim == 3 else y
    return y / np.linalg.norm(y, axis=1, keepdims=True)


def task_figure(name, want, got, test):
    if name in ("yunet", "blazeface"):
        return (firing(want) & firing(got)).sum() / (firing(want) | firing(got)).sum()
    if name in ("minilm", "dinov2_small"):
        return (embeddings(want, test) * embeddings(got, test)).sum(1).mean()
    return np.mean([want[key].argmax(1) == got[key].argmax(1) for key in want])


class Model:
    def __init__(self, name, arguments, scratch):
        self.name, self.scratch, self.peers = name, scratch / name, arguments.peers
        self.scratch.mkdir()
        (self.source,) = arguments.folder.glob(f"{name}.*")
        self.samples, self.test_file = (arguments.folder / f"{name}_{part}.npz" for part in ("calib", "test"))
        # The peers get the model simplified, in a recent opset and with float32 weights, which some need.
        self.floats = {suffix: self.scratch / f"float{suffix}" for suffix in (".onnx", ".tflite")}
        run_once([sys.executable, "-c", IN_FLOAT32, self.source, self.floats[".onnx"]])
        run_once([*TENSORFERRY, "convert", self.floats[".onnx"], self.floats[".tflite"]])

    def ours(self, file, *flags):
        path = self.scratch / file
        return path, run_once([*TENSORFERRY, "convert", self.source, path, "--json", *flags])

    def by_peer(self, peer, suffix):
        path = self.scratch / f"{peer}{suffix}"
        return path, run_once([self.peers, PEER_SCRIPT, peer, self.floats[suffix], self.samples, path])

    def qualities(self, paths):
        test = {key: x for key, x in np.load(self.test_file).items() if key != "y"}
        want = outputs_of(self.floats[".onnx"], test)
        for got in (outputs_of(path, test) for path in paths):
            worst = min(10 * np.log10((want[key] ** 2).sum() / ((want[key] - got[key]) ** 2).sum()) for key in want)
            yield f"{worst:.1f}, {task_figure(self.name, want, got, test):.4f}"


def compare_int8(models):
    # All are written before any is loaded, since a child's peak memory starts at its parent's.
    written = [
        [model.ours("int8.tflite", "--quantize", "int8", "--calibration", model.samples)]
        + [model.by_peer(*peer) for peer in PEERS.values()]
        for model in models
    ]
    accuracy, expense = [], []
    for model, own in zip(models, written, strict=True):
        paths, costs = zip(*own, strict=True)
        told = json.loads(costs[0].output)["quantization"]
        accuracy.append([model.name, f"{told['sqnr_db']:.1f} ± {told['sqnr_spread_db']:.1f}", *model.qualities(paths)])
        in_float, in_int8 = best_times([model.floats[".tflite"], paths[0]])
        cells = [f"{cost.seconds:.1f}, {cost.megabytes:,.0f}" for cost in costs]
        expense.append([model.name, *cells, f"{costs[0].seconds / costs[2].seconds:.1f}", f"{in_int8 / in_float:.2f}"])
    print_table(["dB, task", "The summary says", "tensorferry", *PEERS], accuracy)
    print_table(["CPU s, peak MB", "tensorferry", *PEERS, "Over NNCF's", "The file's time over float's"], expense)


def compare_int4(model):
    flags = {"": [], ", with samples": ["--calibration", model.samples]}
    written = {
        f"{suffix}{how}": model.ours(f"int4-{len(more)}.{suffix}", "--quantize", "int4-weights", *more)[0]
        for suffix in ("tflite", "onnx")
        for how, more in flags.items()
    }
    written["MatMulNBits"] = model.by_peer("matmul_nbits", ".onnx")[0]
    sizes = [f"{path.stat().st_size / 1e6:.1f}" for path in written.values()]
    rows = zip(written, sizes, model.qualities(written.values()), strict=True)
    print_table([f"{model.name} in 4 bits", "MB", "dB, task"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--only", choices=["int8", "int4"])
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        models = [Model(name, arguments, Path(scratch)) for name in arguments.names]
        if arguments.only != "int4":
            compare_int8(models)
        for model in models:
            if model.name == "minilm" and arguments.only != "int8":
                compare_int4(model)
