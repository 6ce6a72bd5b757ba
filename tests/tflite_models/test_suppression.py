"""ONNX's NonMaxSuppression in LiteRT, against ONNX Runtime's."""

import numpy as np
import pytest

import tensorferry

from support import assert_close, graph_of, run_onnx, run_tflite, tflite_ops


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(
    "bounds", [[3], [2**63 - 1, 0.5], [5, 0.25, 0.6], [5, 0.5, 2.0], [0, 0.5], [40, 0.99], [40, 0.0]], ids=str
)
def test_the_same_boxes_are_kept(tmp_path, centred, bounds):
    def suppress(b, boxes, scores):
        limits = [np.int64(bounds[:1]), *np.float32(bounds[1:])[:, None]]
        return b.NonMaxSuppression(boxes, scores, *limits, center_point_box=centred)

    rng, graph = np.random.default_rng(0), graph_of(suppress, (2, 40, 4), (2, 3, 40))
    # On a coarse grid, overlaps fall exactly on the thresholds, some boxes are empty, and scores are equal.
    inputs = [rng.integers(1, 5, (2, 40, 4)).astype("f"), rng.random((2, 3, 40), "f").round(1)]
    tensorferry.save(graph, tmp_path / "net.onnx"), tensorferry.save(graph, tmp_path / "net.tflite")
    assert tflite_ops(tmp_path / "net.tflite").count("NON_MAX_SUPPRESSION_V4") == 6
    assert_close(run_tflite(tmp_path / "net.tflite", inputs), run_onnx(tmp_path / "net.onnx", inputs))
