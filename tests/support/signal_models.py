"""Models of signals as ONNX files, and streamed files run in their own runtimes."""

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

from support.c_code import load_compiled

CHANNELS = 4


class Net:
    """Layers on [1, CHANNELS, time]. Each method gives the name of its result."""

    def __init__(self, seed=0):
        self.random, self.nodes, self.weights = np.random.default_rng(seed), [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def trained(self, *shape, size=0.4):
        return self.constant(np.float32(self.random.normal(0, size, shape)))

    def add(self, op, *inputs, results=1, **attrs):
        name = f"{op.lower()}{len(self.nodes)}"
        outputs = [f"{name}_{place}" for place in range(results)]
        given = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, given, outputs, name, **attrs))
        return outputs[0] if results == 1 else outputs

    def conv(self, x, size, pads=(0, 0), stride=1, dilation=1, group=1):
        w, bias = self.trained(CHANNELS, CHANNELS // group, size), self.trained(CHANNELS)
        return self.add("Conv", x, w, bias, pads=pads, strides=[stride], dilations=[dilation], group=group)

    def crop(self, x, start, end=2**62):
        return self.add("Slice", x, [start], [end], [2])

    def recurrent(self, x, op="LSTM", starts_from_zeros=True, **attrs):
        """Every step as [1, CHANNELS, time], then the last states."""
        rows, states = CHANNELS * {"LSTM": 4, "GRU": 3, "RNN": 1}[op], 1 + (op == "LSTM")
        weights = [self.trained(1, rows, CHANNELS), self.trained(1, rows, CHANNELS), self.trained(1, 2 * rows)]
        first = [] if starts_from_zeros else ["", *(self.trained(1, 1, CHANNELS) for _ in range(states))]
        steps = self.add("Transpose", x, perm=[2, 0, 1])
        y, *last = self.add(op, steps, *weights, *first, results=1 + states, hidden_size=CHANNELS, **attrs)
        return self.add("Transpose", self.add("Squeeze", y, [1]), perm=[1, 2, 0]), *last

    def dense(self, x, inputs):
        return self.add("MatMul", self.add("Flatten", x), self.trained(inputs, 3))

    def save(self, path, shape, *outputs):
        """A number for `shape` is the length, and so is a name."""
        shape = shape if isinstance(shape, tuple) else (1, CHANNELS, shape)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", [x], results, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def noise(*shape, seed=1):
    return np.float32(np.random.default_rng(seed).normal(0, 1, shape))


def in_onnx_runtime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": x})


def run_stream(conversion, signal):
    """For each call, the outputs that the written file gives in its own runtime."""
    stream, path = conversion.to_json()["stream"], conversion.target.path
    calls = [
        np.ascontiguousarray(x)
        for x in np.split(signal, signal.shape[stream["axis"]] // stream["frames"], stream["axis"])
    ]
    if path.endswith(".c"):
        return load_compiled(conversion, conversion.facts["cpu"]).run_from_start([[x] for x in calls])
    return list(_in_litert(path, calls) if path.endswith(".tflite") else _fed_back(path, conversion.to_json(), calls))


def _in_litert(path, calls):
    interpreter = Interpreter(path)
    interpreter.allocate_tensors()
    for x in calls:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        yield [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def _fed_back(path, summary, calls):
    session, state = onnxruntime.InferenceSession(path), {}
    names = [y.name for y in session.get_outputs()]
    for x in calls:
        found = dict(zip(names, session.run(None, {summary["inputs"][0]["name"]: x, **state}), strict=True))
        state = {entry["name"]: found[entry["output"]] for entry in summary.get("state", ())}
        yield [found[y["name"]] for y in summary["outputs"]]
