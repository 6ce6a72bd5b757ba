import json
import shutil
from pathlib import Path

import hypothesis
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as fb
from flatbuffers import flexbuffers
from hypothesis import strategies

import tensorferry
from tensorferry.ir import Builder, Graph, State, Value
from tensorferry.ir.naming import assign_names
from tensorferry.tools.split import manifest
from tensorferry.tools.split.partition import partition

from support import assert_close, command, evaluate, graph_of, need_program, normal, onnx_ops, run_onnx, run_tflite
from support.analysis import detector, edited_tflite

STORED = Path(__file__).parent / "manifest_v1"


def by_hand(folder, inputs, run_part):
    """Follows the manifest as a user's own program would."""
    content = json.loads((folder / "manifest.json").read_text())
    tensors = dict(zip((entry["name"] for entry in content["inputs"]), inputs, strict=True))
    for part in content["parts"]:
        results = run_part(folder / part["file"], [tensors[entry["name"]] for entry in part["inputs"]])
        tensors.update(zip((entry["name"] for entry in part["outputs"]), results, strict=True))
    return [tensors[entry["name"]] for entry in content["outputs"]]


def names(entries):
    return sorted(entry["name"] for entry in entries)


def test_cuts_at_tensors_carry_skip_connections_along(tmp_path, net, images, scores):
    parts = command("split", net, tmp_path, "--at", "r4", "--at", "r2", "--json").json["parts"]
    assert [names(part["outputs"]) for part in parts] == [["r1", "r2"], ["r4"], ["scores"]]
    assert parts[0]["outputs"] == parts[1]["inputs"]
    assert parts[1]["inputs"][0] == {"name": "r1", "shape": [None, 8, 12, 12], "dtype": "float32"}
    for part in parts:
        onnx.checker.check_model(tmp_path / part["file"], full_check=True)
    assert_close(by_hand(tmp_path, [images], run_onnx), [scores])
    assert_close([tensorferry.run(tmp_path, images).arrays["scores"]], [scores])
    assert tensorferry.run(tmp_path / "manifest.json", images[:2], outputs="r4").arrays["r4"].shape == (2, 12, 5, 5)


def test_remote_operators_by_name_or_kind(tmp_path, net):
    parts = tensorferry.split(net, tmp_path, remote="branch,GlobalMaxPool").parts
    assert [part["remote"] for part in parts] == [False, True, False, True, False]
    assert [onnx_ops(tmp_path / parts[place]["file"]) for place in (1, 3)] == [["Conv"], ["GlobalMaxPool"]]


def test_a_runtime_is_for_the_local_parts_alone(tmp_path, net):
    parts = tensorferry.split(net, tmp_path, target="tflite", remote="branch", runtime="xnnpack").parts
    assert [part["format"] for part in parts] == ["tflite", "onnx", "tflite"]


def test_quantized_edges_stay_integers(tmp_path, int8):
    (joined,) = (entry["name"] for entry in tensorferry.inspect(int8).operators if entry["op"] == "ADD")
    parts = tensorferry.split(int8, tmp_path, at=joined).parts
    assert parts[0]["outputs"] == parts[1]["inputs"]
    assert parts[1]["inputs"][0]["dtype"] == "int8"
    x = [np.random.default_rng(0).integers(-128, 128, (1, 12, 12, 3), np.int8)]
    exact = lambda path, inputs: run_tflite(path, inputs, reference=True)  # noqa: E731
    assert_close(by_hand(tmp_path, x, exact), exact(int8, x))


def test_a_detector_becomes_c_and_onnx(tmp_path):
    need_program("cc")
    path, folder, x = detector(tmp_path / "detector.onnx"), tmp_path / "parts", normal(1, 3, 16, 16, seed=3)
    result = tensorferry.split(path, folder, target="c")
    assert [(part["file"], part["remote"]) for part in result.parts] == [("part_1.c", False), ("part_2.onnx", True)]
    assert "Conv" not in onnx_ops(folder / "part_2.onnx") and "suppress" in result.reasons
    # Code that comes with a model is never built.
    (folder / "part_1.c").write_text("#error this file was compiled")
    ran = tensorferry.run(folder, x)
    assert ran.runtime.startswith("C built by") and len(ran.arrays["boxes"])
    assert_close(list(ran.arrays.values()), run_onnx(path, [x]))


def test_a_custom_operator_stays_in_its_own_format(tmp_path):
    def head(b, x):
        return [b.MatMul(x, normal(5, 4)), b.Sigmoid(b.MatMul(x, normal(5, 3)))]

    def add_postprocessing(model, subgraph):
        anchors = np.abs(normal(6, 4)).tobytes()
        model.buffers.append(fb.BufferT(data=np.frombuffer(anchors, np.uint8)))
        first = len(subgraph.tensors)
        subgraph.tensors.append(fb.TensorT(shape=[6, 4], buffer=len(model.buffers) - 1))
        subgraph.tensors += [fb.TensorT(shape=[]) for _ in range(4)]
        options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "of_a_fork": 1}
        options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, **{f"{k}_scale": 10.0 for k in "yxhw"}}
        code = fb.OperatorCodeT(builtinCode=32, deprecatedBuiltinCode=32, customCode=b"TFLite_Detection_PostProcess")
        model.operatorCodes.append(code)
        inputs, subgraph.outputs = [*subgraph.outputs, first], list(range(first + 1, first + 5))
        operator = fb.OperatorT(len(model.operatorCodes) - 1, inputs, subgraph.outputs)
        operator.customOptions = list(flexbuffers.Dumps(options))
        subgraph.operators.append(operator)

    tensorferry.save(graph_of(head, (1, 6, 5)), tmp_path / "head.tflite")
    path, x = edited_tflite(tmp_path / "head.tflite", add_postprocessing), normal(1, 6, 5)
    result = tensorferry.split(path, tmp_path / "parts", target="c")
    assert ([part["format"] for part in result.parts], result.verification.status) == (["c", "tflite"], "passed")
    assert_close(list(tensorferry.run(tmp_path / "parts", x).arrays.values()), run_tflite(path, [x]))


