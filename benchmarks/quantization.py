"""Quantized models in their runtimes, beside TFLiteConverter and ONNX Runtime's quantizer; and the corpus as int8."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

MODELS = {"ResNet-8": ("resnet8-keras", "cifar10"), "KWS": ("kws-savedmodel", "kws")}
CALIBRATION = {"resnet8": ("cifar10", 1), "kws": ("kws", 1), "mnist": ("mnist", 255), "vww": ("vww", 255)}
CALIBRATION["wakeword"] = ("wakeword", 1)


def tflite_converter(source, data, destination):
    import tensorflow as tf
    import tf_keras

    if Path(source).is_dir():
        converter = tf.lite.TFLiteConverter.from_saved_model(source)
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(tf_keras.models.load_model(source, compile=False))
    samples = np.load(data)["x"].astype(np.float32)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in samples)
    Path(destination).write_bytes(converter.convert())


def onnx_runtime_quantizer(source, data, destination):
    """Its best settings: batch norm folded, a scale for each channel, and percentile ranges."""
    import onnx
    from onnxruntime import quantization

    name = onnx.load(source).graph.input[0].name
    feeds = ({name: x[None].astype(np.float32)} for x in np.load(data)["x"])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    method = quantization.CalibrationMethod.Percentile
    quantization.quantize_static(source, destination, Reader(), per_channel=True, calibrate_method=method)


PEERS = {function.__name__: function for function in (tflite_converter, onnx_runtime_quantizer)}


def in_litert(path, samples, kernels="AUTO"):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    lite, results = Interpreter(str(path), experimental_op_resolver_type=getattr(OpResolverType, kernels)), []
    lite.allocate_tensors()
    for x in samples:
        lite.set_tensor(lite.get_input_details()[0]["index"], x[None])
        lite.invoke()
        results.append(lite.get_tensor(lite.get_output_details()[0]["index"]))
    return np.concatenate(results)


def in_onnx_runtime(path, samples):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its int8 kernels saturate without VNNI.
    session = onnxruntime.InferenceSession(str(path), options)
    return np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in samples])


RUNTIMES = {
    "tflite": {"LiteRT reference": lambda path, x: in_litert(path, x, "BUILTIN_REF"), "XNNPACK": in_litert},
    "onnx": {"ONNX Runtime": in_onnx_runtime},
}


def accuracy_rows(shared, folder, model, data):
    from support.quantization import decibels, differing_integers

    source, calibration = measure.corpus(shared)[model]["path"], shared / "data" / f"{data}_calib.npz"
    test, exact_path = np.load(shared / "data" / f"{data}_test.npz"), folder / "float.onnx"
    measure.run_once([*measure.TENSORFERRY, "convert", source, exact_path])
    x = test["x"].astype(np.float32)
    exact = in_onnx_runtime(exact_path, x)
    yield ["float", "ONNX Runtime", "", f"{np.mean(exact.argmax(1) == test['y']):.2%}", "", ""]

    def ours(scheme, *flags):
        convert = [*measure.TENSORFERRY, "convert", "--quantize", scheme, "--calibration", calibration]
        return [*convert, *flags, source]

    jobs = [
        ("int8", "tflite", ours("int8")),
        ("int8", "onnx", ours("int8")),
        *((scheme, "onnx", ours(scheme)) for scheme in ("uint8", "int4", "fixed-point")),
        ("int8, `--recipe minmax`", "tflite", ours("int8", "--recipe", "minmax")),
        ("TFLiteConverter int8", "tflite", [sys.executable, __file__, "tflite_converter", source, calibration]),
        ("ONNX Runtime int8", "onnx", [sys.executable, __file__, "onnx_runtime_quantizer", exact_path, calibration]),
    ]
    for name, suffix, command in jobs:
        path = folder / f"quantized.{suffix}"
        cost = measure.run_once([*command, path])
        for runtime, run in RUNTIMES[suffix].items():
            got = run(path, x)
            shares = [f"{np.mean(got.argmax(1) == wanted):.2%}" for wanted in (test["y"], exact.argmax(1))]
            yield [name, runtime, f"{decibels(exact, got):.1f}", *shares, f"{cost.seconds:.1f}"]
        if name == "fixed-point":
            differing, count = differing_integers(path, x[:20])
            yield [name, f"{differing} of {count:,} results differ from integers", "", "", "", ""]


def corpus_rows(shared, folder):
    for name, entry in measure.corpus(shared).items():
        if entry["quantized"] or "lstm" in name:
            continue
        flags = ["--weights", shared / "corpus" / entry["weights"]] if "weights" in entry else []
        if data := CALIBRATION.get(name.partition("-")[0]):
            flags += ["--calibration", shared / "data" / f"{data[0]}_calib.npz", "--std", data[1]]
        else:
            np.save(folder / "case.npy", np.load(shared / "corpus" / name / "case.npz")["in0"])
            flags += ["--calibration", folder / "case.npy"]
        if entry["format"] == "graphdef":
            flags += ["--inputs", "x".join(map(str, entry["inputs"][0]["shape"]))]
        row = [name]
        for suffix in RUNTIMES:
            command = [*measure.TENSORFERRY, "convert", entry["path"], folder / f"model.{suffix}", "--quantize", "int8"]
            done = subprocess.run([*map(str, [*command, *flags]), "--json"], capture_output=True, text=True)
            summary = {} if done.returncode else json.loads(done.stdout)
            in_float = ", partly float" * any("in float" in note for note in summary.get("notes", ()))
            row.append(summary["verification"]["status"] + in_float if summary else " ".join(done.stderr.split())[:200])
        facts = summary.get("quantization", {})
        yield [*row, facts.get("samples"), f"{facts.get('sqnr_db') or 0:.1f}"]


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--only", choices=[*MODELS, "corpus"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for title, names in MODELS.items():
            if arguments.only in (None, title):
                header = [title, "Runtime", "SQNR, dB", "Top-1", "Same as float", "CPU s"]
                measure.print_table(header, accuracy_rows(arguments.shared, Path(folder), *names))
        if arguments.only in (None, "corpus"):
            header = ["Model", "TFLite", "ONNX", "Samples", "SQNR, dB"]
            measure.print_table(header, corpus_rows(arguments.shared, Path(folder)))


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    PEERS[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:2] and sys.argv[1] in PEERS else main()
