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

TIMED = ("mobilenet_v3_small", "efficientnet_b0", "convnext", "vit", "swin", "mobilevit", "lraspp")
COMPILED = ("mobilenet_v3_small", "convnext", "vit", "mobilevit", "yolo11n")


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
    parser.add_argument("--only", choices=["xnnpack", "ethos-u"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for runtime, measure in (("xnnpack", time_in_xnnpack), ("ethos-u", compile_with_vela)):
            if arguments.only in (None, runtime):
                measure(arguments.zoo, Path(scratch))
