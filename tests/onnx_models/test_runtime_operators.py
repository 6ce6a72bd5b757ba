"""ONNX Runtime's own operators and weights in blocks, judged by that runtime."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import tensorferry

from support import assert_close, normal, onnx_model, onnx_ops, run_onnx, run_tflite, tflite_ops

_RANDOM = np.random.default_rng(0)


class Fed(NamedTuple):
    """An input of the model. Plain arrays are constants."""

    array: np.ndarray


def fed(*shape, seed=0):
    return Fed(normal(*shape, seed=seed))


def ints(numbers, dtype=np.int32):
    return Fed(np.array(numbers, dtype))


def stored(*shape, dtype=np.uint8, low=None, high=None):
    limits = ml_dtypes.iinfo(dtype)
    return _RANDOM.integers(limits.min if low is None else low, high or limits.max + 1, shape).astype(dtype)


def scales(*shape, dtype=np.float32):
    return _RANDOM.uniform(0.01, 0.03, shape).astype(dtype)


def case(op, *operands, outputs=1, domain="com.microsoft", opset=21, tolerance=1e-4, **attrs):
    """`outputs` is a count, or says of each whether it is used."""
    used = [True] * outputs if isinstance(outputs, int) else outputs
    names = ["" if operand is None else f"x{place}" for place, operand in enumerate(operands)]
    node = helper.make_node(
        op, names, [f"y{i}" * bool(is_used) for i, is_used in enumerate(used)], domain=domain, **attrs
    )
    inputs = {name: x.array for name, x in zip(names, operands, strict=True) if isinstance(x, Fed)}
    graph = helper.make_graph(
        [node],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
        [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, operands, strict=True)
            if name and name not in inputs
        ],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return pytest.param(
        helper.make_model(graph, opset_imports=opsets, ir_version=10), list(inputs.values()), tolerance, id=op
    )


TOKENS, GAIN, OFFSET, QKV = fed(2, 3, 16), normal(16), normal(16, seed=1), normal(16, 48) / 4
PADDING = ints([[1, 1, 0], [1, 1, 1]])
TABLES = np.cos(normal(16, 8)), np.sin(normal(16, 8))
BYTES, BYTE_SCALE = Fed(stored(1, 4, 4, 3)), (np.float32(0.05), np.uint8(120))


def _grouped(batch, tokens, past, last_places, total, *more, **attrs):
    states = [fed(batch, 2, past, 16, seed=seed) if past else None for seed in (0, 1)]
    operands = fed(batch, tokens, 64), fed(batch, tokens, 32), fed(batch, tokens, 32, seed=1), *states
    if attrs.pop("is_packed", False):
        operands = fed(batch, tokens, 128), None, None, *states
    return case(
        "GroupQueryAttention",
        *operands,
        ints(last_places),
        np.int32(total),
        *more,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attrs,
    )


def _dynamic_lstm(sides, dtype, per_channel):
    shape = (sides, 20) if per_channel else (sides,)
    weights = stored(sides, 6, 20, dtype=dtype, low=0, high=64), stored(sides, 5, 20, dtype=dtype, low=0, high=64)
    parameters = scales(*shape), np.full(shape, 32 * (dtype == np.uint8), dtype)
    direction = "bidirectional" if sides == 2 else "forward"
    return case(
        "DynamicQuantizeLSTM",
        fed(4, 1, 6),
        *weights,
        normal(sides, 40),
        None,
        None,
        None,
        None,
        *parameters,
        *parameters,
        outputs=3,
        hidden_size=5,
        direction=direction,
        tolerance=0.04,
    )


CASES = [
    *(
        case("FusedConv", fed(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4), pads=[1] * 4, activation=name, **more)
        for name, more in {
            "Relu": {},
            "Tanh": {},
            "Sigmoid": {},
            "LeakyRelu": {"activation_params": [0.3]},
            "Clip": {"activation_params": [-1.0, 2.0]},
            "HardSigmoid": {"activation_params": [0.3, 0.4]},
        }.items()
    ),
    case("FusedConv", fed(1, 3, 5, 5), normal(4, 3, 1, 1), None, fed(1, 4, 5, 5), activation="Relu"),
    case(
        "FusedGemm",
        fed(2, 3),
        normal(4, 3),
        normal(4),
        transB=1,
        alpha=2.0,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    case("FusedMatMul", fed(2, 3, 4), fed(2, 5, 4), transB=1, alpha=0.5),
    case("FusedMatMul", fed(4, 2, 3), fed(4, 2, 5), transA=1, transBatchA=1, transBatchB=1),
    case("LayerNormalization", TOKENS, GAIN, OFFSET, domain="", opset=12, epsilon=0.1),
    case("SimplifiedLayerNormalization", TOKENS, GAIN, domain="", opset=14, epsilon=0.1),
    case("SkipLayerNormalization", TOKENS, fed(1, 3, 16), GAIN, OFFSET, GAIN, outputs=[1, 0, 0, 1]),
    case("SkipSimplifiedLayerNormalization", TOKENS, fed(2, 3, 16, seed=1), GAIN, OFFSET, outputs=[1, 0, 0, 1]),
    case(
        "EmbedLayerNormalization",
        ints([[4, 0, 2], [1, 1, 3]]),
        PADDING,
        normal(5, 16),
        normal(8, 16),
        normal(2, 16),
        GAIN,
        OFFSET,
        PADDING,
        outputs=3,
    ),
    case(
        "EmbedLayerNormalization",
        PADDING,
        None,
        normal(5, 16),
        normal(8, 16),
        None,
        GAIN,
        OFFSET,
        None,
        ints([[5, 6, 7]]),
        outputs=2,
    ),
    *(
        case("Attention", TOKENS, QKV, normal(48), mask, num_heads=2)
        for mask in (None, PADDING, ints([2, 3]), ints([3, 2, 1, 0]))
    ),
    case(
        "Attention",
        TOKENS,
        QKV,
        normal(48),
        ints(stored(2, 3, 3, high=2)),
        num_heads=4,
        scale=0.3,
        mask_filter_value=-2.0,
    ),
    case(
        "Attention",
        TOKENS,
        QKV[:, :40],
        normal(40),
        None,
        None,
        fed(1, 2, 3, 3),
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
    ),
    case(
        "Attention",
        TOKENS,
        QKV,
        normal(48),
        ints([[0, 1, 1, 1, 1]] * 2),
        fed(2, 2, 2, 2, 8),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    case(
        "QAttention",
        Fed(stored(2, 3, 16)),
        stored(16, 48),
        normal(48),
        np.float32(0.01),
        np.float32(0.003),
        PADDING,
        np.uint8(128),
        np.uint8(127),
        num_heads=2,
    ),
    case("MultiHeadAttention", TOKENS, fed(2, 5, 16), fed(2, 5, 8), normal(40), ints([4, 2]), num_heads=2),
    case(
        "MultiHeadAttention",
        TOKENS,
        fed(2, 2, 5, 8),
        fed(2, 2, 5, 8, seed=1),
        normal(48),
        None,
        fed(2, 1, 3, 5),
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        TOKENS,
        TOKENS,
        TOKENS,
        None,
        None,
        None,
        fed(2, 2, 4, 8),
        fed(2, 2, 4, 8, seed=1),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    case("RotaryEmbedding", fed(2, 3, 32), ints([[3, 1, 2], [0, 7, 9]], np.int64), *TABLES),
    case("RotaryEmbedding", fed(2, 2, 3, 16), ints([4], np.int64), *TABLES, interleaved=1),
    case("RotaryEmbedding", fed(1, 3, 48), ints([[3, 1, 2]], np.int64), *TABLES, num_heads=2, rotary_embedding_dim=16),
    _grouped(2, 3, 0, [2, 2], 3),
    _grouped(1, 1, 4, [4], 5, *TABLES, do_rotary=1),
    _grouped(1, 3, 4, [6], 7, *TABLES, do_rotary=1, rotary_interleaved=1, is_packed=True),
    _grouped(2, 1, 8, [2, 5], 6, softcap=2.0, scale=0.5),
    _grouped(2, 3, 8, [2, 2], 3),
    _grouped(1, 2, 6, [7], 8, local_window_size=3),
    case("TensorScatter", fed(2, 2, 6, 4), fed(2, 2, 3, 4), ints([1, 3], np.int64), domain="", opset=24),
    case("TensorScatter", fed(1, 6, 4), fed(1, 3, 4), ints([5], np.int64), domain="", opset=24, mode="circular"),
    case("TensorScatter", fed(2, 6, 4), fed(2, 1, 4), domain="", opset=24, axis=1),
    _dynamic_lstm(1, np.int8, True),
    _dynamic_lstm(2, np.uint8, False),
    case("DynamicQuantizeMatMul", TOKENS, stored(16, 5), np.float32(0.02), np.uint8(128), normal(5), tolerance=0.02),
    case("MatMulIntegerToFloat", Fed(stored(3, 16)), stored(16, 5), np.float32(0.1), scales(5), np.uint8(3), stored(5)),
    case(
        "QLinearConv",
        BYTES,
        *BYTE_SCALE,
        stored(2, 3, 1, 1),
        np.float32(0.01),
        np.uint8(128),
        *BYTE_SCALE,
        channels_last=1,
    ),
    case("QLinearGlobalAveragePool", BYTES, *BYTE_SCALE, *BYTE_SCALE, channels_last=1),
    case(
        "QLinearWhere",
        Fed(normal(1, 4, 4, 3) > 0),
        BYTES,
        *BYTE_SCALE,
        BYTES,
        np.float32(0.02),
        np.uint8(0),
        *BYTE_SCALE,
    ),
    case(
        "QEmbedLayerNormalization",
        PADDING,
        PADDING,
        *(stored(rows, 16) for rows in (5, 8, 2)),
        stored(16),
        stored(16),
        PADDING,
        *scales(5),
        *stored(5),
        outputs=2,
    ),
    case("NhwcMaxPool", BYTES, kernel_shape=[2, 2]),
]


def _product(columns=64, bits=4, size=32, zeros=False, signs=1, dtype=np.float32, **attrs):
    blocks = -(-columns // size)
    weights, factors = (
        stored(256, blocks, size * bits // 8),
        scales(256, blocks, dtype=dtype) * np.resize(signs, (256, blocks)).astype(dtype),
    )
    points = stored(256, -(-blocks * bits // 8)) if zeros else None
    x = Fed(normal(1, 3, columns).astype(dtype))
    return case(
        "MatMulNBits",
        x,
        weights,
        factors,
        points,
        None,
        normal(256).astype(dtype),
        K=columns,
        N=256,
        bits=bits,
        block_size=size,
        tolerance=0.02,
        **attrs,
    )


IDS = ints([[5, 0], [-1, 7]], np.int64)
BLOCKS = [
    _product(),
    _product(zeros=True),
    _product(columns=80, signs=[1, -1, 0]),
    _product(size=16),
    _product(size=64, columns=128, accuracy_level=4),
    _product(bits=8, zeros=True),
    _product(dtype=np.float16),
    case("GatherBlockQuantized", stored(256, 32), IDS, scales(256, 2), block_size=32),
    case("GatherBlockQuantized", stored(256, 64), IDS, scales(256, 4), stored(256, 4), block_size=16, bits=8),
    case("GatherBlockQuantized", stored(256, 64, dtype=ml_dtypes.int4), IDS, scales(256, 2), block_size=32),
    case("GatherBlockQuantized", stored(256, 64, dtype=ml_dtypes.uint4), IDS, scales(256, 2), block_size=32),
    case(
        "GatherBlockQuantized",
        stored(256, 64, dtype=ml_dtypes.uint4),
        IDS,
        scales(256, 2),
        stored(256, 2, dtype=ml_dtypes.uint4),
        block_size=32,
    ),
]


def _converted(tmp_path, model, inputs, tolerance, target):
    source, result = tmp_path / "source.onnx", tmp_path / f"result.{target}"
    onnx.save(model, source)
    has_lengths = model.graph.node[0].op_type == "GroupQueryAttention"
    own = (
        {"check_data": [{info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}]}
        if has_lengths
        else {}
    )
    assert tensorferry.convert(source, result, **own).verification.status == "passed"
    got, expected = (run_onnx if target == "onnx" else run_tflite)(result, inputs), run_onnx(source, inputs)
    if expected[0].dtype == np.uint8:
        assert np.abs(got[0].astype(int) - expected[0]).max() <= 1
    else:
        assert_close(got, expected, tolerance)
    return source, result


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize(("model", "inputs", "tolerance"), CASES)
def test_operator_computes_what_onnx_runtime_does(tmp_path, model, inputs, tolerance, target):
    _, result = _converted(tmp_path, model, inputs, tolerance, target)
    assert target != "onnx" or not any(node.domain for node in onnx.load(result).graph.node)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
@pytest.mark.parametrize(("model", "inputs", "tolerance"), BLOCKS)
def test_blocks_stay_small(tmp_path, model, inputs, tolerance, target):
    source, result = _converted(tmp_path, model, inputs, tolerance, target)
    assert result.stat().st_size < 1.4 * source.stat().st_size + 3000


def test_tflite_blocks_are_read_back(tmp_path):
    model, inputs, tolerance = _product().values
    source, result = _converted(tmp_path, model, inputs, tolerance, "tflite")
    assert tflite_ops(result) == ["FULLY_CONNECTED"]
    tensorferry.convert(result, tmp_path / "again.tflite")
    assert_close(run_tflite(tmp_path / "again.tflite", inputs), run_tflite(result, inputs), 0)
    tensorferry.convert(result, tmp_path / "again.onnx")
    assert_close(run_onnx(tmp_path / "again.onnx", inputs), run_onnx(source, inputs), tolerance)


def test_a_form_that_is_not_understood_is_refused_with_its_reason(tmp_path):
    onnx.save(_grouped(1, 1, 4, [4], 5, smooth_softmax=1).values[0], tmp_path / "source.onnx")
    with pytest.raises(tensorferry.UnsupportedError, match="only plain causal attention"):
        tensorferry.convert(tmp_path / "source.onnx", tmp_path / "result.tflite")


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_a_decoder_step_keeps_its_lengths_open(tmp_path, target):
    text = """<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1]>
    step (float[batch, tokens, 128] x, int64[batch, total] mask,
          float[batch, 2, past, 16] k, float[batch, 2, past, 16] v)
    => (float[batch, tokens, 64] y, float[batch, 2, total, 16] keys, float[batch, 2, total, 16] values) {
        lengths = ReduceSum(mask, axis)  wide_lasts = Sub(lengths, one)  lasts = Cast<to = 6>(wide_lasts)
        shape = Shape(mask)  wide_total = Gather(shape, one)  total = Cast<to = 6>(wide_total)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (x, , , k, v, lasts, total, cosines, sines) }"""
    angles = normal(512, 8)
    source = onnx_model(tmp_path / "step.onnx", text, axis=[1], one=1, cosines=np.cos(angles), sines=np.sin(angles))
    result = tmp_path / f"result.{target}"
    assert tensorferry.convert(source, result).verification.source_runtime
    for batch, tokens, past in ((1, 5, 0), (1, 1, 5), (2, 1, 9), (1, 3, 2)):
        caches = [normal(batch, 2, past, 16, seed=seed) for seed in (0, 1)]
        inputs = [normal(batch, tokens, 128), np.ones((batch, past + tokens), np.int64), *caches]
        assert_close((run_onnx if target == "onnx" else run_tflite)(result, inputs), run_onnx(source, inputs))


def test_an_unknown_operator_does_not_condemn_those_after_it(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "own": 1]> net (float[4] x) => (float[4] y) {
        strange = own.Strange(x)  smooth = com.microsoft.Gelu(strange)  y = Relu(smooth) }"""
    with pytest.raises(tensorferry.UnsupportedError) as caught:
        tensorferry.convert(onnx_model(tmp_path / "net.onnx", text), tmp_path / "net.tflite")
    assert [problem.split()[0] for problem in caught.value.problems] == ["Strange"]


