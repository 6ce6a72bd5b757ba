"""Files that TFLiteConverter wrote, and what we write, in LiteRT and TFLite Micro."""

import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as fb
from ai_edge_litert.interpreter import Interpreter

import tensorferry
from tensorferry.formats.tflite import packing
from tensorferry.ir import Builder, Graph, State, Value

from support import assert_close, evaluate, graph_of, normal, recorded, run_micro, run_onnx, run_tflite, tflite_ops

CASES = Path(__file__).parent / "cases"
FLOAT = ("dynamic_batch", "float16", "fused_lstm")


def parse(path):
    return fb.ModelT.InitFromPackedBuf(path.read_bytes())


def pack(model, path):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


@pytest.mark.parametrize("name", sorted(case.name for case in CASES.iterdir()))
@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_case_gives_its_recorded_outputs(name, suffix, tmp_path):
    (inputs, expected), written = recorded(CASES / name), tmp_path / f"net.{suffix}"
    assert tensorferry.convert(CASES / name / "model.tflite", written).verification.source_runtime.startswith("LiteRT")
    got = (
        run_onnx(written, inputs)[: len(expected)]
        if suffix == "onnx"
        else run_tflite(written, inputs, reference=name not in FLOAT)
    )
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.dtype == theirs.dtype
        bound = 1e-4 if name in FLOAT else max(0.05 * np.ptp(theirs.astype(float)), 2 * (theirs.dtype.kind != "f"))
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=0, atol=bound)


def integer_weights(path):
    lite = Interpreter(str(path))
    filters = [op["inputs"][1] for op in lite._get_ops_details() if "CONV" in op["op_name"] or "FULLY" in op["op_name"]]
    details = {detail["index"]: detail["quantization_parameters"] for detail in lite.get_tensor_details()}
    return sorted((details[i]["scales"].tobytes(), lite.get_tensor(i).tobytes()) for i in filters)


@pytest.mark.parametrize("name", ["int8_per_channel", "16x8", "uint8_io"])
def test_quantization_survives_the_way_through_onnx(name, tmp_path):
    source, inputs = CASES / name / "model.tflite", recorded(CASES / name)[0]
    tensorferry.convert(source, tmp_path / "net.onnx")
    back = tensorferry.convert(tmp_path / "net.onnx", tmp_path / "net.tflite")
    assert not back.notes
    assert integer_weights(tmp_path / "net.tflite") == integer_weights(source)
    assert_close(
        run_tflite(tmp_path / "net.tflite", inputs, reference=True), run_tflite(source, inputs, reference=True), 0
    )


@pytest.mark.parametrize("name", ["float16", "dynamic_range"])
def test_small_weights_stay_small(name, tmp_path):
    source = CASES / name / "model.tflite"
    for suffix in ("onnx", "tflite"):
        assert tensorferry.convert(source, tmp_path / f"net.{suffix}").target.bytes < 1.5 * source.stat().st_size


