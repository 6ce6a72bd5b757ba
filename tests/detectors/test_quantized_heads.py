"""Heads after an int8 network, and what the check makes of near ties and of faults."""

import numpy as np
import pytest

import tensorferry
from tensorferry.check.outputs import judge
from tensorferry.check.sides import Side
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.runtime import Runtime
from tensorferry.ir import Origin
from tensorferry.ir.ops.detection import SELECT, decode_centres, detect

from support import graph_of, normal, run_onnx, run_tflite
from support.c_code import load_compiled
from support.detectors import ANCHORS, CLASSES, TARGETS, corners, frames

IMAGE = (1, 3, 8, 8)
LIMITS = {"overlap": 0.4, "least_score": 0.5, "per_class": 5, "total": 8}


def network(b, x):
    features = b.Relu(b.Conv(x, normal(8, 3, 2, 2) / 3, strides=(2, 2)))
    offsets, logits = (
        b.reshape(b.to_channels_last(b.Conv(features, normal(n, 8, 1, 1) / 3)), (1, 16, n)) for n in (4, 5)
    )
    cells = 100 * np.stack(np.divmod(np.arange(16), 4), 1).astype(np.float32)
    return decode_centres(b, b.Mul(offsets, 0.2), cells, b.Add(np.float32([150]), np.float32(0))), b.Sigmoid(logits)


def with_suppression(b, x):
    boxes, scores = network(b, x)
    found = detect(b, b.Unsqueeze(boxes, [2]), scores, **LIMITS)
    return [found.boxes, found.scores, found.classes]


def with_top_k(b, x):
    boxes, scores = network(b, x)
    best, places = b.add("TopK", [b.reshape(scores, (1, -1)), [8]], outputs=2)
    anchors = b.Expand(b.Unsqueeze(b.Div(places, 5), [2]), [1, 8, 4])
    return [b.GatherElements(boxes, anchors, axis=1), best, b.Mod(places, 5)]


@pytest.mark.parametrize(
    ("head", "target"), [*((with_suppression, target) for target in TARGETS), (with_top_k, "tflite")]
)
def test_int8_finds_the_same_boxes(tmp_path, head, target):
    graph, path, images = graph_of(head, IMAGE), tmp_path / f"net.{target}", normal(24, *IMAGE[1:])
    done = tensorferry.save(graph, path, quantize="int8", calibration=images, recipe="minmax")
    assert done.verification.status == "passed"
    assert not [note for note in done.graph.notes if "warning" in note and "saturat" not in note]
    assert all(node.inputs[1].quant for node in done.graph.nodes if node.op in ("Conv", "Conv2D"))
    compiled, exact, matches = target == "c" and load_compiled(done), FloatExecutor(graph), []
    for x in images[:8, None]:
        run = {"onnx": run_onnx, "tflite": run_tflite}.get(target)
        wanted, got = ([y[0] for y in ys] for ys in (exact.evaluate([x]), run(path, [x]) if run else compiled.run([x])))
        is_near = np.abs(wanted[0][:4, None] - got[0]).max(-1) < 3
        matches += list((is_near & (wanted[2][:4, None] == got[2]) & (abs(wanted[1][:4, None] - got[1]) < 0.03)).any(1))
    assert np.mean(matches) > 0.85


def test_c_ranks_the_scores_as_integers(tmp_path):
    options = {"quantize": "int8", "calibration": normal(8, *IMAGE[1:]), "recipe": "minmax", "verify": False}
    done = tensorferry.save(graph_of(with_suppression, IMAGE), tmp_path / "net.c", io_type="int8", **options)
    assert [node.inputs[1].stored_dtype for node in done.graph.nodes if node.op == SELECT] == ["int8"]
    assert [value.stored_dtype.name for value in (*done.graph.inputs, done.graph.outputs[0])] == ["int8", "float32"]


def selecting(nudge=0.0, **changes):
    """`nudge` favours later anchors by so much."""

    def head(b, boxes, logits):
        scores = b.Mul(b.Sqrt(logits), 1 + nudge * np.linspace(0, 1, ANCHORS, dtype=np.float32)[:, None])
        found = detect(b, boxes, scores, **(LIMITS | changes))
        return [found.boxes, found.classes, found.counts]

    graph = graph_of(head, (1, ANCHORS, 1, 4), (1, ANCHORS, CLASSES))
    for value in graph.outputs:
        value.origin = Origin(value.name)
    return graph


class Hiding(Runtime):
    name = "a runtime that shows no layers"

    def __init__(self, graph):
        self._executor = FloatExecutor(graph)

    def run(self, inputs):
        return self._executor.run(inputs)


@pytest.mark.parametrize("runtime", [Hiding, FloatExecutor])
@pytest.mark.parametrize(
    ("changes", "is_right"),
    [
        ({"nudge": 1e-6}, True),
        ({"overlap": 0.6}, False),
        ({"least_score": 0.9}, False),
        ({"per_class": 1}, False),
        ({"background": 1}, False),
    ],
)
def test_the_check_excuses_near_ties_and_nothing_else(runtime, changes, is_right):
    source, result = selecting(), selecting(**changes)
    samples = [[corners(1, ANCHORS, 1), scores] for scores in frames()]
    verdict = judge(Side.simulated(source), Side(result, runtime(result)), samples)
    assert (verdict.mismatch is None) == is_right
    assert not is_right or "all but equal" in verdict.note


def test_small_scores_keep_their_order(tmp_path):
    """In steps of 1/256 they would all be 0."""

    def head(b, x):
        scores = b.Sigmoid(b.Conv(x, normal(1, 3, 1, 1) / 3, np.float32([-10])))
        best, places = b.add("TopK", [b.reshape(scores, (64,)), [4]], outputs=2)
        return [best, b.Gather(b.reshape(x, (3, 64)), places, axis=1)]

    graph, images = graph_of(head, IMAGE), normal(8, *IMAGE[1:])
    tensorferry.save(graph, tmp_path / "net.onnx", quantize="int8", calibration=images, keep_float=["y0"])
    wanted, got = FloatExecutor(graph).evaluate([images[:1]]), run_onnx(tmp_path / "net.onnx", [images[:1]])
    np.testing.assert_allclose(got[0], wanted[0], rtol=0.1)
