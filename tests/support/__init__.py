"""What the tests share: small models, and the real runtimes as judges."""

import contextlib
import io
import json
import shutil
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorferry.cli import app
from tensorferry.execute.floating import FloatExecutor
from tensorferry.ir import Builder, Graph, Value


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph_of(function, *inputs):
    """The graph of `function(b, *values)`. An input is a shape or a Value; they are x0, x1..., the outputs y0, y1..."""
    values = [item if isinstance(item, Value) else Value(shape=item) for item in inputs]
    results = function(Builder(), *values)
    graph = Graph(values, [results] if isinstance(results, Value) else results)
    for prefix, side in (("x", graph.inputs), ("y", graph.outputs)):
        for number, value in enumerate(side):
            value.name = f"{prefix}{number}"
    return graph


def ops(graph):
    return [node.op for node in graph.nodes]


def evaluate(graph, inputs):
    return FloatExecutor(graph).evaluate(inputs)


def assert_close(got, expected, tolerance=1e-4):
    """Lists of arrays of one shape and type, within `tolerance` of the largest number or of 1."""
    assert len(got) == len(expected)
    for ours, theirs in zip(got, map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        largest = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest if theirs.dtype.kind == "f" else 0)


def onnx_model(path, text, **initializers):
    """Save a model that is written in ONNX's textual syntax."""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in initializers.items()
    )
    onnx.save(model, path)
    return path


def run_onnx(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or int8 saturates on x86 without VNNI.
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)})


def onnx_ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def run_tflite(path, inputs, *, reference=False, calls=1):
    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    lite = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for detail, x in zip(lite.get_input_details(), inputs, strict=True):
        lite.resize_tensor_input(detail["index"], x.shape)
    lite.allocate_tensors()
    for _ in range(calls):
        for detail, x in zip(lite.get_input_details(), inputs, strict=True):
            lite.set_tensor(detail["index"], x)
        lite.invoke()
    return [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]


def tflite_ops(path):
    return [operator["op_name"] for operator in Interpreter(str(path))._get_ops_details()]


def run_micro(path, inputs, *, calls=1, outputs=1):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    micro = runtime.Interpreter.from_file(str(path), arena_size=2**24)
    for _ in range(calls):
        for number, x in enumerate(inputs):
            micro.set_input(x, number)
        micro.invoke()
    return [micro.get_output(number) for number in range(outputs)]


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments):
    """Run the command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = app.run([str(argument) for argument in arguments])
    return Finished(status, out.getvalue(), err.getvalue())


def recorded(folder):
    """The inputs of a case, and the outputs that its own framework gave."""
    arrays = np.load(folder / "case.npz")
    return [[arrays[key] for key in sorted(arrays) if key.startswith(side)] for side in ("in", "out")]
