"""Generated C beside LiteRT's XNNPACK: the time for one inference."""

import ctypes
import re
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import ai_edge_litert
import measure
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tensorferry
from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.run.toolchain import host_compiler
from tensorferry.codegen.select.processors import processor_named
from tensorferry.execute.runtime import MissingRuntimeError
from tensorferry.ir import Builder, Graph, Value

HEADLINE = {
    "KWS int8": "kws-tflite-int8",
    "ResNet-8 int8": "resnet8-tflite-int8",
    "VWW int8": "vww-tflite-int8",
    "Anomaly int8": "anomaly-tflite-int8",
    "ResNet-8 float": "resnet8-tflite-float",
    "Anomaly float": "anomaly-tflite-float",
    "BlazeFace float": "blazeface-tflite-float16",
}
ZOO = ("mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "convnext", "vit", "swin", "minilm", "whisper_encoder")
CPUS = ("portable", "avx2", "avx512-vnni", "neon", "neon-dot")
ROUNDS, ROUND_SECONDS = 100, 0.002
UP_TO_AVX2 = 0xFF
"""Of `xnn_arch_flags`."""
SHIM = """
#include <string.h>
void repeat(void *arena, const void **inputs, long calls) {{
    while (calls--) {copies}net_run(arena);
}}
"""


class Model(NamedTuple):
    title: str
    source: Path
    peer: Path
    """The TFLite file that XNNPACK runs."""
    options: dict
    inputs: list | None = None


class Layers:
    """Well-known architectures with random weights, which take as long as trained ones."""

    def __init__(self):
        self.b, self.random = Builder(), np.random.default_rng(0)

    def weights(self, *shape):
        return (self.random.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5).astype(np.float32)

    def conv(self, x, channels, size, stride=1, group=1, top=np.inf):
        w, bias = self.weights(channels, x.size(1) // group, size, size), self.weights(channels, 100)[:, 0]
        y = self.b.Conv(x, w, bias, strides=(stride, stride), group=group, auto_pad="SAME_UPPER")
        return self.b.clamp(y, (0, top)) if top else y

    def resnet18(self, x):
        x = self.b.MaxPool(self.conv(x, 64, 7, 2), kernel_shape=(3, 3), strides=(2, 2), auto_pad="SAME_UPPER")
        for channels in (64, 64, 128, 128, 256, 256, 512, 512):
            stride = channels // x.size(1)
            y = self.conv(self.conv(x, channels, 3, stride), channels, 3, top=None)
            x = self.b.Relu(self.b.Add(y, x if stride == 1 else self.conv(x, channels, 1, 2, top=None)))
        return x

    def mobilenet_v2(self, x):
        x = self.conv(x, 32, 3, 2, top=6)
        for channels, count, first_stride in zip(
            (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1), strict=True
        ):
            for stride in (first_stride, *[1] * (count - 1)):
                y = x if channels == 16 else self.conv(x, 6 * x.size(1), 1, top=6)
                y = self.conv(self.conv(y, y.size(1), 3, stride, y.size(1), top=6), channels, 1, top=None)
                x = self.b.Add(x, y) if x.shape == y.shape else y
        return self.conv(x, 1280, 1, top=6)

    def save(self, body, path, **options):
        image = Value("image", shape=(1, 224, 224, 3))
        features = self.b.ReduceMean(body(self, self.b.to_channels_first(image)), [2, 3], keepdims=0)
        logits = self.b.Dense(features, self.weights(1000, features.size(1)))
        tensorferry.save(Graph([image], [logits]), path, verify=False, **options)
        return path


def small_models(shared):
    paths = {title: measure.corpus(shared)[name]["path"] for title, name in HEADLINE.items()}
    yield from (Model(title, path, path, {}) for title, path in paths.items())
    yield Model("VWW int8 with its dead channels", paths["VWW int8"], paths["VWW int8"], {"prune_channels": False})


def large_models(folder, only=""):
    np.save(folder / "images.npy", np.random.default_rng(0).random((4, 224, 224, 3), np.float32))
    int8 = {"quantize": "int8", "calibration": folder / "images.npy", "io_type": "int8"}
    for title, body in (("ResNet-18", Layers.resnet18), ("MobileNetV2", Layers.mobilenet_v2)):
        for kind, options in (("float", {}), ("int8", int8)):
            if only in f"{title} {kind}":
                path = Layers().save(body, folder / f"{title}-{kind}.tflite", **options)
                yield Model(f"{title} {kind}", path, path, {})


def zoo_models(zoo, folder, only, scheme):
    """XNNPACK gets the TFLite file that is written for it, which it takes whole."""
    for name in (name for name in ZOO if re.search(only, name)):
        case, source = np.load(zoo / f"{name}-pt2" / "case.npz"), zoo / f"{name}-pt2" / "model.pt2"
        inputs, options = [case[key] for key in sorted(case) if key.startswith("in")], {}
        if scheme:
            options = {"quantize": scheme}
        if scheme == "int8":
            names = [value.name for value in tensorferry.load(source).inputs]
            options |= {"calibration": dict(zip(names, inputs, strict=True)), "recipe": "minmax"}
        tensorferry.convert(source, folder / f"{name}.tflite", runtime="xnnpack", verify=False, **options)
        yield Model(name, source, folder / f"{name}.tflite", options, inputs)


def random_input(value):
    random = np.random.default_rng(0)
    drawn = random.integers(-128, 128, value.shape) if value.quant else random.random(value.shape)
    return drawn.astype(value.stored_dtype)


class Compiled:
    def __init__(self, model, folder, build):
        source = Path(tempfile.mkdtemp(dir=folder), "net.c")
        options = {"cpu": build.cpu, **model.options, **({"threads": build.threads} if build.threads > 1 else {})}
        self.conversion = tensorferry.convert(model.source, source, verify=False, **options)
        self.inputs = model.inputs or [random_input(value) for value in self.conversion.graph.inputs]
        copies = "".join(f"memcpy(net_input_{n}(arena), inputs[{n}], {x.nbytes}), " for n, x in enumerate(self.inputs))
        source.write_text(source.read_text() + SHIM.format(copies=copies))
        flags = [*processor_named(build.cpu).flags, *shlex.split(build.flags), *["-fopenmp"] * (build.threads > 1)]
        library = source.with_suffix(".so")
        subprocess.run([*host_compiler(), *flags, "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        self.library = ctypes.CDLL(library)
        self.memory = np.zeros(self.conversion.facts["arena_bytes"] + 64, np.uint8)
        self.arena = ctypes.c_void_p(self.memory.ctypes.data + -self.memory.ctypes.data % 64)
        self.pointers = (ctypes.c_void_p * len(self.inputs))(*(x.ctypes.data for x in self.inputs))
        self.library.net_init(self.arena)

    def __call__(self, calls):
        self.library.repeat(self.arena, self.pointers, ctypes.c_long(calls))


def xnnpack(path, inputs, threads=1):
    lite = Interpreter(str(path), num_threads=threads)
    lite.allocate_tensors()
    for detail, x in zip(lite.get_input_details(), inputs, strict=True):
        lite.set_tensor(detail["index"], x.astype(detail["dtype"]))

    def repeat(calls):
        invoke = lite.invoke
        for _ in range(calls):
            invoke()

    return repeat


def hold_xnnpack_to_avx2():
    """It has no option for that. Before it chooses kernels, its record of the processor loses all later features."""
    path = Path(ai_edge_litert.__file__).with_name("libpywrap_litert_common.so")
    symbols = subprocess.run(["nm", path], capture_output=True, text=True, check=True).stdout
    offset = int(re.search(r"(\w+) t xnn_init_hardware_config\n", symbols)[1], 16)
    start = ctypes.c_size_t.from_address(ctypes.CDLL(path)._handle).value  # The first field of glibc's link_map.
    record = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_uint64))(start + offset)()
    if record[1] & UP_TO_AVX2 != UP_TO_AVX2 or record[1] == UP_TO_AVX2:
        raise SystemExit("this release of XNNPACK keeps its features elsewhere")
    record[1] = UP_TO_AVX2


def microseconds(*contenders, threads=1):
    """The best of each, over rounds in which they take turns. Other work on the machine only ever adds time."""
    clock = time.thread_time if threads == 1 else time.perf_counter

    def once(repeat, calls):
        start = clock()
        repeat(calls)
        return (clock() - start) / calls

    def timed(repeat, calls):
        """The other's threads spin for a while before they sleep. Both cores are seldom undisturbed at once."""
        if threads > 1:
            time.sleep(0.04)
        repeat(1)
        return min(once(repeat, calls) for _ in range(1 if threads == 1 else 15))

    counts = [max(int(ROUND_SECONDS / timed(repeat, 3)), 1) for repeat in contenders]
    rounds = [list(map(timed, contenders, counts)) for _ in range(ROUNDS)]
    return [1e6 * min(times) for times in zip(*rounds, strict=True)]


def idle_xnnpack(folder):
    """A model of one addition. What it takes is the cost of calling LiteRT from Python, and is taken off its times."""
    x = Value("x", shape=(1, 1))
    tensorferry.save(Graph([x], [Builder().Add(x, 1)]), folder / "idle.tflite", verify=False)
    return xnnpack(folder / "idle.tflite", [np.ones((1, 1), np.float32)])


def compare(models, folder, build):
    idle, ratios = idle_xnnpack(folder), []

    def rows():
        for model in models:
            compiled = Compiled(model, folder, build)
            peer = xnnpack(model.peer, compiled.inputs, build.threads)
            ours, theirs, calling = microseconds(compiled, peer, idle, threads=build.threads)
            ratios.extend([ours / (theirs - calling)] * (model.title in (*HEADLINE, *ZOO)))
            yield model.title, f"{ours:,.1f}", f"{theirs - calling:,.1f}", f"{ours / (theirs - calling):.2f}"

    measure.print_table([f"--cpu {processor_named(build.cpu).name}", "Ours, µs", "XNNPACK, µs", "Ratio"], rows())
    if ratios:
        print(f"Geometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}; the worst: {max(ratios):.2f}")


def exactness(models, folder):
    """The arena, and how many of 200 inputs, half of them noise and half smooth, give other outputs in TFLite Micro."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter as Micro

    def cells(model):
        random, micro, expected = np.random.default_rng(0), Micro.from_file(str(model), arena_size=2**20), []
        shape = micro.get_input_details(0)["shape"]
        walks = random.normal(0, 6, (100, *shape)).cumsum(2) + random.normal(0, 40, (100, *[1] * len(shape)))
        inputs = np.concatenate([random.integers(-128, 128, (100, *shape)), walks.clip(-128, 127)]).astype(np.int8)
        for x in inputs:
            micro.set_input(x, 0), micro.invoke(), expected.append(micro.get_output(0))
        for cpu in CPUS:
            done = tensorferry.convert(model, folder / "net.c", cpu=cpu, verify=False)
            try:
                got = CompiledRuntime(folder / "net.c", done.graph, processor_named(cpu)).run_from_start(
                    inputs[:, None]
                )
            except MissingRuntimeError:
                yield "cannot run here"
                continue
            differing = sum(not np.array_equal(ours, theirs) for (ours,), theirs in zip(got, expected, strict=True))
            yield f"{differing} differ; {done.facts['arena_bytes']:,} B"

    rows = ((title, *cells(path)) for title, path, *_ in models if title in HEADLINE and "int8" in title)
    measure.print_table(["Beside TFLite Micro", *CPUS], rows)


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--flags", default="-O2", help="for the compiler, beside those of --cpu")
    parser.add_argument("--threads", type=int, default=1, help="of both sides, which are then timed by the clock")
    parser.add_argument("--only", default="", help="models whose title has this in it")
    parser.add_argument("--large", action="store_true", help="ResNet-18 and MobileNetV2 instead")
    parser.add_argument("--zoo", type=Path, help="the models that torch_zoo.py has written to this folder instead")
    parser.add_argument("--quantize", help="the scheme for those")
    parser.add_argument("--exact", action="store_true", help="arenas, and outputs beside TFLite Micro, instead")
    arguments = parser.parse_args()
    if arguments.cpu == "avx2" and processor_named("native").name != "avx2":
        hold_xnnpack_to_avx2()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.zoo:
            models = zoo_models(arguments.zoo, folder, arguments.only, arguments.quantize)
        elif arguments.large:
            models = large_models(folder, arguments.only)
        else:
            models = (model for model in small_models(arguments.shared) if arguments.only in model.title)
        if arguments.exact:
            exactness(models, folder)
        else:
            compare(models, folder, arguments)


if __name__ == "__main__":
    main()
