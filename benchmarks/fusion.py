"""The arena, the instructions and the code of int8 models that are fused by rows, and of 4-bit weights, in QEMU."""

import dataclasses
import sys
import tempfile
from pathlib import Path

import cortex_m
import measure
import numpy as np

import tensorferry
from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.select.processors import processor_named

TARGETS = {
    "KWS": (8_500, None),
    "ResNet-8": (19_000, None),
    "VWW": (31_000, 18_000),
    "MobileNetV2 0.35": (170_000, 64_000),
    "MobileNetV2 1.0": (215_000, 140_000),
    "YOLO11n": (None, None),
}
"""The most bytes of arena, with the input in RAM and by rows."""
MOST_INSTRUCTIONS, MOST_CODE = 1.15, 1.25
MOST_INT4_CONSTANTS, MOST_INT4_INSTRUCTIONS = 0.6, 1.3
BUILDS = ("cortex-m4:gcc", "cortex-m55:clang")


def quantized(source, destination, samples, **options):
    options = {"quantize": "int8", "calibration": samples, "recipe": "minmax", "io_type": "int8", **options}
    tensorferry.convert(source, destination, verify=False, **options)
    return destination


def mobilenet(width, folder):
    """With random weights. Its normalizations are set from data, or most channels would be dead and be removed."""
    import keras

    keras.utils.set_random_seed(0)
    model, source = keras.applications.MobileNetV2(alpha=width, weights=None), folder / "mobilenet.keras"
    samples = np.random.default_rng(0).uniform(-1, 1, (8, 224, 224, 3)).astype(np.float32)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(samples, training=True)
    model.save(source)
    return quantized(source, folder / f"mobilenet{width}.tflite", samples)


def yolo(zoo, folder):
    """Up to the last convolutions of its six heads, as microcontrollers run it: the decoding would be in float."""
    source = next((zoo / "yolo11n-onnx").glob("*.onnx"))
    graph = tensorferry.load(source)
    convolutions = [node.output for node in graph.nodes if node.op == "Conv" and node.inputs[0].size(1) > 16]
    heads = [y.label for y in convolutions if [node.op for node in y.consumers] == ["Reshape"]][-6:]
    samples = np.random.default_rng(0).uniform(0, 1, (8, *graph.inputs[0].shape[1:])).astype(np.float32)
    return quantized(source, folder / "yolo.tflite", samples, layout="nhwc", outputs=heads, runtime="micro")


def models(arguments, folder):
    corpus = measure.corpus(arguments.shared)
    for name in arguments.models:
        if name in cortex_m.MODELS:
            yield name, corpus[f"{cortex_m.MODELS[name]}-tflite-int8"]["path"]
        elif name.startswith("MobileNetV2"):
            yield name, mobilenet(float(name.split()[1]), folder)
        elif arguments.zoo:
            yield name, yolo(arguments.zoo, folder)


def measured(model, cpu, folder, inputs, **options):
    conversion = tensorferry.convert(model, folder / "net.c", cpu=cpu, verify=False, **options)
    runtime = CompiledRuntime(folder / "net.c", conversion.graph, processor_named(cpu))
    outputs = [results[0] for results in runtime.run_from_start(cortex_m.random_samples(conversion.graph, inputs))]
    return {**conversion.facts, **dataclasses.asdict(runtime.measured), "outputs": outputs, "graph": conversion.graph}


def fused_rows(name, model, cpu, folder, inputs, missed):
    whole = measured(model, cpu, folder, inputs)
    yield name, "", *(f"{whole[key]:,}" for key in ("arena_bytes", "instructions", "code_bytes")), ""
    expected = cortex_m.judged(model, whole["graph"], cortex_m.random_samples(whole["graph"], inputs))[1]
    for rows, target in enumerate(TARGETS[name]):
        for limit in filter(None, (target, "least")):
            options = {"max_ram": limit, **({"rows": True} if rows else {})}
            flags, fused = f"--max-ram {limit}{' --rows' * rows}", measured(model, cpu, folder, inputs, **options)
            work, code = (fused[key] / whole[key] for key in ("instructions", "code_bytes"))
            equal = sum(map(np.array_equal, fused["outputs"], expected))
            if equal < inputs or code > MOST_CODE or (limit == target and work > MOST_INSTRUCTIONS):
                missed.append(f"{name} {cpu} {flags}")
            yield "", f"`{flags}`", f"{fused['arena_bytes']:,}", f"{work:.3f}", f"{code:.2f}", f"{equal} of {inputs}"


def four_bit_rows(shared, cpu, folder, inputs, missed):
    source, samples = measure.corpus(shared)["resnet8-keras"]["path"], shared / "data" / "cifar10_calib.npz"
    results = []
    for scheme in ("int8", "int4"):
        model = quantized(source, folder / f"{scheme}.tflite", samples, quantize=scheme, runtime="micro")
        results.append(facts := measured(model, cpu, folder, inputs))
        expected = cortex_m.judged(model, facts["graph"], cortex_m.random_samples(facts["graph"], inputs))[1]
        equal = sum(map(np.array_equal, facts["outputs"], expected))
        constants, work = (facts[key] / results[0][key] for key in ("constant_bytes", "instructions"))
        if equal < inputs or (scheme == "int4" and (constants > MOST_INT4_CONSTANTS or work > MOST_INT4_INSTRUCTIONS)):
            missed.append(f"{scheme} {cpu}")
        sizes = f"{facts['constant_bytes']:,} ({constants:.2f})", f"{facts['instructions']:,} ({work:.2f})"
        yield scheme, *sizes, f"{equal} of {inputs}"


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--zoo", type=Path, help="the folder of PyTorch models, for the YOLO")
    parser.add_argument("--models", nargs="*", choices=TARGETS, default=TARGETS)
    parser.add_argument("--builds", nargs="+", choices=cortex_m.BUILDS, default=BUILDS)
    parser.add_argument("--inputs", type=int, default=4, help="on how many inputs the outputs are compared")
    arguments, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        paths = dict(models(arguments, folder))
        for build in arguments.builds:
            with cortex_m.compiling_for(build) as cpu:
                rest = cpu, folder, arguments.inputs, missed
                rows = (row for name, path in paths.items() for row in fused_rows(name, path, *rest))
                measure.print_table((build, "Flags", "Arena, bytes", "Instructions", "Code, bytes", "Equal"), rows)
                print()
                header = f"ResNet-8, {build}", "Constants, bytes", "Instructions", "Equal"
                measure.print_table(header, four_bit_rows(arguments.shared, *rest))
                print()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
