"""--runtime: what is written runs whole, and rightly, in the real runtime."""

import numpy as np
import pytest

import tensorferry
from tensorferry import UnsupportedError, UsageError
from tensorferry.formats.tflite.engines import choice
from tensorferry.ir import Quantization, Value
from tensorferry.quantization.judge.loss import sqnr

from support import assert_close, command, evaluate, graph_of, normal, tflite_ops
from support.blocks import conv, dense, inverted_residual, transformer, windowed_attention
from support.runtimes import need_runtime, outside_xnnpack, run_in

IMAGE = (1, 4, 6, 6)
SIGNED = np.array([[-7, 3, 0, 70001], [5, -2, -80003, 1]])
FLOAT_MODELS = {
    "transformer": (transformer, (1, 5, 8)),
    "windows": (windowed_attention, (1, 4, 4, 8)),
    "powers": (lambda b, x: [b.Pow(b.Abs(x), 0.3), b.Pow(x, -3.0), b.Pow(x, np.float32([1, 2, 0, -1, 5, 3]))], IMAGE),
    "tile": (lambda b, x: b.Tile(b.Relu(x), [1, 2, 1, 3]), IMAGE),
    "sign and product": (lambda b, x: [b.Sign(x), b.ReduceProd(x, [3])], (1, 2, 3, 5)),
    "searches": (lambda b, x: [b.ArgMax(x, axis=1), b.ArgMin(x, axis=2, keepdims=0)], IMAGE),
    "five axes": (
        lambda b, x: b.reshape(b.Relu(b.slice(b.reshape(x, (2, 2, 2, 3, 6)), {3: slice(1, 3)})), (8, 12)),
        IMAGE,
    ),
    "constants along the first axis": (lambda b, x: b.Sub(normal(3, 5, 1), b.Softmax(x)), (3, 5, 4)),
    "vector": (lambda b, x: b.Add(b.Softmax(b.pad(x, [(1, 2)])), normal(8)), (5,)),
    "mask": (lambda b, x: b.Where(b.Greater(b.ReduceMax(x, [1]), 1), x, normal(6)), IMAGE),
    "zeros before a pool": (
        lambda b, x: b.MaxPool(b.pad(x, [(0, 0), (0, 0), (2, 1), (1, 0)]), kernel_shape=(3, 3)),
        IMAGE,
    ),
    "padded average": (
        lambda b, x: b.AveragePool(x, kernel_shape=(3, 3), pads=(1, 0, 0, 0), count_include_pad=1),
        IMAGE,
    ),
    "transposed": (
        lambda b, x: b.ConvTranspose(x, normal(4, 2, 3, 3), strides=(2, 2), pads=(0, 0, 1, 1)),
        (1, 4, 4, 5),
    ),
    "pointwise multiplier": (lambda b, x: conv(b, x, 8, group=4), IMAGE),
    "constant first factor": (lambda b, x: b.MatMul(normal(4, 2, 6), x), IMAGE),
    "remainder": (lambda b, x: b.Mod(b.cast(b.Mul(x, 9), "int32"), np.int32([4, -3])), (3, 2)),
    "nearest": (lambda b, x: b.Resize(x, None, np.float32([1, 1, 2, 4])), IMAGE),
}
INTEGER_MODELS = {
    "transformer": (transformer, (1, 5, 16)),
    "inverted residual": (inverted_residual, IMAGE),
    "group norm": (lambda b, x: b.GroupNormalization(conv(b, x, 8), normal(8), normal(8), num_groups=2), IMAGE),
    "instance norm": (lambda b, x: b.InstanceNormalization(conv(b, x, 8), normal(8), normal(8)), IMAGE),
    "RMS norm": (lambda b, x: dense(b, b.RMSNormalization(dense(b, x, 16), normal(16)), 4), (3, 5, 8)),
    "shortcut": (lambda b, x: b.Add(conv(b, x, 4, strides=(2, 2)), conv(b, x, 4, 3, strides=(2, 2))), IMAGE),
    "upsampling": (lambda b, x: b.Resize(b.Swish(conv(b, x, 4)), None, np.float32([1, 1, 2, 4])), IMAGE),
}


def convert(tmp_path, runtime, function, *shapes, **options):
    need_runtime(runtime)
    source = graph_of(function, *shapes)
    if options.get("quantize") not in (None, "dynamic", "float16"):
        options["calibration"] = normal(40, *shapes[0])
    done = tensorferry.save(source, tmp_path / "net.tflite", runtime=runtime, **options)
    assert done.verification.status == "passed"
    return source, done


def is_whole(done, runtime):
    return done.to_json()["runtimes"][runtime] == {"ok": True, "problems": []}


def assert_same(got, expected):
    assert_close(got, [y.astype(np.int32) if y.dtype == np.int64 else y for y in expected])


