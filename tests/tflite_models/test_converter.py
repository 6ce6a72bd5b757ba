"""Builtin operators as TFLiteConverter writes them, converted and compared with LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from ai_edge_litert.interpreter import Interpreter

import tensorferry

from support import assert_close, normal, run_onnx, run_tflite, tflite_ops

tf = pytest.importorskip("tensorflow")
SHAPE = (2, 6, 8, 4)


def converted(path, function, shape=SHAPE, **settings):
    traced = tf.function(function).get_concrete_function(tf.TensorSpec(shape, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    vars(converter).update({key: value for key, value in settings.items() if key != "ops"})
    converter.target_spec.supported_ops = [settings.get("ops", tf.lite.OpsSet.TFLITE_BUILTINS)]
    path.write_bytes(converter.convert())
    return path


def layers(x):
    volume = tf.reshape(x, [2, 3, 2, 8, 4])
    return [
        tf.nn.relu6(tf.nn.conv2d(x, normal(3, 2, 2, 6), [1, 2, 3, 1], "SAME") + normal(6)),
        tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1, 1, 1, 1], "SAME", dilations=[2, 2]),
        tf.nn.conv2d_transpose(x, normal(3, 3, 5, 4), [2, 11, 16, 5], 2, "SAME"),
        tf.nn.conv2d_transpose(x, normal(2, 2, 5, 4), [2, 19, 23, 5], 3, "VALID"),
        tf.nn.conv3d(volume, normal(2, 2, 3, 4, 3), [1, 2, 1, 2, 1], "SAME"),
        tf.nn.conv3d_transpose(volume, normal(2, 2, 3, 3, 4), [2, 6, 2, 16, 3], [1, 2, 1, 2, 1], "SAME"),
        tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        tf.nn.max_pool2d(x, (2, 3), 2, "VALID"),
        tf.matmul(x, x, transpose_b=True),
        tf.matmul(x, normal(4, 5)) + normal(5),
        tf.nn.local_response_normalization(x, 1, 2.0, 0.3, 0.7),
        tf.math.l2_normalize(x, -1),
        tf.nn.log_softmax(x),
        *(tf.image.resize(x, (9, 5), method) for method in ("bilinear", "nearest")),
        *(
            resize(x, (13, 12), align_corners=aligned)
            for aligned in (False, True)
            for resize in (tf.compat.v1.image.resize_bilinear, tf.compat.v1.image.resize_nearest_neighbor)
        ),
        tf.nn.depth_to_space(x, 2),
        tf.nn.space_to_depth(x, 2),
    ]


def arithmetic(x):
    whole, other = tf.cast(x * 4, tf.int32), tf.sin(x)
    return [
        *(
            f(x)
            for f in (
                tf.abs,
                tf.math.ceil,
                tf.cos,
                tf.exp,
                tf.floor,
                tf.negative,
                tf.round,
                tf.sign,
                tf.square,
                tf.nn.elu,
                tf.nn.gelu,
                tf.nn.leaky_relu,
            )
        ),
        *(f(x * x + 1) for f in (tf.math.log, tf.math.rsqrt, tf.sqrt)),
        *(f(x, other) for f in (tf.math.atan2, tf.math.squared_difference, tf.maximum, tf.less_equal, tf.not_equal)),
        *(f(whole, -3) for f in (tf.math.floordiv, tf.math.floormod, tf.bitwise.bitwise_xor)),
        tf.bitwise.right_shift(whole, 1),
        tf.add_n([x, other, x]),
        tf.clip_by_value(x, -1, 1),
        tf.where(tf.logical_or(x > 1, tf.logical_not(other > 0)), x, 2.0),
        *(f(x, [1, -1]) for f in (tf.reduce_max, tf.reduce_mean, tf.reduce_min, tf.reduce_sum)),
        tf.reduce_prod(x, 0, keepdims=True),
        *(f(x > 0, 3) for f in (tf.reduce_all, tf.reduce_any)),
        tf.argmax(x, 2),
        tf.argmin(x, 1, output_type=tf.int32),
        *tf.math.top_k(x, 2),
        tf.cumsum(x, 2, exclusive=True, reverse=True),
        tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0.5]),
        tf.math.unsorted_segment_max(x[0], [0, 2, 2, 1, 0, 1], 3),
        tf.math.segment_sum(x[0], [0, 0, 1, 1, 1, 2]),
    ]


def movement(x):
    where = tf.argmax(x, 2, output_type=tf.int32)
    return [
        x[1, ::-2, tf.newaxis, ..., 1:-1],
        tf.slice(x, [0, 1, 2, 0], [-1, 2, 3, -1]),
        x[:, where[0, 0, 0] % 3 :][:, :2],
        *(tf.pad(x, [[0, 0], [2, 1], [0, 3], [0, 0]], mode) for mode in ("REFLECT", "SYMMETRIC")),
        tf.pad(x, [[1, 0], [0, 1], [0, 0], [0, 2]], constant_values=3),
        *tf.split(x, [1, -1, 2], 2),
        *tf.split(x, 2, -1),
        tf.stack(tf.unstack(x, axis=3)[::2], 1),
        tf.tile(x, [1, 2, 1, 1]),
        tf.broadcast_to(x[:, :1], [2, 3, 8, 4]),
        tf.reverse(x, [2]),
        tf.reverse_sequence(x, [3, 8], 2, 0),
        tf.gather(x, where[:, 0], axis=2, batch_dims=1),
        tf.gather(normal(8, 3), where),
        tf.gather_nd(x, [[1, 2], [0, 5]]),
        tf.one_hot(where - 1, 6, axis=1),
        tf.scatter_nd(where[0, :, :1], x[0, :, 0], [8, 4]),
        tf.linalg.diag(x[0, 0]),
        tf.linalg.set_diag(x, x[:, :, 0]),
        tf.batch_to_space(tf.sin(tf.space_to_batch(x, [2, 3], [[0, 0], [1, 0]])), [2, 2], [[1, 0], [0, 1]]),
    ]


def signals(x):
    transform, corners = tf.signal.rfft(tf.reshape(x, [16, 24]), [32]), tf.reshape(x, [96, 4])
    kept = tf.raw_ops.NonMaxSuppressionV4(
        boxes=corners,
        scores=corners[:, 0],
        max_output_size=20,
        iou_threshold=0.1,
        score_threshold=1.0,
        pad_to_max_output_size=True,
    )
    return [tf.abs(transform), tf.math.real(transform), tf.math.imag(transform), *kept]


@pytest.mark.parametrize("function", [layers, arithmetic, movement, signals])
def test_float_operators(function, tmp_path):
    source, x = converted(tmp_path / "source.tflite", function), [normal(*SHAPE)]
    for name, run in (("net.onnx", run_onnx), ("net.tflite", run_tflite)):
        written = tensorferry.convert(source, tmp_path / name).graph
        assert not any(node.is_opaque for node in written.nodes)
        assert_close(run(tmp_path / name, x), run_tflite(source, x))


def quantizable(x):
    y = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 6), 1, "SAME") + normal(6))
    z = tf.nn.depthwise_conv2d(y, normal(3, 3, 6, 1), [1, 2, 2, 1], "SAME")
    return [
        tf.nn.conv2d_transpose(z, normal(3, 3, 2, 6), [2, 6, 8, 2], 2, "SAME"),
        tf.concat([tf.nn.leaky_relu(z), tf.nn.max_pool2d(y, 2, 2, "VALID")], -1),
        tf.sigmoid(z) * z - tf.tanh(z),
        tf.nn.softmax(tf.matmul(tf.reduce_mean(y, [1, 2]), normal(6, 5)) + normal(5)),
        tf.pad(tf.nn.avg_pool2d(y, 3, 1, "SAME"), [[0, 0], [1, 0], [0, 0], [0, 1]])[:, ::2],
        tf.image.resize(z, (6, 8), "nearest"),
        tf.matmul(z, z, transpose_b=True),
    ]


def versions(path):
    return {code.builtinCode: code.version for code in fb.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes}


@pytest.mark.parametrize("ops", ["TFLITE_BUILTINS_INT8", "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"])
def test_quantized_operators_stay_integer(ops, tmp_path):
    def samples():
        return ([normal(*SHAPE, seed=seed)] for seed in range(8))

    settings = {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": samples,
        "ops": tf.lite.OpsSet[ops],
    }
    source, x = converted(tmp_path / "source.tflite", quantizable, **settings), [normal(*SHAPE)]
    assert not tensorferry.convert(source, tmp_path / "net.tflite").notes
    assert_close(run_tflite(tmp_path / "net.tflite", x, reference=True), run_tflite(source, x, reference=True), 0)
    ours, theirs = versions(tmp_path / "net.tflite"), versions(source)
    if ops == "TFLITE_BUILTINS_INT8":  # The converter leaves 16-bit operators at their 8-bit versions.
        assert all(ours[code] == theirs[code] for code in ours.keys() & theirs.keys())
    assert tensorferry.convert(source, tmp_path / "net.onnx").verification.layers > 10


def test_open_sizes_stay_open(tmp_path):
    def upscale(x):
        size = tf.shape(x)
        y = tf.nn.conv2d_transpose(x, normal(3, 3, 4, 4), [size[0], size[1] * 2, size[2] * 2, 4], 2, "SAME")
        return tf.reshape(y + tf.image.resize(x, size[1:3] * 2), [size[0], size[1], -1])

    source, x = converted(tmp_path / "source.tflite", upscale, (None, None, None, 4)), [normal(3, 5, 7, 4)]
    for name, run in (("net.onnx", run_onnx), ("net.tflite", run_tflite)):
        tensorferry.convert(source, tmp_path / name)
        assert_close(run(tmp_path / name, x), run_tflite(source, x))


def test_sparse_weights(tmp_path):
    w = normal(64, 32) * (np.repeat(normal(16, 32), 4, axis=0) > 1)
    source = converted(
        tmp_path / "source.tflite",
        lambda x: tf.matmul(x, w),
        (2, 64),
        optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY],
    )
    assert any(tensor.sparsity for tensor in fb.ModelT.InitFromPackedBuf(source.read_bytes()).subgraphs[0].tensors)
    tensorferry.convert(source, tmp_path / "net.onnx")
    assert_close(run_onnx(tmp_path / "net.onnx", [normal(2, 64)]), [normal(2, 64) @ w])


def test_loop_passes_through(tmp_path):
    def halve(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) > 0.1, lambda y: [y / 2], [tf.abs(x)])[0] + 1

    source = converted(tmp_path / "source.tflite", halve)
    assert tensorferry.convert(source, tmp_path / "net.tflite").verification.status == "passed"
    assert "WHILE" in tflite_ops(tmp_path / "net.tflite")
    with pytest.raises(tensorferry.UnsupportedError, match="no fixed number of steps"):
        tensorferry.convert(source, tmp_path / "net.onnx")


def steps(x):
    def step(t, h, outputs):
        h = tf.tanh(tf.matmul(tf.gather(x, t, axis=1), normal(4, 3)) + tf.matmul(h, normal(3, 3)))
        return t + 1, h, outputs.write(t, h)

    start = tf.zeros([2, 8, 3]), tf.TensorArray(tf.float32, 6, element_shape=(2, 8, 3))
    return tf.while_loop(lambda t, *_: t < 6, step, (0, *start))[2].stack()


def branches(x):
    return tf.cond(x[0, 0, 0, 0] > 0, lambda: tf.matmul(x, normal(4, 4)), lambda: tf.sin(x)) + 1


@pytest.mark.parametrize(("function", "name"), [(steps, "WHILE"), (branches, "IF")])
def test_control_flow_is_kept_or_unrolled(tmp_path, function, name):
    source = converted(tmp_path / "source.tflite", function)
    for suffix in ("onnx", "tflite", "c"):
        assert tensorferry.convert(source, tmp_path / f"net.{suffix}").verification.status == "passed"
    assert name in tflite_ops(tmp_path / "net.tflite")
    int8 = tensorferry.convert(source, tmp_path / "int8.tflite", quantize="int8", calibration=normal(9, *SHAPE))
    assert int8.verification.status == "passed" and "WHILE" not in tflite_ops(tmp_path / "int8.tflite")
    for x in (normal(*SHAPE), -normal(*SHAPE)):
        assert_close(run_onnx(tmp_path / "net.onnx", [x]), run_tflite(source, [x]))
        assert_close(run_tflite(tmp_path / "net.tflite", [x]), run_tflite(source, [x]))


def test_signatures_share_a_variable(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])
    spec = tf.TensorSpec([2], name="x")
    add = tf.function(lambda x: {"sum": module.total.assign_add(x)}).get_concrete_function(spec)
    scale = tf.function(lambda x: {"scaled": module.total * x}).get_concrete_function(spec)
    tf.saved_model.save(module, tmp_path / "saved", {"add": add, "scale": scale})
    (source := tmp_path / "source.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "saved")).convert()
    )
    for signature in ("add", "scale"):
        tensorferry.convert(source, tmp_path / "net.tflite", signature=signature)
        lite, x = Interpreter(str(tmp_path / "net.tflite")), np.float32([2, 3])
        assert lite.get_signature_runner("add")(x=x)["sum"].tolist() == [3, 5]
        assert lite.get_signature_runner("scale")(x=x)["scaled"].tolist() == [6, 15]
    assert len(tensorferry.convert(source, tmp_path / "net.onnx", signature="add").to_json()["state"]) == 1
