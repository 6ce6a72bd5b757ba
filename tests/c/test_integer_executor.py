"""The integer executor beside TFLite Micro itself."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb

import tensorferry
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.ir import Quantization, Value

from support import evaluate, run_micro
from support.c_code import RandomLayers, assert_matches_executor, load_compiled, random_inputs


def assert_identical_to_micro(graph, folder):
    """Both as TFLite has the graph and as C has it."""
    lowered = [tensorferry.save(graph, folder / name, verify=False) for name in ("m.tflite", "m.c")]
    assert not lowered[0].notes and not lowered[1].notes
    inputs = random_inputs(graph)
    expected = run_micro(folder / "m.tflite", inputs, outputs=len(graph.outputs))
    for conversion in lowered:
        for value, ours, theirs in zip(
            conversion.graph.outputs, IntegerExecutor(conversion.graph).run(inputs), expected, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, f"{value.producer.op} {value.producer.inputs} {value}")


@pytest.mark.parametrize(
    "kind", ["conv", "depthwise", "dense", "transposed", "pool", "arithmetic", "mean", "softmax", "matmul"]
)
def test_random_layers(kind, tmp_path):
    assert_identical_to_micro(RandomLayers(1, like_tflite=True).each(**{kind: 16}), tmp_path)


@pytest.mark.parametrize("op", ["HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"])
def test_tables_on_every_input(op, tmp_path):
    layers, results = RandomLayers(2), []
    for scale in np.geomspace(0.003, 0.8, 16):
        x = layers.input(1, 3000)
        x.quant = layers.quantization(scale)
        results.append(layers.activation(x, op))
    assert_identical_to_micro(layers.graph(results), tmp_path)


def test_prelu_requantize_and_resize(tmp_path):
    layers = RandomLayers(3)
    b, x = layers.b, layers.input(1, 5, 7, 6)
    slope = Value.constant(np.arange(-60, 120, 30, dtype=np.int8), quant=Quantization(0.004, -3, "int8"))
    results = [layers.finish(b.PRelu(x, slope), activation=False)]
    results += [b.requantize(x, Quantization(0.07, 9, dtype)) for dtype in ("int8", "uint8")]
    results.append(b.requantize(x, Quantization(0.001, 0, "int16")))
    for mode in ("linear", "nearest"):
        for sampling in ("asymmetric", "half_pixel", "align_corners"):
            y = b.Resize2D(x, np.array([11, 4]), mode=mode, coordinate_transformation_mode=sampling)
            results.append(b.stored_as(y, x.quant))
    assert_identical_to_micro(layers.graph(results), tmp_path)
    assert_matches_executor(layers.graph(results), tmp_path)


def test_a_float_node_in_a_mixed_graph_runs_in_float_and_is_traced():
    layers = RandomLayers(4)
    b, x = layers.b, layers.input(2, 8)
    root = b.Sqrt(b.Abs(b.requantize(x, None)))
    root.name = "root"
    graph = layers.graph([b.requantize(root, Quantization(0.02, -128, "int8"))])
    inputs = random_inputs(graph)
    trace = IntegerExecutor(graph).trace(inputs)
    np.testing.assert_allclose(trace["root"], np.sqrt(np.abs(x.to_real(inputs[0]))), rtol=1e-6)
    np.testing.assert_array_equal(trace["y0"], graph.outputs[0].to_stored(trace["root"]))


def write_int8_lstm(path, time_major, cell_scale, clip, input_scale=0.03, gain=1):
    """TFLite's converter takes long to make one, so this is put together from the schema."""
    random, graph, buffers = np.random.default_rng(0), fb.SubGraphT(tensors=[]), [fb.BufferT()]

    def tensor(kind, shape, scale, zero=0, most=None, is_variable=False):
        if most:
            buffers.append(fb.BufferT(random.integers(-most, most, shape).astype(kind).ravel().view(np.uint8)))
        item = fb.TensorT(shape, getattr(fb.TensorType, kind.upper()), (len(buffers) - 1) * bool(most))
        item.name, item.isVariable = f"t{len(graph.tensors)}", is_variable
        item.quantization = fb.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
        graph.tensors.append(item)
        return len(graph.tensors) - 1

    steps, scales = [9, 2] if time_major else [2, 9], gain * random.uniform(0.002, 0.01, 8)
    inputs = [tensor("int8", [*steps, 5], input_scale, 7)]
    inputs += [tensor("int8", [30, 5 if i < 4 else 30], scale, most=127) for i, scale in enumerate(scales)]
    inputs += [-1] * 3 + [tensor("int32", [30], input_scale * scale, most=9000) for scale in scales[:4]] + [-1] * 2
    inputs += [
        tensor("int8", [2, 30], 0.0077, -3, is_variable=True),
        tensor("int16", [2, 30], cell_scale, is_variable=True),
    ]
    graph.inputs, graph.outputs = [0], [tensor("int8", [*steps, 30], 0.0077, -3)]
    options = fb.UnidirectionalSequenceLSTMOptionsT(fb.ActivationFunctionType.TANH, clip, timeMajor=time_major)
    kind = fb.BuiltinOptions.UnidirectionalSequenceLSTMOptions
    graph.operators = [fb.OperatorT(0, inputs + [-1] * 4, graph.outputs, kind, options)]
    code = fb.BuiltinOperator.UNIDIRECTIONAL_SEQUENCE_LSTM
    model, builder = (
        fb.ModelT(3, [fb.OperatorCodeT(code, builtinCode=code)], [graph], buffers=buffers),
        flatbuffers.Builder(),
    )
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


@pytest.mark.parametrize(
    ("time_major", "cell_scale", "clip"), [(False, 2**-12, 0), (True, 2**-11, 1.5), (False, 2**-14, 10)]
)
def test_lstm_and_its_state(time_major, cell_scale, clip, tmp_path):
    write_int8_lstm(tmp_path / "m.tflite", time_major, cell_scale, clip)
    done = tensorferry.convert(tmp_path / "m.tflite", tmp_path / "net.c", verify=False)
    calls, executor = [random_inputs(done.graph)] * 3, IntegerExecutor(done.graph)
    expected = run_micro(tmp_path / "m.tflite", calls[0], calls=3)
    np.testing.assert_array_equal([executor.run(inputs) for inputs in calls][-1], expected)
    np.testing.assert_array_equal(load_compiled(done).run_from_start(calls)[-1], expected)


def test_saturated_gates_are_read_as_the_kernel_computes_them(tmp_path):
    write_int8_lstm(tmp_path / "m.tflite", False, 2**-12, 0, input_scale=0.2, gain=2)
    graph = tensorferry.load(tmp_path / "m.tflite")
    (x,) = random_inputs(graph)
    (expected,), (got,) = run_micro(tmp_path / "m.tflite", [x]), evaluate(graph, [graph.inputs[0].to_real(x)])
    assert np.mean(np.abs(graph.outputs[0].to_stored(got).astype(int) - expected) > 8) < 0.01
