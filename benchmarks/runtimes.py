"""int8 beside float in XNNPACK on one thread, and what Vela makes of the same models.

    python benchmarks/runtimes.py ZOO

ZOO has NAME-onnx/model.onnx for each model. The calibration samples are noise, which does not change a time.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from measure import best_times, print_table

import tensorferry
from tensorferry.extend import Builder

TIMED = ("mobilenet_v3_small", "efficientnet_b0", "convnext", "vit", "swin", "mobilevit", "lraspp")
COMPILED = ("mobilenet_v3_small", "convnext", "vit", "mobilevit", "yolo11n")
KERNELS = {
    "Dense, 197 rows of 192": ((1, 197, 192), (192, 192), None),
    "Dense, 64 rows of 768": ((1, 64, 768), (768, 768), None),
    "1 x 1 on 56 x 56 x 24": ((1, 24, 56, 56), (24, 24, 1, 1), 1),
    "1 x 1 on 28 x 28 x 96": ((1, 96, 28, 28), (96, 96, 1, 1), 1),
    "3 x 3 on 28 x 28 x 64": ((1, 64, 28, 28), (64, 64, 3, 3), 1),
    "Depthwise 3 x 3 on 56 x 56 x 72": ((1, 72, 56, 56), (72, 1, 3, 3), 72),
}
"""The shapes of the input and of the weights, and a convolution's groups."""


def in_int8(source):
    (x,) = tensorferry.load(source).inputs
    return {"quantize": "int8", "calibration": np.random.default_rng(0).standard_normal((8, *x.shape[1:]), np.float32)}


def time_in_xnnpack(zoo, folder):
    rows, ratios = [], []
    for name in TIMED:
        source = zoo / f"{name}-onnx" / "model.onnx"
        forms = [{**scheme, "runtime": runtime} for scheme in ({}, in_int8(source)) for runtime in (None, "xnnpack")]
        paths = [folder / f"{place}.tflite" for place in range(len(forms))]
        done = [tensorferry.convert(source, path, verify=False, **how) for path, how in zip(paths, forms, strict=True)]
        *floats, plain, tailored = best_times(paths)
        ratios.append((plain / min(floats), tailored / min(floats)))
        outside = len(done[-1].facts["runtimes"]["xnnpack"]["problems"])
        rows.append([name, f"{min(floats):.2f}", *(f"{ratio:.2f}" for ratio in ratios[-1]), outside])
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    header = ["Model", "Float, ms", "int8", "int8 with `--runtime xnnpack`", "Operators outside XNNPACK"]
    print_table(header, [*rows, ["Geometric mean", "", *means, ""]])


def time_kernels(zoo, folder):
    """Six layers of one kind with integer inputs and outputs, which is the best that int8 can do on this processor."""
    rng, rows = np.random.default_rng(0), []
    for name, (shape, w, group) in KERNELS.items():
        b, x = Builder(), tensorferry.Value("x", shape=shape)
        y, window = x, {"group": group, "pads": (w[-1] // 2,) * 4} if group else {}
        for _ in range(6):
            weights = rng.standard_normal(w, np.float32) / np.float32(np.prod(w[1:]) ** 0.5)
            y = b.Relu(b.Conv(y, weights, **window) if group else b.Dense(y, weights))
        paths, graph = [folder / "float.tflite", folder / "int8.tflite"], tensorferry.Graph([x], [y])
        layout, samples = {"layout": "nhwc"} if group else {}, rng.standard_normal((2, *shape[1:]), np.float32)
        tensorferry.save(graph, paths[0], **layout)
        tensorferry.save(graph, paths[1], quantize="int8", calibration=samples, io_type="int8", **layout)
        in_float, quantized = best_times(paths)
        rows.append([name, f"{quantized / in_float:.2f}"])
    print_table(["Layer", "int8 over float"], rows)


def compile_with_vela(zoo, folder):
    rows = []
    for name in COMPILED:
        source = zoo / f"{name}-onnx" / "model.onnx"
        facts = tensorferry.convert(source, folder / "npu.tflite", runtime="ethos-u", **in_int8(source)).facts
        rows.append(
            [
                name,
                f"{facts['cycles'] / 1e6:.1f}",
                *(f"{facts[key] / 1e3:,.0f}" for key in ("sram_bytes", "flash_bytes")),
            ]
        )
    print_table(["Model", "Cycles, millions", "SRAM, kB", "Flash, kB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parts = {"xnnpack": time_in_xnnpack, "kernels": time_kernels, "ethos-u": compile_with_vela}
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, measure in parts.items():
            if arguments.only in (None, name):
                measure(arguments.zoo, Path(scratch))
