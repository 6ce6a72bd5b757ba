"""Detectors with their heads in int8 C and TFLite, beside their sources. Without a model, the cost of heads alone."""

import argparse
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tensorferry
from tensorferry.check.sides import Side
from tensorferry.data import open_dataset
from tensorferry.execute.floating import FloatExecutor
from tensorferry.formats.registry import source_format, writer_for
from tensorferry.ir import Builder, Graph, Value
from tensorferry.ir.ops.detection import detect
from tensorferry.options import DataOptions, FormatOptions
from tensorferry.rewrite.layout.images import image_layouts

SAME_BOX, MOST_COMPARED = 0.7, 20


def detections(outputs):
    """Rows of two corners, a score and a class, from the layouts that detectors have."""
    first = outputs[0]
    if len(outputs) == 4:  # TFLite_Detection_PostProcess
        return np.column_stack([first[0], outputs[2][0], outputs[1][0]])[: int(outputs[3][0])]
    if first.shape[-1] == 7:  # DetectionOutput
        return first[0, 0][:, [3, 4, 5, 6, 2, 1]]
    if first.shape[-1] == 6:  # YOLO, end to end
        return first[0]
    centres, sizes, scores = np.split(first[0].T, [2, 4], axis=1)  # YOLO, before any choice
    table = np.column_stack([centres - sizes / 2, centres + sizes / 2, scores.max(1), scores.argmax(1)])
    return table[np.argsort(-table[:, 4], kind="stable")[:300]]


def matches(ours, theirs, least_score):
    """For each of the best of `ours`: its overlap with the nearest of its class in `theirs`, and their scores' gap."""
    for row in ours[ours[:, 4] > least_score][:MOST_COMPARED]:
        others = np.vstack([theirs[theirs[:, 5] == row[5]], np.zeros(6)])
        shared = (np.minimum(row[2:4], others[:, 2:4]) - np.maximum(row[:2], others[:, :2])).clip(0).prod(1)
        areas = np.prod(row[2:4] - row[:2]) + (others[:, 2:4] - others[:, :2]).prod(1)
        overlaps = shared / np.maximum(areas - shared, 1e-12)
        yield overlaps.max(), abs(others[overlaps.argmax(), 4] - row[4])


def agreement(expected, got, least_score):
    found, true = (
        np.array([match for a, z in zip(*sides, strict=True) for match in matches(a, z, least_score)]).reshape(-1, 2)
        for sides in ((expected, got), (got, expected))
    )
    same = found[found[:, 0] >= SAME_BOX]
    counts = [f"{np.count_nonzero(pairs[:, 0] >= SAME_BOX)} of {len(pairs)}" for pairs in (found, true)]
    return [*counts, *(f"{np.median(column):.3g}" if len(same) else "" for column in same.T)]


def measure_model(path, arguments, folder):
    graph, plain = tensorferry.load(path), FormatOptions()
    preparing = DataOptions(mean=arguments.mean, std=arguments.std, bgr=arguments.bgr)
    noise = np.random.default_rng(0).standard_normal((24, *graph.inputs[0].shape[1:]), np.float32)
    photos = open_dataset(arguments.photos or noise, graph, preparing, image_layouts(graph))
    photos = list(photos[: len(photos)])
    calibration, judged = np.concatenate([x[0] for x in photos[::2]]), photos[1::2]
    form = source_format(path, None)
    runtime = FloatExecutor(graph) if form.name == "pt2" else form.source_runtime(path, graph, plain)
    expected = list(map(detections, Side(graph, runtime).outputs(judged)))
    options = {} if graph.is_quantized else {"quantize": arguments.quantize, "calibration": calibration}
    if options:  # What the network makes of the first rounding alone, before any layer is quantized.
        step = np.ptp(calibration) / 255
        outputs = Side(graph, runtime).outputs([[np.round(x[0] / step) * step] for x in judged])
        figures = agreement(expected, list(map(detections, outputs)), arguments.least_score)
        print("|", " | ".join([str(path), "float, on 8-bit inputs", "", *figures, ""]), "|", flush=True)
    for suffix in ("c", "tflite"):
        written = folder / f"net.{suffix}"
        done = tensorferry.convert(path, written, check_data=calibration[:3], **options)
        side = Side(done.graph, writer_for(written, plain, None).runtime(written, done.graph, plain))
        figures = agreement(expected, list(map(detections, side.outputs(judged))), arguments.least_score)
        loss = f"{done.to_json()['quantization']['sqnr_db']:.1f}" if options else ""
        print("|", " | ".join([str(path), suffix, done.verification.status, *figures, loss]), "|", flush=True)


