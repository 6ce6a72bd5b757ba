"""The check can fail, and says where."""

import numpy as np
import pytest

import tensorferry
from tensorferry.extend import Emit, op, rule, var
from tensorferry.formats.tflite.reads import reads
from tensorferry.formats.tflite.writes import writes
from tensorferry.rewrite.engine.rules import REGISTRY

from support import command, graph_of, normal
from support.cnn import cnn


@rule(op.MaxPool(var.x))
def wrong_pool(b, root, x):
    return b.AveragePool(x, kernel_shape=(2, 2), strides=(2, 2))


def break_pool_writer(monkeypatch):
    right = writes.entries["MaxPool2D"]
    monkeypatch.setitem(
        writes.entries, "MaxPool2D", lambda node: Emit("AVERAGE_POOL_2D", node.inputs, right(node).attrs)
    )


def assert_fails(finished, destination, *words):
    assert finished.status == 3
    assert [word for word in words if word not in finished.err] == []
    assert not destination.exists()


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
def test_wrong_rule_is_named_with_its_layer(name, tmp_path, monkeypatch):
    monkeypatch.setattr(REGISTRY, "user_rules", [wrong_pool])
    source, destination = cnn(tmp_path), tmp_path / name
    assert_fails(command("convert", source, destination), destination, "first at 'pool'", "the rule wrong_pool")
    assert command("convert", source, destination, "--skip-rule", "wrong_pool").status == 0


def test_wrong_writer_entry_is_named_with_its_layer(tmp_path, monkeypatch):
    break_pool_writer(monkeypatch)
    source, destination = cnn(tmp_path), tmp_path / "net.tflite"
    assert_fails(command("convert", source, destination), destination, "first at 'pool'", "the TFLite writer")
    assert command("convert", source, destination, "--no-verify", "--json").json["verification"]["status"] == "skipped"


def test_wrong_writer_entry_in_a_quantized_model(tmp_path, monkeypatch):
    break_pool_writer(monkeypatch)
    np.save(tmp_path / "samples.npy", normal(20, 3, 8, 8))
    flags = ("--quantize", "int8", "--calibration", tmp_path / "samples.npy")
    assert_fails(
        command("convert", cnn(tmp_path), tmp_path / "net.tflite", *flags), tmp_path / "net.tflite", "'pool'", "steps"
    )


def test_three_steps_in_one_quantized_layer_fail(tmp_path, monkeypatch):
    def shifted(node):
        operator, (x, w, bias), y = right(node), node.inputs, node.output
        offset = np.rint(3 * (y.quant.scale if y.quant else 0) / bias.quant.scale).astype(np.int32)
        operator.inputs = [x, w, tensorferry.Value.constant(bias.stored + offset, quant=bias.quant)]
        return operator

    tensorferry.convert(
        cnn(tmp_path), source := tmp_path / "int8.tflite", quantize="int8", calibration=normal(20, 3, 8, 8)
    )
    right = writes.entries["Conv2D"]
    monkeypatch.setitem(writes.entries, "Conv2D", shifted)
    assert_fails(command("convert", source, tmp_path / "net.tflite"), tmp_path / "net.tflite", "'relu", "steps")


@pytest.mark.parametrize(("fault", "status"), [(0, 0), (0.5, 3)])
def test_dynamic_range_may_round_its_inputs_and_no_more(tmp_path, monkeypatch, fault, status):
    def shifted(node):
        operator = right(node)
        operator.inputs = [*operator.inputs[:2], tensorferry.Value.constant(np.full(40, fault, np.float32))]
        return operator

    def model(b, x):
        beside_large_numbers = b.Add(b.Sin(x), np.float32([60, 0] * 8))
        return [b.Dense(beside_large_numbers, normal(40, 16) * np.float32([0, 1] * 8)), b.Dense(x, normal(40, 16))]

    right = writes.entries["Dense"]
    monkeypatch.setitem(writes.entries, "Dense", shifted)
    tensorferry.save(graph_of(model, (4, 16)), tmp_path / "net.onnx")
    finished = command("convert", tmp_path / "net.onnx", tmp_path / "net.tflite", "--quantize", "dynamic")
    assert finished.status == status, finished.err


def test_wrong_reader_entry(tmp_path, monkeypatch):
    tensorferry.save(graph_of(lambda b, x: b.Sin(b.Elu(x)), (1, 50)), tmp_path / "net.tflite")
    monkeypatch.setitem(reads._entries, "ELU", (lambda b, x: b.Elu(x, alpha=0.9), frozenset()))
    assert_fails(
        command("convert", tmp_path / "net.tflite", tmp_path / "net.onnx"),
        tmp_path / "net.onnx",
        "Elu",
        "the TFLite reader",
    )


def test_fault_behind_a_saturated_softmax_is_found(tmp_path, monkeypatch):
    source = cnn(tmp_path, confidence=1e5)
    assert tensorferry.convert(source, tmp_path / "right.tflite").verification.method == "layer by layer"

    @rule(op.Gemm(var.x, var.w, var.bias))
    def double_logits(b, x, w, bias):
        return b.Dense(x, 2 * w.array, bias)

    monkeypatch.setattr(REGISTRY, "user_rules", [double_logits])
    assert_fails(command("convert", source, tmp_path / "net.tflite"), tmp_path / "net.tflite", "'logits'")


def test_random_integers_reach_every_class_of_a_one_hot_code(tmp_path):
    graph = graph_of(lambda b, x: b.Equal(b.Unsqueeze(x, [1]), np.arange(9)), tensorferry.Value("", "int64", (99,)))
    assert np.unique(tensorferry.save(graph, tmp_path / "net.onnx").samples).tolist() == list(range(9))


def test_constant_outputs_are_pointed_out(tmp_path):
    conversion = tensorferry.save(graph_of(lambda b, x: b.Relu(b.Sub(b.Tanh(x), 2)), (1, 4)), tmp_path / "net.onnx")
    assert "the outputs were the same for different inputs" in conversion.notes


def test_rule_that_never_stops_is_an_error(tmp_path, monkeypatch):
    @rule(op.Relu(var.x))
    def forever(b, x):
        return b.Relu(x)

    monkeypatch.setattr(REGISTRY, "user_rules", [forever])
    with pytest.raises(tensorferry.TensorferryError, match="forever never stops"):
        tensorferry.convert(cnn(tmp_path), tmp_path / "net.onnx")


def test_rule_that_changes_the_shape_is_an_error(tmp_path, monkeypatch):
    @rule(op.MaxPool(var.x))
    def drop_pool(b, x):
        return x

    monkeypatch.setattr(REGISTRY, "user_rules", [drop_pool])
    with pytest.raises(tensorferry.TensorferryError, match="drop_pool would replace"):
        tensorferry.convert(cnn(tmp_path), tmp_path / "net.onnx")
