"""The runtimes that TFLite files are deployed in, as judges."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tensorferry.formats.tflite.engines.process import EngineProcess

from support import run_micro, run_tflite


def need_runtime(name):
    if name == "gpu" and not Path("/usr/lib/chromium/vk_swiftshader_icd.json").exists():
        pytest.skip("Debian's chromium is not installed")
    if module := {"micro": "tflite_micro", "ethos-u": "ethosu.vela"}.get(name):
        pytest.importorskip(module)


def outside_xnnpack(path):
    """The operators that LiteRT's own kernels run, found by walking back from the outputs."""
    lite = Interpreter(str(path), num_threads=1)
    lite.allocate_tensors()
    makers = {int(tensor): op for op in lite._get_ops_details() for tensor in op["outputs"]}  # Delegates come last.
    pending, running = [detail["index"] for detail in lite.get_output_details()], {}
    while pending:
        if (op := makers.get(int(pending.pop()))) and op["index"] not in running:
            running[op["index"]] = op["op_name"]
            pending += list(op["inputs"])
    return [name for name in running.values() if name != "DELEGATE"]


def run_gpu(path, inputs):
    lite, process = Interpreter(str(path)), EngineProcess("gpu")
    process.call("open", str(path), True)
    given = {detail["name"]: x for detail, x in zip(lite.get_input_details(), inputs, strict=True)}
    wanted = {detail["name"]: (tuple(detail["shape"]), detail["dtype"]) for detail in lite.get_output_details()}
    return process.call("run", "serving_default", given, wanted)


def run_in(runtime, done, inputs):
    """The real numbers that a conversion's file gives. For the Ethos-U, LiteRT computes them."""
    path, graph = done.target.path, done.graph
    stored = [np.asarray(value.to_stored(x), value.stored_dtype) for value, x in zip(graph.inputs, inputs, strict=True)]
    if runtime == "micro":
        results = run_micro(path, stored, outputs=len(graph.outputs))
    else:
        results = (run_gpu if runtime == "gpu" else run_tflite)(path, stored)
    return [value.to_real(y) for value, y in zip(graph.outputs, results, strict=True)]
