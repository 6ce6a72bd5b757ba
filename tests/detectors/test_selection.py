"""SelectBoxes with random options in C and in LiteRT, against its spelling in ONNX Runtime."""

import numpy as np
import pytest

import tensorferry
from tensorferry.ir.ops.detection import SELECT

from support import assert_close, evaluate, graph_of, run_tflite
from support.c_code import load_compiled
from support.detectors import ANCHORS, CLASSES, corners, frames

CHOICES = {
    "overlap": (0.0, 0.25, 0.5, 1.0),
    "least_score": (-np.inf, 0.25, 0.9),
    "per_class": (1, 3, 99),
    "total": (1, 6, 120),
    "candidates": (0, 5),
    "background": (-1, 0, 2),
    "is_sorted": (False, True),
}


@pytest.mark.parametrize("target", ["c", "tflite"])
def test_random_options(tmp_path, target, seed=0):
    random, path = np.random.default_rng(seed), tmp_path / f"net.{target}"

    def heads(b, boxes, scores):
        results = []
        for sets in (1, CLASSES) * 3:
            options = {name: own[random.integers(len(own))] for name, own in CHOICES.items()}
            results += b.add(SELECT, [b.slice(boxes, {2: slice(sets)}), scores], options, 3)
        return results

    graph = graph_of(heads, (2, ANCHORS, CLASSES, 4), (2, ANCHORS, CLASSES))
    done = tensorferry.save(graph, path, verify=False)
    run = load_compiled(done).run if target == "c" else lambda inputs: run_tflite(path, inputs)
    # On a coarse grid some boxes are equal or empty, and some overlaps are exactly the threshold.
    boxes = np.round(corners(2, ANCHORS, CLASSES, seed=seed) * 3)
    boxes[:, ::5] = boxes[:, ::5][..., [2, 1, 0, 3]]
    for pair in zip(frames(), frames()[::-1], strict=True):
        inputs = [boxes, np.concatenate(pair)]
        assert_close(run(inputs), evaluate(graph, inputs))