def _tied(path):
    """As exporters store it: the table, and its transpose."""
    text = """<ir_version: 10, opset_import: ["": 20]> tied (int64[1, 3] ids) => (float[1, 3, 2000] y) {
        rows = Gather(table, ids)  hidden = Tanh(rows)  y = MatMul(hidden, head) }"""
    return onnx_model(path, text, table=normal(2000, 32), head=normal(2000, 32).T.copy())


@pytest.mark.parametrize(("scheme", "width"), [(None, 4), ("float16", 2), ("dynamic", 1)])
@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_tied_weights_are_stored_once(tmp_path, target, scheme, width):
    result = tmp_path / f"result.{target}"
    tensorferry.convert(_tied(tmp_path / "tied.onnx"), result, quantize=scheme)
    assert result.stat().st_size < 2000 * (32 * width + 20) + 3000


def test_an_embedding_is_looked_up_before_it_is_dequantized(tmp_path):
    source = _tied(tmp_path / "tied.onnx")
    for name in ("result.tflite", "result.onnx"):
        tensorferry.convert(source, tmp_path / name, quantize="dynamic", outputs="hidden")
    tensors = Interpreter(str(tmp_path / "result.tflite")).get_tensor_details()
    assert max(tensor["shape"].prod() for tensor in tensors if tensor["dtype"] == np.float32) == 2000
    written = onnx_ops(tmp_path / "result.onnx")
    assert written.index("Gather") < written.index("DequantizeLinear")


