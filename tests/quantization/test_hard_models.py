"""Transformers, tables and 4-bit blocks, each in the runtime that it is written for."""

import numpy as np
import pytest

import tensorferry

from support import graph_of, normal, run_micro, run_onnx, run_tflite
from support.quantization import decibels, dense, outputs_of, weights

WIDTH = 32
TOKENS, NEW_TOKENS = normal(60, 6, WIDTH), normal(20, 6, WIDTH, seed=1)


def in_file(path, samples, run=None):
    run = run or (run_onnx if path.suffix == ".onnx" else run_tflite)
    return np.concatenate([run(path, [x[None]])[0] for x in samples])


def _transformer(b, x):
    """As in trained ones, one channel of the residual stream is huge, and the norm's gain takes it back."""
    is_huge = np.arange(WIDTH) == 3
    gain, offset = np.float32([np.where(is_huge, 0.01, 20), np.where(is_huge, 0, 3.6)])
    x = dense(b, "embedding", x, WIDTH)
    b.name = "outlier"
    x = b.Add(x, b.Dense(b.Relu(x), weights(WIDTH, WIDTH), np.float32(150) * is_huge))
    for block in range(2):
        y = b.LayerNormalization(x, gain, offset, axis=-1)
        q, k, v = (dense(b, f"{role}{block}", y, WIDTH) for role in "qkv")
        scores = b.Softmax(b.Mul(b.MatMul(q, b.Transpose(k, perm=(0, 2, 1))), WIDTH**-0.5), axis=-1)
        x = b.Add(x, dense(b, f"out{block}", b.MatMul(scores, v), WIDTH))
    return dense(b, "head", b.LayerNormalization(x, gain, offset, axis=-1), 8)


@pytest.mark.parametrize("name", ["model.tflite", "model.onnx"])
def test_a_stream_with_a_huge_channel_keeps_8_bit_weights(tmp_path, name):
    graph = graph_of(_transformer, (1, 6, WIDTH))
    tensorferry.save(graph, tmp_path / name, quantize="int8", calibration=TOKENS)
    assert decibels(outputs_of(graph, NEW_TOKENS), in_file(tmp_path / name, NEW_TOKENS)) > 28
    layers = tensorferry.quantize(graph, calibration=TOKENS).layers
    assert {layers[layer].parameters["weight"].bits for layer in ("outlier", "q0", "out1", "head")} == {8}


def test_for_tflite_micro_such_a_stream_has_16_bits(tmp_path):
    graph, path = graph_of(_transformer, (1, 6, WIDTH)), tmp_path / "model.tflite"
    notes = tensorferry.save(graph, path, quantize="int8", calibration=TOKENS, runtime="micro").notes
    inner = [node for node in tensorferry.inspect(path).to_json()["operators"] if "QUANTIZE" not in node["op"]]
    assert {value["dtype"] for node in inner for value in node["outputs"]} == {"int8", "int16"}
    assert any("residual stream" in note for note in notes)
    assert decibels(outputs_of(graph, NEW_TOKENS), in_file(path, NEW_TOKENS, run_micro)) > 28
    assert decibels(outputs_of(graph, NEW_TOKENS), in_file(path, NEW_TOKENS)) > 28


def test_for_c_such_a_stream_survives_too(tmp_path):
    graph = graph_of(_transformer, (1, 6, WIDTH))
    facts = tensorferry.save(graph, tmp_path / "model.c", quantize="int8", calibration=TOKENS).facts
    assert facts["quantization"]["sqnr_db"] > 22


SIZES, CENTRES = np.geomspace(0.01, 1e4, 8, dtype=np.float32), np.float32([0, 5, 0, -3, 1000, 0, 0, 5e4])


def _table(count, seed):
    return normal(count, 8, seed=seed) * SIZES + CENTRES


def _on_raw_features(b, x):
    w = weights(16, 8) / SIZES
    return dense(b, "last", b.Relu(b.Dense(x, w, -w @ CENTRES)), 2)


def _with_its_own_scaler(b, x):
    return dense(b, "last", b.Relu(dense(b, "first", b.Div(b.Sub(x, CENTRES), SIZES), 16)), 2)


@pytest.mark.parametrize("function", [_on_raw_features, _with_its_own_scaler])
@pytest.mark.parametrize("name", ["model.tflite", "model.onnx"])
def test_features_of_very_different_sizes_are_standardized(tmp_path, function, name):
    graph, test = graph_of(function, (1, 8)), _table(50, seed=1)
    tensorferry.save(graph, tmp_path / name, quantize="int8", calibration=_table(200, seed=0))
    assert decibels(outputs_of(graph, test), in_file(tmp_path / name, test)) > 30


