import json
import subprocess
import sys

import numpy as np
import pytest

import tensorferry
from tensorferry.ir.facts import macs
from tensorferry.tools.inspect.memory import arena_map, peak_bytes

from support import command, graph_of, normal, onnx_model
from support.analysis import detector, edited_onnx

MACS = 144 * 8 * 27 + 2 * 144 * 8 * 72 + 25 * 12 * 72 + 7 * 12
PARAMETERS = 8 * 28 + 2 * 8 * 73 + 12 * 73 + 7 * 13


def test_costs_are_those_of_a_batch_of_one_in_any_format(net, lite, int8):
    for path in (net, lite, int8):
        found = command("inspect", path, "--json").json
        assert (found["macs"], found["parameters"]) == (MACS, PARAMETERS)
        assert sum(operator["macs"] for operator in found["operators"]) == MACS
    # The skip connection, and the input and the result of the layer beside it.
    assert tensorferry.inspect(net).peak_activation_bytes == 3 * 8 * 144 * 4
    assert tensorferry.inspect(int8).peak_activation_bytes == 3 * 8 * 144


def test_operators_are_the_sources_own(net, int8):
    down = next(entry for entry in tensorferry.inspect(net).operators if entry["name"] == "down")
    assert (down["op"], down["attributes"]) == ("Conv", {"strides": [2, 2]})
    assert [(each["name"], each["shape"]) for each in down["inputs"]] == [
        ("r3", [None, 8, 12, 12]),
        ("w4", [12, 8, 3, 3]),
        ("b4", [12]),
    ]
    first = next(entry for entry in tensorferry.inspect(int8).operators if entry["op"] == "CONV_2D")
    x, w, _ = first["inputs"]
    assert (x["dtype"], w["constant"], w["axis"], len(w["scale"])) == ("int8", True, 0, 8)
    assert "8 scales on axis 0" in command("inspect", int8, "-v").out


@pytest.mark.parametrize(
    ("build", "shape", "expected"),
    [
        (lambda b, x: b.Conv(x, normal(6, 2, 3, 3), group=2), (1, 4, 5, 5), 6 * 9 * 18),
        (lambda b, x: b.ConvTranspose(x, normal(4, 6, 2, 2), strides=(2, 2)), (1, 4, 5, 5), 100 * 24),
        (lambda b, x: b.Gemm(x, normal(5, 7), transA=1), (5, 3), 3 * 5 * 7),
        (lambda b, x: b.MatMul(x, normal(4, 5)), (2, 3, 4), 2 * 3 * 4 * 5),
        (lambda b, x: b.Einsum(x, normal(4, 2, 5), equation="...c,cde->...de"), (2, 3, 4), 6 * 4 * 10),
        (
            lambda b, x: b.add("GRU", [x, normal(1, 12, 5), normal(1, 12, 4)], {"hidden_size": 4})[0],
            (7, 2, 5),
            14 * 108,
        ),
        (lambda b, x: b.add("DepthwiseConv2D", [x, normal(1, 3, 3, 8)], {})[0], (1, 5, 5, 4), 9 * 8 * 9),
        (lambda b, x: b.Mul(x, x), (1, 9), 0),
    ],
)
def test_macs(build, shape, expected):
    assert sum(map(macs, graph_of(build, shape).nodes)) == expected


def test_buffers_that_live_together_never_overlap(net):
    graph = tensorferry.load(net)
    buffers, arena, _ = arena_map(graph)
    spans = [(b, arena.offsets[b.owner], arena.offsets[b.owner] + b.size) for b in buffers]
    for place, (a, start, end) in enumerate(spans):
        for z, low, high in spans[:place]:
            assert a.last < z.first or z.last < a.first or end <= low or high <= start
    assert arena.size >= peak_bytes(graph) > 0


def test_a_model_that_cannot_be_read_is_still_listed(tmp_path, net):
    def damage(graph):
        graph.node[4].attribute[0].ints[:] = [1]

    found = command("inspect", edited_onnx(net, damage), "--for", "tflite", "--json").json
    by_name = {entry["name"]: entry for entry in found["operators"]}
    assert [name for name, entry in by_name.items() if "problem" in entry] == ["branch"]
    assert by_name["middle"]["outputs"][0]["shape"] == [None, 8, 12, 12]
    assert (len(by_name), found["macs"], found["parameters"]) == (12, None, PARAMETERS)
    assert not found["target"]["converts"]


def test_for_a_target_says_what_is_in_the_way_and_writes_nothing(tmp_path, net, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = detector(tmp_path / "detector.onnx")
    assert tensorferry.inspect(path, target="c").target["converts"]
    finished = command("inspect", path, "--for", "nnef")
    assert finished.status == 0
    assert "NonMaxSuppression 'suppress'" in finished.out
    target = tensorferry.inspect(net, target="c").target
    assert target["converts"] and target["arena_bytes"] > 0
    assert "limit is 100" in tensorferry.inspect(net, target="c", max_ram=100).target["error"]
    assert list(tmp_path.iterdir()) == [path]


def test_open_sizes_give_no_count(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[1,1,H,W] x) => (float[1,2,A,B] y) { y = Conv(x, w) }'
    path = onnx_model(tmp_path / "open.onnx", text, w=np.ones((2, 1, 1, 1), np.float32))
    assert tensorferry.inspect(path).macs is None
    assert tensorferry.inspect(path, inputs="1x1x5x6").macs == 60


READ_EVENTS = """
import json, sys, types
sys.modules["tensorboard.compat.notf"] = types.ModuleType("notf")  # TensorBoard's switch for doing without TensorFlow.
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
nodes = EventAccumulator(sys.argv[1]).Reload().Graph().node
sizes = lambda node: [dim.size for dim in node.attr["_output_shapes"].list.shape[0].dim]
print(json.dumps({node.name: [node.op, list(node.input), sizes(node)] for node in nodes}))
"""


def test_tensorboard_reads_the_graph(tmp_path, net):
    pytest.importorskip("tensorboard")
    assert command("inspect", net, "--tensorboard", tmp_path / "logs").status == 0
    nodes = json.loads(subprocess.check_output([sys.executable, "-c", READ_EVENTS, tmp_path / "logs"]))
    assert (nodes["image"][0], nodes["w1"]) == ("Placeholder", ["Const", [], [8, 3, 3, 3]])
    assert nodes["join"] == ["Add", ["branch", "stem_relu"], [-1, 8, 12, 12]]
