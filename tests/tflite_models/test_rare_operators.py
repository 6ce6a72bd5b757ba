"""Operators that today's converter does not write, in models made by hand and judged by LiteRT."""

import struct
from typing import NamedTuple

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb

import tensorferry
from tensorferry.formats.tflite.packing import Container
from tensorferry.ir import Value

from support import assert_close, graph_of, normal, run_onnx, run_tflite, tflite_ops


class Variable(NamedTuple):
    shape: tuple


X = object()
TANH, RELU = fb.ActivationFunctionType.TANH, fb.ActivationFunctionType.RELU


def one_operator(path, name, options, shape, operands, results, custom=None):
    """`operands` are arrays, Variables, None, and X for the model's input; `results` are shapes."""
    tensors, buffers, inputs = [fb.TensorT(shape, name="x")], [fb.BufferT()], []
    for item in operands:
        inputs.append(0 if item is X else -1 if item is None else len(tensors))
        if isinstance(item, Variable):
            tensors.append(fb.TensorT(item.shape, name=f"state{len(tensors)}", isVariable=True))
        elif isinstance(item, np.ndarray):
            tensors.append(fb.TensorT(item.shape, getattr(fb.TensorType, item.dtype.name.upper()), len(buffers)))
            buffers.append(fb.BufferT(np.frombuffer(item.tobytes(), np.uint8)))
    outputs = [len(tensors) + place for place in range(len(results))]
    tensors += [fb.TensorT(result, name=f"y{place}") for place, result in enumerate(results)]
    kind = getattr(fb.BuiltinOptions, type(options).__name__[:-1]) if options else 0
    code, builder = getattr(fb.BuiltinOperator, name, fb.BuiltinOperator.CUSTOM), flatbuffers.Builder()
    graph = fb.SubGraphT(tensors, [0], outputs, [fb.OperatorT(0, inputs, outputs, kind, options, custom)])
    codes = [fb.OperatorCodeT(min(code, 127), custom and name, 1, code)]
    builder.Finish(fb.ModelT(3, codes, [graph], None, buffers).Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def lstm_weights(seed, *, coupled=False, peepholes=False, projection=False):
    def gates(*shape, skip=coupled, count=4):
        return [None if skip and not gate else normal(*shape, seed=10 * seed + gate) for gate in range(count)]

    projected = [normal(2, 3), normal(2)] if projection else [None, None]
    looks = [weight if peepholes else None for weight in gates(3, count=3)]
    return [*gates(3, 5), *gates(3, 2 if projection else 3), *looks, *gates(3), *projected]


def rnn_weights(seed):
    return [normal(3, 5, seed=seed), normal(3, 3, seed=seed) / 2, normal(3, seed=seed), Variable((2, 3))]


STATE, PROJECTED = [Variable((2, 3))] * 2, [Variable((2, 2)), Variable((2, 3))]
CASES = {
    "LSTM": (fb.LSTMOptionsT(TANH, 0.5), (2, 5), [X, *lstm_weights(1, coupled=True, peepholes=True), *STATE], [(2, 3)]),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (
        fb.UnidirectionalSequenceLSTMOptionsT(TANH, 2, 0.7, True),
        (4, 2, 5),
        [
            X,
            *lstm_weights(1, peepholes=True, projection=True),
            *PROJECTED,
            *(normal(3, seed=seed) for seed in range(4)),
        ],
        [(4, 2, 2)],
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (
        fb.BidirectionalSequenceLSTMOptionsT(TANH, mergeOutputs=True, timeMajor=False),
        (1, 4, 5),  # With these options and a larger batch, LiteRT's results differ from run to run.
        [X, *lstm_weights(1), *lstm_weights(2), *[Variable((1, 3))] * 4, *[None] * 9],
        [(1, 4, 6)],
    ),
    "RNN": (fb.RNNOptionsT(RELU), (2, 5), [X, *rnn_weights(1)], [(2, 3)]),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (fb.SequenceRNNOptionsT(False, TANH), (2, 4, 5), [X, *rnn_weights(1)], [(2, 4, 3)]),
    "BIDIRECTIONAL_SEQUENCE_RNN": (
        fb.BidirectionalSequenceRNNOptionsT(True, TANH),
        (4, 2, 5),
        [X, *rnn_weights(1), *rnn_weights(2), None, None, None],
        [(4, 2, 3)] * 2,
    ),
    "SVDF": (fb.SVDFOptionsT(2, RELU), (2, 5), [X, normal(6, 5), normal(6, 4), normal(3), Variable((2, 24))], [(2, 3)]),
    "L2_POOL_2D": (fb.Pool2DOptionsT(0, 2, 1, 3, 2), (1, 4, 5, 2), [X], [(1, 4, 3, 2)]),
    "FAKE_QUANT": (fb.FakeQuantOptionsT(-0.7, 1.3, 8), (3, 9), [X], [(3, 9)]),
    "SOFTMAX": (fb.SoftmaxOptionsT(0.3), (3, 9), [X], [(3, 9)]),
    "DYNAMIC_UPDATE_SLICE": (None, (3, 9), [X, normal(2, 4), np.int32([5, 2])], [(3, 9)]),
    "SPARSE_TO_DENSE": (
        fb.SparseToDenseOptionsT(),
        (2,),
        [np.int32([[0, 1], [2, 0]]), np.int32([3, 2]), X, np.array(7, "f")],
        [(3, 2)],
    ),
    "EMBEDDING_LOOKUP": (None, (4, 3), [np.int32([3, 0]), X], [(2, 3)]),
    "MATRIX_SET_DIAG": (None, (4, 3), [X, normal(3)], [(4, 3)]),
    "Convolution2DTransposeBias": (
        None,
        (1, 4, 6, 2),
        [X, normal(3, 4, 3, 2), normal(3)],
        [(1, 8, 6, 3)],
        list(struct.pack("<3i", 1, 1, 2)),
    ),
    "RELU_0_TO_1": (None, (4, 3), [X], [(4, 3)]),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name, tmp_path):
    source, x = one_operator(tmp_path / "source.tflite", name, *CASES[name]), [normal(*CASES[name][1])]
    expected = run_tflite(source, x)
    tensorferry.convert(source, tmp_path / "net.onnx")
    assert_close(run_onnx(tmp_path / "net.onnx", x)[: len(expected)], expected)
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", x, calls=3), run_tflite(source, x, calls=3))


@pytest.mark.parametrize("ratio", [200, 300])
def test_a_sum_far_beyond_its_range_saturates(tmp_path, ratio):
    fine, coarse = (tensorferry.Quantization(0.01 * times, 0, "int8") for times in (1, ratio))
    graph = graph_of(
        lambda b, x, y: b.stored_as(b.Add(x, y), fine), *(Value(shape=(256,), quant=q) for q in (coarse, fine))
    )
    tensorferry.save(graph, tmp_path / "sum.tflite")
    x = np.arange(-128, 128, dtype=np.int8)
    assert_close(
        run_tflite(tmp_path / "sum.tflite", [x, 0 * x]), [np.clip(x.astype(int) * ratio, -128, 127).astype(np.int8)]
    )
    assert ("DEQUANTIZE" in tflite_ops(tmp_path / "sum.tflite")) == (ratio == 300)


def test_weights_share_a_buffer_with_their_bytes_and_with_their_equals():
    container, weights = Container(), normal(20, 30)
    places = container.add_bytes(memoryview(weights).cast("B")), *map(container.add_array, (weights, weights.copy()))
    assert places == (1, 1, 1) and container.add_array(weights + 1) == 2