def test_an_integer_input_of_such_features_is_warned_of(tmp_path):
    options = {"quantize": "int8", "calibration": _table(200, seed=0), "io_type": "int8"}
    notes = tensorferry.save(graph_of(_on_raw_features, (1, 8)), tmp_path / "model.tflite", **options).notes
    assert any(note.startswith("warning: the input's features") for note in notes)


def test_even_features_are_left_alone():
    graph = graph_of(lambda b, x: dense(b, "only", x, 4), (1, 8))
    assert [node.op for node in tensorferry.quantize(graph, calibration=normal(50, 8)).graph.nodes].count("Mul") == 0


def _perceptron(b, x):
    return dense(b, "last", b.Relu(dense(b, "first", x, 256)), 128)


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_int4_weights_are_small_and_gain_from_samples(tmp_path, suffix):
    mixing = normal(16, 128, seed=2) / 4
    samples, test = (normal(count, 16, seed=count) @ mixing for count in (300, 40))
    graph, found = graph_of(_perceptron, (1, 128)), []
    for options in ({}, {"calibration": samples}):
        path = tmp_path / f"{len(options)}.{suffix}"
        tensorferry.save(graph, path, quantize="int4-weights", **options)
        assert path.stat().st_size < 0.7 * 2 * 128 * 256
        found.append(decibels(outputs_of(graph, test), in_file(path, test)))
    assert found[0] > 17
    assert found[1] > found[0] + 4


def test_a_layer_that_has_no_whole_blocks_gets_8_bits():
    graph = graph_of(lambda b, x: dense(b, "last", dense(b, "first", x, 64), 48), (1, 40))
    layers = tensorferry.quantize(graph, "int4-weights").layers
    assert [layers[name].parameters["weight"].bits for name in ("first", "last")] == [8, 4]


def _masked(b, x, how):
    is_seen = np.tril(np.ones((6, 6), bool))
    q, k, v = (b.Reshape(dense(b, role, x, WIDTH), [1, 1, 6, WIDTH]) for role in "qkv")
    if how == "operator":
        return b.Attention(q, k, v, is_causal=1)
    scores = b.Mul(b.MatMul(q, b.Transpose(k, perm=(0, 1, 3, 2))), WIDTH**-0.5)
    if how == "where":
        return b.MatMul(b.Softmax(b.Where(is_seen, scores, np.float32(-np.inf)), axis=-1), v)
    return b.MatMul(b.Softmax(b.Add(scores, np.where(is_seen, 0, how).astype(np.float32)), axis=-1), v)


@pytest.mark.parametrize("runtime", ["micro", "ethos-u"])
@pytest.mark.parametrize("how", [-1e4, -np.inf, "where", "operator"])
def test_masked_attention_stays_on_integers_where_floats_are_slow(tmp_path, how, runtime):
    graph, path = graph_of(lambda b, x: _masked(b, x, how), (1, 6, WIDTH)), tmp_path / "model.tflite"
    facts = tensorferry.save(graph, path, quantize="int8", calibration=TOKENS, runtime=runtime, io_type="int8").facts
    written = tensorferry.load(path)
    assert all(value.quant for value in written.values if value.dtype == "float32")
    assert facts["quantization"]["sqnr_db"] > 28
    assert decibels(outputs_of(graph, NEW_TOKENS), outputs_of(written, NEW_TOKENS)) > 28


def test_an_embedding_table_has_8_bits_whatever_reads_it(tmp_path):
    def model(b, ids):
        x = b.Add(b.Gather(normal(2000, WIDTH), ids), normal(6, WIDTH, seed=1))
        return dense(b, "head", b.LayerNormalization(x, np.ones(WIDTH, np.float32), axis=-1), 4)

    ids = np.random.default_rng(0).integers(2000, size=(40, 6), dtype=np.int32)
    for runtime in (None, "micro", "xnnpack"):
        options = {"quantize": "int8", "calibration": ids, "runtime": runtime}
        tensorferry.save(graph_of(model, tensorferry.Value("", "int32", (1, 6))), tmp_path / "model.tflite", **options)
        assert (tmp_path / "model.tflite").stat().st_size < 1.6 * 2000 * WIDTH
