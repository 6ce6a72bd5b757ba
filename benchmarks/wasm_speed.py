"""WebAssembly beside onnxruntime-web and LiteRT.js in node: processor time for one inference on one thread."""

import json
import subprocess
import tempfile
from pathlib import Path

import measure
import numpy as np
from c_speed import Layers, random_input

import tensorferry
from tensorferry.formats.wasm.node import node_command

MODELS = {
    "KWS int8": "kws-tflite-int8",
    "ResNet-8 int8": "resnet8-tflite-int8",
    "ResNet-8 float": "resnet8-tflite-float",
    "MobileNetV2 float": None,
}
PEERS = ("onnxruntime-web", "@litertjs/core")
AGREEMENT = 0.05
"""Of the largest output. Right int8 kernels differ by some steps."""


def install_peers(folder):
    if not all((folder / "node_modules" / name).exists() for name in PEERS):
        options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts", "--silent"]
        subprocess.run(["npm", "install", *options, "--prefix", folder, *PEERS], check=True)
    for name in PEERS:
        print(name, json.loads((folder / "node_modules" / name / "package.json").read_text())["version"])


def contender(engine, conversion, real, path):
    (x,) = conversion.graph.inputs
    x.to_stored(real).tofile(f"{path}.input")
    described = {"dtype": x.stored_dtype.name, "shape": real.shape}
    return {"engine": engine, "model": str(path), "input": f"{path}.input", **described}


def row(model, folder, peers, cpu):
    """LiteRT.js takes no int8 tensors, so its model quantizes the input itself."""
    ours = tensorferry.convert(model, folder / "net.wasm", cpu=cpu, verify=False)
    (x,) = ours.graph.inputs
    fixed = {"inputs": {x.name: x.shape}, "verify": False}
    onnx = tensorferry.convert(model, folder / "net.onnx", runtime="onnxruntime", **fixed)
    lite = tensorferry.convert(model, folder / "net.tflite", io_type="float32", **fixed)
    real = x.to_real(random_input(x))
    contenders = [
        contender("tensorferry", ours, real, folder / "net.mjs"),
        contender("onnxruntime", onnx, real, folder / "net.onnx"),
        contender("litert", lite, real, folder / "net.tflite"),
    ]
    job = json.dumps({"peers": str(peers), "contenders": contenders})
    printed = measure.run_once([*node_command(cpu), Path(__file__).with_suffix(".mjs"), job]).output
    results = json.loads(printed.splitlines()[-1])
    sides = [conversion.graph.outputs[0] for conversion in (ours, onnx, lite)]
    own, *others = (y.to_real(np.array(each["output"], y.stored_dtype)) for y, each in zip(sides, results, strict=True))
    if any(np.abs(own - other).max() > AGREEMENT * np.abs(own).max() for other in others):
        raise RuntimeError(f"the runtimes disagree on {model}")
    times = [each["ms"] for each in results]
    size = (folder / "net.wasm").stat().st_size
    return *(f"{ms:.3g}" for ms in times), f"{times[0] / min(times[1:]):.2f}", f"{size / 1e3:,.0f}"


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--cpu", default="simd128", help="with relaxed-simd, the peers may use that too")
    parser.add_argument("--only", default="", help="models whose title has this in it")
    parser.add_argument("--peers", type=Path, help="a folder for npm to keep them in; by default a temporary one")
    arguments = parser.parse_args()
    corpus = measure.corpus(arguments.shared)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        peers = (arguments.peers or folder).absolute()
        install_peers(peers)

        def rows():
            for title, name in MODELS.items():
                if arguments.only in title:
                    model = corpus[name]["path"] if name else Layers().save(Layers.mobilenet_v2, folder / "v2.tflite")
                    yield title, *row(model, folder, peers, arguments.cpu)

        times = ["Ours, ms", "onnxruntime-web", "LiteRT.js", "Ours over the faster"]
        measure.print_table([f"--cpu {arguments.cpu}", *times, "Our module, kB"], rows())


if __name__ == "__main__":
    main()
