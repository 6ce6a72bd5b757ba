"""The time of each layer of a model in node, from a module whose observer is a JavaScript function."""

import argparse
import json
import tempfile
from pathlib import Path

import measure

import tensorferry
from tensorferry.codegen.emit.writer import results_of, write_c
from tensorferry.codegen.plan.program import compile_graph
from tensorferry.codegen.select.wasm import wasm_processor
from tensorferry.formats.wasm.compiler import find_compiler
from tensorferry.formats.wasm.node import node_command
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.ir.types import format_shape

SHIM = """
#include "net.c"
__attribute__((import_module("host"), import_name("lap"))) void lap(int tensor);
void observe(int tensor, const void *data, int bytes) { lap(tensor); }
static uint8_t arena[NET_ARENA_BYTES] __attribute__((aligned(64)));
__attribute__((export_name("run"))) void run(void) { memset(arena, 0, sizeof arena), lap(-1), net_run(arena); }
"""
SCRIPT = """
const best = [];
let then;
function lap(tensor) {
  if (tensor >= 0) best[tensor] = Math.min(best[tensor] ?? Infinity, 1000 * (performance.now() - then));
  then = performance.now();
}
const compiled = new WebAssembly.Module(fs.readFileSync(process.argv[1]));
const { run } = new WebAssembly.Instance(compiled, { host: { lap } }).exports;
for (const end = Date.now() + 2000; Date.now() < end; ) run();
console.log(JSON.stringify(best));
"""


def layer_times(model, folder, cpu):
    """Each result, with the least microseconds that its layer took."""
    graph, processor = tensorferry.convert(model, folder / "net.wasm", cpu=cpu, verify=False).graph, wasm_processor(cpu)
    write_c(compile_graph(graph, processor), folder / "net.c")
    (folder / "laps.c").write_text(SHIM)
    find_compiler().build(folder / "laps.c", ["-DTF_OBSERVER=observe", *processor.flags])
    printed = measure.run_once([*node_command(cpu), "-e", SCRIPT, folder / "laps.wasm"]).output
    return [(y, microseconds or 0) for y, microseconds in zip(results_of(graph), json.loads(printed), strict=True)]


def cells(y, microseconds):
    node = y.producer
    macs = y.elements * node.inputs[1].elements // y.size(-1) if node.op in WEIGHTED else 0
    shapes = " to ".join(format_shape(value.shape) for value in (node.inputs[0], y))
    return node.op, shapes, f"{microseconds:.1f}", f"{macs / microseconds / 1e3:.0f}" if macs else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--cpu", default="simd128")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = layer_times(arguments.model, Path(folder), arguments.cpu)
    total = ("All", "", f"{sum(microseconds for _, microseconds in times):.1f}", "")
    measure.print_table(["Layer", "Shapes", "µs", "MACs per ns"], [*(cells(*pair) for pair in times), total])


if __name__ == "__main__":
    main()
