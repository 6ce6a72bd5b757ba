"""Instructions, RAM and flash of the four int8 MLPerf Tiny models on Cortex-M processors, counted in QEMU."""

import contextlib
import dataclasses
import math
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import measure
import numpy as np

import tensorferry
from tensorferry.codegen.run.emulation import Image
from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.processors import NAMES, processor_named
from tensorferry.execute.integer import IntegerExecutor

MODELS = {"KWS": "kws", "ResNet-8": "resnet8", "VWW": "vww", "Anomaly": "anomaly"}
ARENA_LIMITS = (12_000, 40_000, 45_000, 2_500)
STACK_LIMIT = 1000
CMSIS_NN = {
    "cortex-m4": ((7_416_625, 28_612_919, 23_421_391, 570_736), (28_588, 23_880, 31_732, 9_280)),
    "cortex-m55": ((1_752_936, 4_571_962, 6_254_723, 62_067), (24_730, 19_728, 28_442, 5_060)),
}
"""Its instructions and its bytes of code, in its best build. docs/benchmarks/cortex-m.md has the method."""
BUILDS = {
    "cortex-m4:gcc": 1.6,
    "cortex-m4:clang": None,
    "cortex-m7:gcc": None,
    "cortex-m33:gcc": None,
    "cortex-m55:clang": 1.3,
    "cortex-m55:gcc": None,
    "cortex-m85:clang": None,
}
"""With the least geometric mean gain, for the builds that have a target."""
PORTABLE_BUILDS = {"cortex-m0plus:gcc": 17_000_000, "cortex-m0plus:clang": math.inf, "cortex-m3:gcc": math.inf}
"""With the most instructions for KWS."""
COMPILERS = {"gcc": "arm-none-eabi-gcc", "clang": shutil.which("clang-19") or "clang"}


class Portable(Processor):
    """The portable code, built for a core without kernels of its own. It runs on the M4, which has its instructions."""

    board = processor_named("cortex-m4").board

    def __init__(self, core):
        self.flags = (f"-mcpu={core}", "-mthumb")

    def build(self, source, folder):
        return Image(source, folder, self.flags, self.board)


def processor_for(core):
    return processor_named(core) if core in NAMES else Portable(core)


@contextlib.contextmanager
def compiling_for(build):
    """With the compiler of one of `BUILDS`. Gives its processor."""
    cpu, compiler = build.split(":")
    with mock.patch.dict(os.environ, CC=COMPILERS[compiler]):
        yield cpu