@pytest.mark.parametrize("name", FLOAT_MODELS)
@pytest.mark.parametrize("runtime", ["micro", "gpu"])
def test_float_models(runtime, name, tmp_path):
    source, done = convert(tmp_path, runtime, *FLOAT_MODELS[name])
    x = normal(*FLOAT_MODELS[name][1], seed=5)
    assert is_whole(done, runtime)
    assert {"micro": "TFLite Micro", "gpu": "GPU delegate"}[runtime] in done.verification.target_runtime
    assert_same(run_in(runtime, done, [x]), evaluate(source, [x]))


@pytest.mark.parametrize("name", INTEGER_MODELS)
@pytest.mark.parametrize("runtime", ["micro", "ethos-u", "xnnpack", "gpu"])
def test_int8_models(runtime, name, tmp_path):
    source, done = convert(tmp_path, runtime, *INTEGER_MODELS[name], quantize="int8")
    x, written = normal(*INTEGER_MODELS[name][1], seed=5), tflite_ops(done.target.path)
    assert is_whole(done, runtime)
    assert sqnr(zip(evaluate(source, [x]), run_in(runtime, done, [x]), strict=True)) > 24
    if runtime == "micro":
        assert written.count("DEQUANTIZE") == 1
        assert done.to_json()["arena_bytes"] > x.size
    elif runtime == "ethos-u":
        assert "DEQUANTIZE" not in written
        assert done.to_json()["cycles"] > 0
        assert "Vela" in done.verification.target_runtime
    elif runtime == "xnnpack":
        assert outside_xnnpack(done.target.path) == []


@pytest.mark.parametrize("runtime", ["micro", "gpu"])
def test_int64_becomes_int32_and_that_is_told(runtime, tmp_path):
    def network(b, ids):
        rows = b.Gather(normal(9, 3), b.Mod(ids, 5))
        return [rows, b.Gather(normal(90_001, 1), ids), b.Transpose(b.Where(b.Less(ids, 0), b.Div(ids, 2), ids))]

    source, done = convert(tmp_path, runtime, network, Value("", "int64", (2, 4)))
    assert [entry["dtype"] for entry in (*done.inputs, *done.outputs)] == ["int32", "float32", "float32", "int32"]
    assert any("int32, not int64" in note and "x0, y2" in note for note in done.notes)
    assert_same(run_in(runtime, done, [SIGNED]), evaluate(source, [SIGNED]))


def test_a_constant_beyond_int32_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="does not fit int32"):
        convert(tmp_path, "micro", lambda b, x: b.Mul(x, 2**40), Value("", "int64", (3,)))


@pytest.mark.parametrize("runtime", ["micro", "ethos-u"])
def test_arg_max_searches_the_integers(runtime, tmp_path):
    _, done = convert(tmp_path, runtime, lambda b, x: b.ArgMax(conv(b, x, 5), axis=1), IMAGE, quantize="int8")
    assert not {"CAST", "DEQUANTIZE"} & set(tflite_ops(done.target.path))
    assert done.outputs[0]["dtype"] == "int32"


def test_tokens_of_very_different_sizes_are_normalized_on_the_npu(tmp_path):
    """Its table for a 16-bit root is far off near 0."""
    sizes = np.float32([1, 0.3, 0.1, 0.06]).reshape(4, 1)
    need_runtime("ethos-u")
    source, samples = (
        graph_of(lambda b, x: b.LayerNormalization(x, normal(64)), (1, 4, 64)),
        normal(40, 1, 4, 64) * sizes,
    )
    done = tensorferry.save(source, tmp_path / "net.tflite", runtime="ethos-u", quantize="int16x8", calibration=samples)
    ((got,),), ((expected,),) = run_in("ethos-u", done, [samples[0]]), evaluate(source, [samples[0]])
    assert sqnr([(expected[3], got[3])]) > 25


@pytest.mark.parametrize("runtime", ["micro", "ethos-u", "xnnpack", "gpu"])
def test_four_bit_weights_load(runtime, tmp_path):
    def network(b, x):
        return dense(b, b.reshape(b.Relu(conv(b, x, 4, 3)), (1, -1)), 8)

    source, done = convert(tmp_path, runtime, network, IMAGE, quantize="int4")
    x = normal(*IMAGE)
    assert is_whole(done, runtime)
    assert any("a byte each" in note for note in done.notes) == (runtime != "micro")
    assert sqnr(zip(evaluate(source, [x]), run_in(runtime, done, [x]), strict=True)) > 10


@pytest.mark.parametrize(("scheme", "kind"), [("float16", "float16"), ("dynamic", "integer")])
def test_small_weights_of_float_layers_are_widened_for_micro(scheme, kind, tmp_path):
    need_runtime("micro")
    small = tensorferry.save(graph_of(lambda b, x: dense(b, x, 8), (1, 32)), tmp_path / "small.tflite", quantize=scheme)
    done, x = tensorferry.convert(small.target.path, tmp_path / "net.tflite", runtime="micro"), normal(1, 32)
    assert not is_whole(small, "micro")
    assert f"{kind} weights of float layers are stored as float32, as TFLite Micro needs" in done.notes
    assert_close(run_in("micro", done, [x]), evaluate(small.graph, [x]))