def best_milliseconds(call, rounds=15):
    def once():
        start = time.process_time()
        call()
        return 1000 * (time.process_time() - start)

    return f"{min(once() for _ in range(rounds)):.2f}"


def time_in_c(path, arena_bytes, inputs):
    library = path.with_suffix(".so")
    subprocess.run(["cc", "-std=c99", "-O2", "-shared", "-fPIC", path, "-o", library, "-lm"], check=True)
    net, memory = ctypes.CDLL(str(library)), np.zeros(arena_bytes + 64, np.uint8)
    arena = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
    getattr(net, f"{path.stem}_init")(arena)

    def call():
        for number, x in enumerate(inputs):
            accessor = getattr(net, f"{path.stem}_input_{number}")
            accessor.restype = ctypes.c_void_p
            ctypes.memmove(accessor(arena), x.ctypes.data, x.nbytes)
        getattr(net, f"{path.stem}_run")(arena)

    return best_milliseconds(call)


def time_in_litert(path, inputs):
    lite = Interpreter(str(path), num_threads=1)
    lite.allocate_tensors()

    def call():
        for detail, x in zip(lite.get_input_details(), inputs, strict=True):
            lite.set_tensor(detail["index"], x)
        lite.invoke()

    return best_milliseconds(call)


def measure_head(anchors, least_score, folder):
    """Suppression in each of 90 classes, with 100 detections in all."""
    random, values = np.random.default_rng(0), [Value("boxes", shape=(1, anchors, 1, 4))]
    values.append(Value("scores", shape=(1, anchors, 90)))
    graph = Graph(values, detect(Builder(), *values, overlap=0.5, least_score=least_score, per_class=100, total=100))
    starts = random.uniform(0, 0.8, (1, anchors, 1, 2))
    boxes = np.concatenate([starts, starts + random.uniform(0.05, 0.3, starts.shape)], -1)
    inputs = [x.astype(np.float32) for x in (boxes, 1 / (1 + np.exp(random.normal(7, 2, (1, anchors, 90)))))]
    source, lite = folder / f"head_{anchors}_{round(100 * least_score)}.c", folder / "head.tflite"
    frame = {value.name: x for value, x in zip(values, inputs, strict=True)}
    arena = tensorferry.save(graph, source, check_data=frame).to_json()["arena_bytes"]
    tensorferry.save(graph, lite, check_data=frame)
    times = time_in_c(source, arena, inputs), time_in_litert(lite, inputs)
    print(f"| {anchors} | {least_score} | {' | '.join(times)} | {arena - sum(x.nbytes for x in inputs):,} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--photos", type=Path, help="half calibrate, and half are compared; by default normal noise")
    parser.add_argument("--mean", type=float, nargs="+")
    parser.add_argument("--std", type=float, nargs="+")
    parser.add_argument("--bgr", action="store_true")
    parser.add_argument("--quantize", default="int8")
    parser.add_argument("--least-score", type=float, default=0.5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.models:
            print("| Model | Target | Check | Found again | In the source too | Overlap | Score gap | SQNR, dB |")
        else:
            print("| Anchors | Threshold | C, ms | LiteRT, ms | C's arena beside the inputs |")
            for anchors, least_score in ((1917, 0.3), (1917, 0), (8400, 0.3), (8400, 0)):
                measure_head(anchors, least_score, Path(folder))
        for path in arguments.models:
            measure_model(path, arguments, Path(folder))


if __name__ == "__main__":
    main()
