"""SpaceToBatch and BatchToSpace around a convolution become its dilation, and nothing else does."""

import numpy as np
import pytest

import tensorferry
from tensorferry.ir import Quantization, Value
from tensorferry.rewrite.simplify import simplify

from support import assert_close, evaluate, graph_of, normal, onnx_ops, ops, run_tflite, tflite_ops
from support.tensorflow_models import check, tensorflow

BLOCKS = {"SpaceToBatch", "BatchToSpace"}


def simplified(graph):
    """The result must be what it was."""
    inputs = [normal(*value.shape, seed=place) for place, value in enumerate(graph.inputs)]
    before = evaluate(graph, inputs)
    simplify(graph)
    assert_close(evaluate(graph, inputs), before)
    return graph


def random_blocks(rng, rank):
    block, sizes, before = rng.integers(1, 4, rank), rng.integers(7, 12, rank), rng.integers(0, 4, rank)
    block[0] += 1
    after = -(sizes + before) % block + block * rng.integers(1, 3, rank)
    return block.tolist(), sizes.tolist(), [*before.tolist(), *after.tolist()]


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions(seed):
    rng, rank, op = np.random.default_rng(seed), 1 + seed % 3, "ConvTranspose" if seed % 4 == 0 else "Conv"
    block, sizes, pads = random_blocks(rng, rank)
    crops = rng.integers(0, 2, 2 * rank) + np.array(pads) * (op == "ConvTranspose")
    own = rng.integers(0, 2, 2 * rank) * (op == "Conv")

    def model(b, x):
        blocked = b.to_channels_first(b.SpaceToBatch(x, block=block, pads=pads))
        y = b.add(op, [blocked, normal(3, 3, *[2] * rank), normal(3)], {"pads": own.tolist()})[0]
        return b.BatchToSpace(b.to_channels_last(b.Sigmoid(y)), block=block, crops=crops.tolist())

    assert BLOCKS.isdisjoint(ops(simplified(graph_of(model, (2, *sizes, 3)))))


@pytest.mark.parametrize("seed", range(8))
def test_random_filter_gradients(seed):
    rng = np.random.default_rng(seed)
    block, sizes, pads = random_blocks(rng, 2)
    own = [1, 0, -5 % block[0], -4 % block[1]]

    def model(b, x, gradient):
        operands = b.SpaceToBatch(x, block=block, pads=pads), b.SpaceToBatch(gradient, block=block, pads=own)
        return b.Conv(*(b.transpose(value, (3, 0, 1, 2)) for value in operands))

    assert BLOCKS.isdisjoint(ops(simplified(graph_of(model, (2, *sizes, 3), (2, 4, 4, 5)))))


@pytest.mark.parametrize(
    ("changes", "block", "between"),
    [
        ({"strides": (2, 2)}, (2, 2), lambda b, y: y),
        ({}, (4, 1), lambda b, y: y),
        ({}, (2, 2), lambda b, y: b.transpose(y, (0, 1, 3, 2))),
        ({}, (2, 2), lambda b, y: b.reshape(y, (4, 3, 2, 8))),
        ({}, (2, 2), lambda b, y: b.Softmax(y, axis=2)),
    ],
)
def test_near_misses(changes, block, between):
    def model(b, x):
        y = b.Conv(b.to_channels_first(b.SpaceToBatch(x, block=(2, 2), pads=[0] * 4)), normal(3, 3, 2, 2), **changes)
        return b.BatchToSpace(b.to_channels_last(between(b, y)), block=block, crops=[0] * 4)

    assert set(ops(simplified(graph_of(model, (1, 10, 10, 3))))) >= BLOCKS


def test_quantization_is_kept():
    rounding = Quantization(0.1, 3, np.int8)

    def model(b, x):
        w = b.requantize(Value.constant(normal(3, 3, 2, 2)), Quantization(0.02, 0, np.int8))
        y = b.Relu(b.Conv(b.to_channels_first(b.SpaceToBatch(x, block=(2, 2), pads=[1] * 4)), w))
        y = b.stored_as(b.to_channels_last(y), rounding)
        return b.stored_as(b.BatchToSpace(y, block=(2, 2), crops=[0] * 4), rounding)

    graph = simplified(graph_of(model, Value(shape=(1, 6, 6, 3), quant=Quantization(0.05, 0, np.int8))))
    assert BLOCKS.isdisjoint(ops(graph))
    assert graph.outputs[0].quant == rounding


def layers(tf, padding):
    return {
        "signal": lambda x: tf.nn.convolution(x[:, 0], normal(3, 4, 2), 1, padding, dilations=3),
        "one channel": lambda x: tf.nn.convolution(x[:, 0, :, :1], normal(3, 1, 1), 1, padding, dilations=2),
        "image": lambda x: tf.nn.atrous_conv2d(x, normal(3, 2, 4, 2), 2, padding),
        "separable": lambda x: tf.nn.separable_conv2d(
            x, normal(2, 3, 4, 2), normal(1, 1, 8, 3), [1] * 4, padding, dilations=(3, 2)
        ),
    }


@pytest.mark.parametrize("shape", [(2, 9, 11, 4), (None, 9, 11, 4), (None, None, None, 4)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_tensorflows_own_spellings(tmp_path, padding, shape):
    built = layers(tensorflow(), padding).values()
    check(
        tmp_path, lambda x: [f(x) for f in built], normal(2, 9, 11, 4), shapes=[shape], targets=("onnx", "pb", "tflite")
    )
    assert "SPACE_TO_BATCH_ND" not in tflite_ops(tmp_path / "converted.tflite")
    assert {"Mod", "Pad"}.isdisjoint(onnx_ops(tmp_path / "converted.onnx"))


def test_a_tflite_source(tmp_path):
    """The converter leaves the blocks in place around a 1-D convolution over an open batch."""
    tf = tensorflow()
    function = tf.function(layers(tf, "SAME")["signal"], autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec((None, 1, 11, 4)))
    (source := tmp_path / "source.tflite").write_bytes(
        tf.lite.TFLiteConverter.from_concrete_functions([traced], function).convert()
    )
    assert "SPACE_TO_BATCH_ND" in tflite_ops(source)
    tensorferry.convert(source, result := tmp_path / "result.tflite")
    assert "SPACE_TO_BATCH_ND" not in tflite_ops(result)
    assert_close(run_tflite(result, [x := normal(2, 1, 11, 4)]), [function(x).numpy()])