def random_samples(graph, count):
    """Uniform noise saturates the early layers, so the later samples are calmer."""
    random, (x,) = np.random.default_rng(0), graph.inputs
    low, high = x.quant.limits
    noise = [random.integers(low, high + 1, x.shape) // (1 + number % 4) for number in range(count)]
    return [[array.astype(x.stored_dtype)] for array in noise]


def judged(model, graph, samples):
    """The outputs of TFLite Micro, or of the integer executor if that is not installed."""
    try:
        from tflite_micro.python.tflite_micro.runtime import Interpreter
    except ImportError:
        return "the integer executor", [IntegerExecutor(graph).run(inputs)[0] for inputs in samples]
    micro, outputs = Interpreter.from_file(str(model), arena_size=2**22), []
    for (x,) in samples:
        micro.set_input(x, 0)
        micro.invoke()
        outputs.append(micro.get_output(0).copy())
    return "TFLite Micro", outputs


def measured(model, cpu, source, inputs):
    processor = processor_for(cpu)
    graph = tensorferry.convert(model, source, cpu=processor.name, verify=False).graph
    runtime, samples = CompiledRuntime(source, graph, processor), random_samples(graph, inputs)
    judge, expected = judged(model, graph, samples)
    got = [outputs[0] for outputs in runtime.run_from_start(samples)]
    arena = int(re.findall(r"_ARENA_BYTES (\d+)", source.with_suffix(".h").read_text())[0])
    equal = sum(map(np.array_equal, got, expected))
    return {**dataclasses.asdict(runtime.measured), "arena_bytes": arena, "judge": judge, "equal": equal}


def print_profile(cpu, source):
    """Runs a copy of the code that notes the board's counter between the layers, and gives that as its output."""
    processor, (head, body) = processor_for(cpu), source.read_text().split("void net_run(")
    layers = re.findall(r"^    /\* (\w+).*\n    (\w+)", body, re.MULTILINE)
    lap = f"*lap++ = *(volatile uint32_t *){processor.board.clocks + 0x18};"
    body = re.sub(r"^    /\* .*$", lap, body, flags=re.MULTILINE).replace("\n}", f"{lap}\n}}", 1)
    source.write_text(f"{head}uint32_t laps[{len(layers) + 1}], *lap = laps;\nvoid net_run({body}")
    (source.parent / "harness.h").write_text(
        '#include "net.h"\nextern uint32_t laps[];\n#define LAPS(arena) laps\n#define HARNESS_INIT net_init\n'
        "#define HARNESS_RUN net_run\n#define HARNESS_ARENA_SIZE NET_ARENA_BYTES\n#define HARNESS_EACH_INPUT(X)\n"
        f"#define HARNESS_EACH_OUTPUT(X) X(LAPS, {4 * len(layers) + 4})\n"
    )
    ticks = np.diff(np.frombuffer(processor.build(source, source.parent).run(1, b""), "<u4"))
    rows = [
        (*layer, f"{processor.board.instructions(int(took)):,}", f"{took / ticks.sum():.1%}")
        for layer, took in zip(layers, ticks, strict=True)
    ]
    measure.print_table(("Layer", "Kernel", "Instructions", "Share"), rows)


def report(build, paths, results, inputs):
    """Prints a build's table, and gives the targets that it misses."""
    rows = [
        (title, *(f"{facts[key]:,}" for facts in results))
        for title, key in (
            ("Instructions", "instructions"),
            ("Arena, bytes", "arena_bytes"),
            ("Stack, bytes", "stack_bytes"),
            ("Code, bytes", "code_bytes"),
            ("Code and constants, bytes", "flash_bytes"),
        )
    ]
    rows.append((f"Inputs equal to {results[0]['judge']}", *(f"{facts['equal']} of {inputs}" for facts in results)))
    checks = {"outputs": all(facts["equal"] == inputs for facts in results)}
    checks["instructions"] = results[0]["instructions"] <= PORTABLE_BUILDS.get(build, math.inf)
    if peer := CMSIS_NN.get(build.partition(":")[0]):
        gains = [theirs / facts["instructions"] for theirs, facts in zip(peer[0], results, strict=True)]
        flash = [code + path.stat().st_size for code, path in zip(peer[1], paths, strict=True)]
        mean = math.prod(gains) ** (1 / len(gains))
        rows.insert(1, (f"Gain on CMSIS-NN (geometric mean {mean:.2f})", *(f"{gain:.2f}" for gain in gains)))
        rows.insert(-1, ("CMSIS-NN's code and the .tflite, bytes", *(f"{size:,}" for size in flash)))
        if BUILDS[build]:
            checks["gain"] = mean >= BUILDS[build] and min(gains) >= 1
            for key, limits in (("arena", ARENA_LIMITS), ("flash", flash), ("stack", [STACK_LIMIT] * len(paths))):
                checks[key] = all(facts[f"{key}_bytes"] <= most for facts, most in zip(results, limits, strict=True))
    measure.print_table((build, *MODELS), rows)
    print()
    return [f"{build} {name}" for name, holds in checks.items() if not holds]


def main():
    parser = measure.parser(__doc__)
    builds = [*BUILDS, *PORTABLE_BUILDS]
    parser.add_argument("--builds", nargs="+", choices=builds, default=builds)
    parser.add_argument("--inputs", type=int, default=200, help="on how many inputs the outputs are compared")
    parser.add_argument("--profile", action="store_true", help="also count each layer")
    arguments, missed = parser.parse_args(), []
    paths = [measure.corpus(arguments.shared)[f"{name}-tflite-int8"]["path"] for name in MODELS.values()]
    for build in arguments.builds:
        results = []
        with tempfile.TemporaryDirectory() as folder, compiling_for(build) as cpu:
            for path in paths:
                results.append(measured(path, cpu, Path(folder) / "net.c", arguments.inputs))
                if arguments.profile:
                    print_profile(cpu, Path(folder) / "net.c")
                    print()
        missed += report(build, paths, results, arguments.inputs)
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