@pytest.mark.parametrize("form", ["onnx", "tflite"])
def test_state_stays_with_its_part(tmp_path, form):
    x, total, b = Value("x", shape=(1, 3)), Value("total", shape=(1, 3)), Builder()
    y = b.Neg(middle := b.Abs(updated := b.Add(x, total)))
    y.name, middle.name = "y", "middle"
    tensorferry.save(Graph([x], [y], [State(total, updated, np.ones((1, 3), np.float32))]), tmp_path / "m.tflite")
    tensorferry.split(tmp_path / "m.tflite", tmp_path / "parts", at="middle", target_format=form)
    found = tensorferry.run(tmp_path / "parts", np.ones((3, 3)), keep_state=True).arrays["y"]
    assert found[:, 0].tolist() == [-2, -3, -4]


@hypothesis.given(strategies.data())
def test_any_partition_computes_the_whole(data):
    values = [Value("x", shape=(2, 3))]
    for number in range(data.draw(strategies.integers(1, 9))):
        operands = [data.draw(strategies.sampled_from(values)) for _ in range(2)]
        values.append(Builder(f"n{number}").add(data.draw(strategies.sampled_from(["Add", "Sub"])), operands, {})[0])
    graph = Graph(values[:1], {values[-1]: None, data.draw(strategies.sampled_from(values[1:])): None})
    assign_names(graph)
    elsewhere = data.draw(strategies.sets(strategies.sampled_from([node.name for node in graph.nodes])))
    cuts = data.draw(strategies.lists(strategies.sampled_from(graph.values).map(lambda v: [v]), max_size=2))
    tensors, seen = {"x": normal(2, 3)}, []
    for part, is_elsewhere in partition(graph, cuts, elsewhere):
        assert all((node.name in elsewhere) == is_elsewhere for node in part.nodes)
        seen += [node.name for node in part.nodes]
        results = evaluate(part, [tensors[value.name] for value in part.inputs])
        tensors.update(zip((value.name for value in part.outputs), results, strict=True))
    assert sorted(seen) == sorted(node.name for node in graph.nodes)
    assert_close([tensors[value.name] for value in graph.outputs], evaluate(graph, [tensors["x"]]))


def test_wrong_wiring_fails_the_check_and_leaves_nothing(tmp_path, net, monkeypatch):
    write = manifest.write

    def crossed(path, inputs, outputs, parts):
        first, second = parts[1]["inputs"]
        first["source_name"], second["source_name"] = second["name"], first["name"]
        write(path, inputs, outputs, parts)

    monkeypatch.setattr(manifest, "write", crossed)
    assert command("split", net, tmp_path / "parts", "--at", "r2").status == 3
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_result_is_replaced(tmp_path, net):
    assert command("split", net, tmp_path, "--at", "r2", "--at", "r4").status == 0
    assert command("split", net, tmp_path, "--at", "r4").status == 0
    assert not (tmp_path / "part_3.onnx").exists()
    (tmp_path / "notes.txt").write_text("mine")
    assert "holds other files" in command("split", net, tmp_path, "--at", "r2").err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [([], 2, "say where to cut"), (["--at", "r11"], 1, "did you mean r1"), (["--remote", "Erf"], 1, "no operator")],
)
def test_refusals(tmp_path, net, arguments, status, message):
    finished = command("split", net, tmp_path / "parts", *arguments)
    assert (finished.status, message in finished.err) == (status, True)


def test_a_manifest_of_version_1_still_runs():
    case = np.load(STORED / "case.npz")
    found = tensorferry.run(STORED / "parts", case["image"]).arrays
    assert_close([found["boxes"], found["picked"]], [case["boxes"], case["picked"]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.update(version=2), "upgrade tensorferry"),
        (lambda content: content["parts"].reverse(), "nothing gives"),
        (lambda content: content["parts"].pop(), "no part gives"),
        (lambda content: content.pop("inputs"), "it lacks 'inputs'"),
        (lambda content: content["parts"][1].update(file="../part_2.onnx"), "outside its folder"),
        (lambda content: content["parts"][1].update(file="lost.onnx"), "does not exist"),
        (lambda content: content["parts"][1].update(inputs=3), "cannot read the manifest"),
    ],
)
def test_damaged_manifests(tmp_path, damage, message):
    path = shutil.copytree(STORED / "parts", tmp_path / "parts") / "manifest.json"
    damage(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    finished = command("run", path, "--data", STORED / "case.npz")
    assert finished.status == 1
    assert message in finished.err