def test_fused_lstm_keeps_its_state(tmp_path):
    source, inputs = CASES / "fused_lstm/model.tflite", recorded(CASES / "fused_lstm")[0]
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in tflite_ops(tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", inputs, calls=2), run_tflite(source, inputs, calls=2))
    state = tensorferry.convert(source, tmp_path / "net.onnx").to_json()["state"]
    assert len(run_onnx(tmp_path / "net.onnx", inputs)) == 1 + len(state) > 1


def test_state_becomes_variables(tmp_path):
    x, total = Value("x", shape=(1, 3)), Value("total", shape=(1, 3))
    y = Builder().Add(x, total)
    y.name = "y"
    tensorferry.save(Graph([x], [y], [State(total, y, np.ones((1, 3), np.float32))]), tmp_path / "sum.tflite")
    tensorferry.convert(tmp_path / "sum.tflite", tmp_path / "again.tflite")
    for run in (run_tflite, run_micro):
        assert_close(run(tmp_path / "again.tflite", [normal(1, 3)], calls=3), [1 + 3 * normal(1, 3)])


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_recurrent_layers_run_in_micro_and_keep_no_state(op, gates, tmp_path):
    weights = normal(2, gates * 4, 5) / 2, normal(2, gates * 4, 4) / 2, normal(2, gates * 8)
    graph = graph_of(
        lambda b, x: b.add(op, [x, *weights], {"hidden_size": 4, "direction": "bidirectional"})[0], (12, "batch", 5)
    )
    tensorferry.save(graph, tmp_path / "net.tflite")
    for run in (run_tflite, run_micro):
        assert_close(run(tmp_path / "net.tflite", [normal(12, 1, 5)], calls=2), evaluate(graph, [normal(12, 1, 5)]))


@pytest.mark.parametrize(
    ("pads", "extra"), [((0, 0, 0, 0), (1, 1)), ((1, 1, 1, 1), (1, 0)), ((0, 0, 1, 1), (0, 0)), ((2, 0, 0, 1), (0, 1))]
)
def test_transposed_convolution_on_open_sizes(pads, extra, tmp_path):
    graph = graph_of(
        lambda b, x: b.ConvTranspose(x, normal(2, 3, 3, 3), strides=(2, 2), pads=pads, output_padding=extra),
        (1, 2, "h", "w"),
    )
    tensorferry.save(graph, tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", [normal(1, 2, 5, 4)]), evaluate(graph, [normal(1, 2, 5, 4)]))


def test_high_ranks_are_reduced(tmp_path):
    graph = graph_of(lambda b, x: b.Max(b.Transpose(x, perm=(6, 0, 5, 1, 4, 2, 3)), normal(2, 1, 1, 2, 2)), (2,) * 7)
    tensorferry.save(graph, tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", [normal(*[2] * 7)]), evaluate(graph, [normal(*[2] * 7)]))


def test_buffers_are_aligned_and_there_is_a_signature(tmp_path):
    tensorferry.convert(CASES / "int8_per_channel/model.tflite", tmp_path / "net.tflite")
    data = np.fromfile(tmp_path / "net.tflite", np.uint8)
    buffers = [buffer.data for buffer in fb.ModelT.InitFromPackedBuf(data).buffers if buffer.data is not None]
    assert {(buffer.ctypes.data - data.ctypes.data) % 16 for buffer in buffers} == {0}
    assert "serving_default" in Interpreter(str(tmp_path / "net.tflite")).get_signature_list()


def test_model_above_the_flatbuffer_limit_uses_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_FLATBUFFER_BYTES", 1000)
    tensorferry.save(graph_of(lambda b, x: b.MatMul(x, normal(64, 32)), (2, 64)), tmp_path / "net.tflite")
    assert any(buffer.offset > 1 for buffer in parse(tmp_path / "net.tflite").buffers)
    tensorferry.convert(tmp_path / "net.tflite", tmp_path / "again.tflite")
    assert_close(run_tflite(tmp_path / "again.tflite", [normal(2, 64)]), [normal(2, 64) @ normal(64, 32)])


def test_custom_operators_metadata_and_attached_files_are_kept(tmp_path):
    tensorferry.save(graph_of(lambda b, x: b.Tanh(b.Sin(x)), (1, 3)), source := tmp_path / "source.tflite")
    model = parse(source)
    first = model.subgraphs[0].operators[0]
    first.customOptions, model.operatorCodes[first.opcodeIndex] = [1, 2, 3], fb.OperatorCodeT(32, "Magic", 1, 32)
    model.buffers.append(fb.BufferT(np.frombuffer(b"about", np.uint8)))
    model.metadata = [
        fb.MetadataT(name, len(model.buffers) - 1) for name in ("TFLITE_METADATA", "OfflineMemoryAllocation")
    ]
    with zipfile.ZipFile(pack(model, source), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    assert tensorferry.convert(source, tmp_path / "net.tflite").verification.status == "unchecked"
    written = parse(tmp_path / "net.tflite")
    assert tflite_ops(tmp_path / "net.tflite") == ["Magic", "TANH"]
    assert written.subgraphs[0].operators[0].customOptions.tolist() == [1, 2, 3]
    assert {item.name: written.buffers[item.buffer].data.tobytes() for item in written.metadata} == {
        b"TFLITE_METADATA": b"about"
    }
    assert zipfile.ZipFile(tmp_path / "net.tflite").read("labels.txt") == b"cat\ndog\n"
    with pytest.raises(tensorferry.UnsupportedError, match="CUSTOM:Magic"):
        tensorferry.convert(source, tmp_path / "net.onnx")