def test_a_hubs_cache_opens_but_its_links_reach_no_further(tmp_path):
    model = onnx.load(_tied(tmp_path / "model.onnx"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="model.data")
    for folder in ("blobs", "snapshot", "elsewhere"):
        (tmp_path / folder).mkdir()
    for name, blob in (("model.onnx", "a"), ("model.data", "b")):
        (tmp_path / "snapshot" / name).symlink_to((tmp_path / name).rename(tmp_path / "blobs" / blob))
    source = tmp_path / "snapshot/model.onnx"
    assert tensorferry.convert(source, tmp_path / "result.tflite").verification.source_runtime
    (tmp_path / "blobs/b").symlink_to((tmp_path / "blobs/b").rename(tmp_path / "elsewhere/b"))
    with pytest.raises(tensorferry.InvalidModelError, match="outside its folder"):
        tensorferry.load(source)


@pytest.mark.parametrize(("name", "options"), [("net.c", {}), ("net.tflite", {"io_type": "float32"})])
def test_a_float16_model_gets_float32_ends(tmp_path, name, options):
    text = """<ir_version: 10, opset_import: ["": 20]> half (float16[1, 8] x) => (float16[1, 4] y) {
        z = MatMul(x, w)  y = Sigmoid(z) }"""
    source = onnx_model(tmp_path / "half.onnx", text, w=normal(8, 4).astype(np.float16))
    report = tensorferry.convert(source, tmp_path / name, **options).to_json()
    assert report["verification"]["status"] == "passed" and "float32 too" in " ".join(report["notes"])
    assert [item["dtype"] for item in (*report["inputs"], *report["outputs"])] == ["float32"] * 2