def test_a_function_of_bytes_is_looked_up_exactly_in_micro(tmp_path):
    def network(b, x):
        return b.stored_as(b.Gelu(x), Quantization(0.02, -120, "int8"))

    source, done = convert(tmp_path, "micro", network, Value(shape=(256,), quant=Quantization(0.04, 5, "int8")))
    every = source.inputs[0].to_real(np.arange(-128, 128).astype(np.int8))
    assert tflite_ops(done.target.path) == ["CAST", "ADD", "GATHER"]
    np.testing.assert_array_equal(run_in("micro", done, [every]), evaluate(source, [every]))


def test_xnnpack_keeps_unsigned_dynamic_weights(tmp_path):
    quant = Quantization(0.01, 121, "uint8", is_hybrid=True)
    w = Value.constant(np.random.default_rng(0).integers(0, 256, (8, 32), np.uint8), quant=quant)
    _, done = convert(tmp_path, "xnnpack", lambda b, x: b.Dense(x, w), (1, 5, 32))
    assert outside_xnnpack(done.target.path) == []
    assert "DEQUANTIZE" not in tflite_ops(done.target.path)


def test_xnnpack_leaves_what_it_lacks_to_litert_and_says_so(tmp_path):
    _, done = convert(
        tmp_path, "xnnpack", lambda b, x: b.ArgMax(b.Tile(conv(b, x, 4), [1, 7, 1, 1]), keepdims=0), IMAGE
    )
    assert outside_xnnpack(done.target.path) == ["ARG_MAX"]
    assert any(note.endswith("own kernels: 1 ARG_MAX") for note in done.notes)


def test_sixteen_bits_are_said_to_be_slow_in_xnnpack(tmp_path):
    _, done = convert(tmp_path, "xnnpack", lambda b, x: conv(b, x, 4), IMAGE, quantize="int16x8")
    assert any("slower than in float" in note for note in done.notes)


def test_integer_inputs_and_outputs_around_a_float_region(tmp_path):
    _, done = convert(tmp_path, "xnnpack", transformer, (1, 5, 16), quantize="int8", io_type="int8")
    assert [entry["dtype"] for entry in (*done.inputs, *done.outputs)] == ["int8", "int8"]


def test_every_obstacle_is_named_and_nothing_is_written(tmp_path):
    def network(b, x):
        return [b.Atan(x), *b.add("TopK", [x, [2]], outputs=2)]

    with pytest.raises(UnsupportedError) as refusal:
        convert(tmp_path, "micro", network, (2, 5))
    assert [problem.split()[0] for problem in refusal.value.problems] == ["Atan", "TopK"]
    assert not list(tmp_path.iterdir())


def test_the_npu_refuses_floats(tmp_path):
    with pytest.raises(UnsupportedError, match="--quantize int8"):
        convert(tmp_path, "ethos-u", lambda b, x: b.Relu(x), IMAGE)
    with pytest.raises(UnsupportedError, match="SIN"):
        convert(tmp_path, "ethos-u", lambda b, x: conv(b, b.Sin(x), 2), IMAGE, quantize="int8")


@pytest.mark.parametrize(
    ("name", "runtime"), [("a.tflite", "npu"), ("a.onnx", "micro"), ("a.c", "micro"), ("a.cc", "gpu")]
)
def test_a_runtime_of_another_format_is_a_usage_error(name, runtime, tmp_path):
    with pytest.raises(UsageError, match="runtime"):
        tensorferry.save(graph_of(lambda b, x: b.Relu(x), (3,)), tmp_path / name, runtime=runtime)


def test_a_runtime_that_is_not_installed_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(choice.micro, "PACKAGE", "no-such-package")
    done = tensorferry.save(graph_of(lambda b, x: b.Relu(x), (3,)), tmp_path / "net.tflite", runtime="micro")
    assert done.verification.target_runtime.startswith("LiteRT")
    assert any("not tried in TFLite Micro" in note and "tensorferry[micro]" in note for note in done.notes)


def test_a_wrong_result_of_the_delegate_fails_the_check(tmp_path, monkeypatch):
    monkeypatch.setattr(choice.GpuRuntime, "run", lambda self, inputs: [inputs[0]])
    with pytest.raises(tensorferry.VerificationError, match="GPU delegate"):
        convert(tmp_path, "gpu", lambda b, x: b.Sin(x), (1, 8))


def test_the_summary_and_inspect_say_where_a_file_runs(tmp_path):
    done = tensorferry.save(graph_of(lambda b, x: b.Gelu(x), (1, 8)), tmp_path / "net.tflite")
    told = done.to_json()["runtimes"]
    assert told["micro"] == {"ok": False, "problems": ["GELU 'y0': TFLite Micro has no GELU"]}
    assert "whole in xnnpack, gpu; not whole in micro, ethos-u" in str(done)
    assert command("inspect", tmp_path / "net.tflite", "--json").json["runtimes"] == told
    assert "TFLite Micro has no GELU" in command("inspect", tmp_path / "net.tflite").out
    tensorferry.save(done.graph, tmp_path / "net.onnx")
    assert "runtimes" not in command("inspect", tmp_path / "net.onnx", "--json").json
