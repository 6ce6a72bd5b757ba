"""The best time of each layer of generated code, on this machine or in node, by the code's own profile."""

import argparse
import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import measure

import tensorferry
from tensorferry.codegen.board.profile import timed_layers
from tensorferry.codegen.emit.extras import Extras
from tensorferry.codegen.emit.writer import write_c
from tensorferry.codegen.plan.program import compile_graph
from tensorferry.codegen.run.toolchain import host_compiler
from tensorferry.codegen.select.processors import NAMES, processor_named
from tensorferry.codegen.select.wasm import wasm_processor
from tensorferry.formats.wasm.compiler import find_compiler
from tensorferry.formats.wasm.node import node_command

SHIM = """
#include "net.c"
#ifdef __wasm__
__attribute__((import_module("host"), import_name("nanoseconds"))) uint32_t nanoseconds(void);
__attribute__((export_name("best_times")))
#else
#include <time.h>
static uint32_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)(now.tv_sec * 1000000000 + now.tv_nsec);
}
#endif
const uint32_t *best_times(void) {
    static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(64)));
    static uint32_t best[NET_PROFILE_LAYERS];
    struct net_profile profile;
    memset(best, 0xFF, sizeof best);
    for (const uint32_t start = nanoseconds(); nanoseconds() - start < 1000000000;) {
        memset(arena, 0, sizeof arena), net_init(arena);
        net_profile_start(&profile, nanoseconds, 32, 0), net_run_profiled(arena, &profile);
        for (int i = 0; i < NET_PROFILE_LAYERS; i++) best[i] = profile.ticks[i] < best[i] ? profile.ticks[i] : best[i];
    }
    return best;
}
"""
SCRIPT = """
const host = { nanoseconds: () => performance.now() * 1e6 };
const { exports } = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(process.argv[1])), { host });
exports.best_times(); // Until the engine has optimized the code.
console.log(JSON.stringify([...new Uint32Array(exports.memory.buffer, exports.best_times(), Number(process.argv[2]))]));
"""


def natively(source, processor, count):
    flags, library = ["-O2", *processor.flags, "-shared", "-fPIC"], source.with_suffix(".so")
    subprocess.run([*host_compiler(), *flags, source, "-o", library, "-lm"], check=True)
    best_times = ctypes.CDLL(library).best_times
    best_times.restype = ctypes.POINTER(ctypes.c_uint32)
    return best_times()[:count]


def in_node(source, processor, count):
    find_compiler().build(source, processor.flags)
    command = [*node_command(processor.name), "-e", SCRIPT, source.with_suffix(".wasm"), count]
    return json.loads(measure.run_once(command).output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cpu", default="native", help="one of C's, or of WebAssembly's")
    arguments = parser.parse_args()
    if (cpu := arguments.cpu) in NAMES:
        processor, name, timed = processor_named(cpu), "net.c", natively
    else:
        processor, name, timed = wasm_processor(cpu), "net.wasm", in_node
    with tempfile.TemporaryDirectory() as folder:
        graph = tensorferry.convert(arguments.model, Path(folder, name), cpu=cpu, verify=False).graph
        program = compile_graph(graph, processor)
        write_c(program, Path(folder, "net.c"), Extras(profiled_model=""))
        Path(folder, "timed.c").write_text(SHIM)
        layers = timed_layers(program).values()
        times = timed(Path(folder, "timed.c"), processor, len(layers))
    rows = [
        (layer.name[-40:], layer.op, f"{ns / 1e3:.1f}", f"{layer.macs / ns:.0f}" if layer.macs else "")
        for layer, ns in zip(layers, times, strict=True)
    ]
    rows.append(("All", "", f"{sum(times) / 1e3:.1f}", ""))
    measure.print_table(["Layer", "Operators", "µs", "MACs per ns"], rows)


if __name__ == "__main__":
    main()
