"""The operators that are a whole head, against LiteRT, TensorFlow and OpenCV."""

import numpy as np
import pytest

import tensorferry
from tensorferry.ir import Quantization

from support import assert_close, command, normal, run_onnx, run_tflite, tflite_ops
from support.caffe_models import caffe_model, layer, run_opencv
from support.detectors import ANCHORS, CLASSES, TARGETS, converted, corners, frames, postprocess_model
from support.tensorflow_models import run_graph, save_graph, tensorflow

UNSIGNED = [Quantization(0.03, 120, "uint8"), Quantization(1 / 256, 0, "uint8"), Quantization(0.005, 0, "uint8")]
SIGNED = [Quantization(0.03, -8, "int8"), Quantization(1 / 256, -128, "int8"), None]


@pytest.mark.parametrize(
    ("options", "quants", "targets"),
    [
        ({}, UNSIGNED, ["onnx", "tflite"]),
        ({"use_regular_nms": True, "detections_per_class": 3, "widens": True}, SIGNED, TARGETS),
        ({"max_classes_per_detection": 2, "num_classes": CLASSES}, [None] * 3, ["onnx"]),
        ({"max_classes_per_detection": 5, "nms_score_threshold": 0.0}, [None] * 3, ["onnx"]),
        ({"use_regular_nms": True, "max_classes_per_detection": 2, "num_classes": CLASSES}, [None] * 3, ["onnx"]),
        ({"use_regular_nms": True, "max_detections": 90, "nms_iou_threshold": 1.0}, [None] * 3, ["onnx"]),
    ],
)
def test_detection_postprocess(tmp_path, options, quants, targets):
    source, rows = postprocess_model(tmp_path, quants, **options), options.get("max_classes_per_detection", 1)
    listed, is_regular = min(rows, options.get("num_classes", CLASSES - 1)), options.get("use_regular_nms")
    for target in targets:
        run, done = converted(source, tmp_path, target)
        assert done.verification.source_runtime.startswith("LiteRT")
        counts = set()
        for scores in frames(has_ties=rows == 1):  # LiteRT lists a box's equal classes in any order.
            reals = [normal(1, ANCHORS, 6), scores]
            inputs = [quant.quantize(x) if quant else x for x, quant in zip(reals, quants, strict=False)]
            expected, got = run_tflite(source, inputs), run(inputs)
            counts.add(count := int(expected[3][0]))
            filled = np.arange(count) if is_regular else np.add.outer(rows * np.arange(count), range(listed)).ravel()
            assert_close(
                [*(y[:, filled] for y in got[:3]), got[3]], [*(y[:, filled] for y in expected[:3]), expected[3]]
            )
            assert target == "tflite" or not any(np.delete(y, filled, 1).any() for y in got[:3])
        assert 0 in counts or options.get("nms_score_threshold") == 0
    assert "tflite" not in targets or "TFLite_Detection_PostProcess" in tflite_ops(tmp_path / "converted.tflite")


def test_an_unknown_option_passes_through_tflite_alone(tmp_path):
    source = postprocess_model(tmp_path, soft=True)
    assert "soft=True is not understood" in command("convert", source, tmp_path / "net.c").err
    assert command("convert", source, tmp_path / "net.tflite").status == 0


@pytest.mark.parametrize(
    ("sets", "limits", "options", "batch", "targets"),
    [
        (1, (3, 8, 0.4, 0.5), {}, None, ["onnx", "tflite"]),
        (CLASSES, (2, 30, 0.3, 0.2), {"pad_per_class": True, "clip_boxes": False}, 2, TARGETS),
        (1, (50, 120, 1.0, -np.inf), {}, 2, ["tflite"]),
    ],
)
def test_combined_suppression(tmp_path, sets, limits, options, batch, targets):
    tf, source, scores = tensorflow(), tmp_path / "head.pb", frames(has_ties=False)
    boxes = corners(2, ANCHORS, sets)
    boxes[:, 0], boxes[:, 1] = boxes[:, 0, :, ::-1], 0.5  # One has its corners swapped, and one is empty.
    shapes = [(batch, *x.shape[1:]) for x in (boxes, scores[0])]

    def head(*inputs):
        return list(tf.image.combined_non_max_suppression(*inputs, *limits, **options))

    save_graph(source, head, [boxes, np.concatenate(scores[:2])], shapes)
    for target in targets:
        run, done = converted(source, tmp_path, target, verify_with="tensorflow")
        images = 2 if batch or not done.graph.inputs[0].is_static else 1
        assert images == 2 or target != "onnx"
        for pair in zip(scores, scores[::-1], strict=True):
            inputs = [boxes[:images], np.concatenate(pair[:images])]
            expected = run_graph(source, {"x0": inputs[0], "x1": inputs[1]}, ["y0", "y1", "y2", "y3"])
            assert_close(run(inputs), expected)


def ssd_head(folder, parameters, images=1, sets=1):
    sizes = "min_size: 9 max_size: 14 aspect_ratio: 2 clip: false variance: [0.1, 0.1, 0.2, 0.2]"
    text = layer("PriorBox", f"prior_box_param {{ {sizes} }}", ["x2", "x3"], "priors")
    block = f"detection_output_param {{ num_classes: {CLASSES} {parameters} }}"
    text += layer("DetectionOutput", block, ["x0", "x1", "priors"])
    shapes = [(images, ANCHORS * sets * 4), (images, ANCHORS * CLASSES), (1, 1, 2, 3), (1, 3, 20, 24)]
    return caffe_model(folder, text, *shapes), shapes


USUAL = "share_location: true background_label_id: 0 code_type: CENTER_SIZE confidence_threshold: 0.5 keep_top_k: 9"
RARE = "share_location: false background_label_id: 2 code_type: CORNER confidence_threshold: 0.3 keep_top_k: 12"


@pytest.mark.parametrize(
    ("parameters", "images", "targets"),
    [
        (f"{USUAL} nms_param {{ nms_threshold: 0.45 top_k: 5 }}", 1, TARGETS),
        (f"{RARE} clip: true nms_param {{ nms_threshold: 0.2 }}", 2, ["onnx", "tflite"]),
    ],
)
def test_detection_output(tmp_path, parameters, images, targets):
    pytest.importorskip("cv2")
    source, shapes = ssd_head(tmp_path, parameters, images, 1 if images == 1 else CLASSES)
    for target in targets:
        run, done = converted(source, tmp_path, target)
        assert done.verification.source_runtime.startswith("OpenCV")
        for scores in frames(has_ties=False):
            inputs = [normal(*shapes[0]) / 4, np.tile(scores.reshape(1, -1), (images, 1)), *map(np.zeros, shapes[2:])]
            inputs = [x.astype(np.float32) for x in inputs]
            (expected,) = run_opencv(source, inputs)
            assert_close(run(inputs), [expected, np.int32([np.count_nonzero(expected[..., 2])])])


def test_equal_scores_behind_raw_input(tmp_path):
    """OpenCV lists them in any order."""
    pytest.importorskip("cv2")
    text = layer("PriorBox", "prior_box_param { min_size: 1 }", ["x0", "x0"], "priors")
    for name, channels in (("offsets", 4), ("scores", 3)):
        text += layer("Convolution", f"convolution_param {{ num_output: {channels} kernel_size: 1 }}", top=name)
        text += layer("Permute", "permute_param { order: [0, 2, 3, 1] }", [name], f"{name}_last")
        text += layer("Flatten", "", [f"{name}_last"], f"{name}_flat")
    block = f"detection_output_param {{ num_classes: 3 {USUAL} }}"
    text += layer("DetectionOutput", block, ["offsets_flat", "scores_flat", "priors"])
    offsets, scores = [normal(4, 3, 1, 1), normal(4)], [np.zeros((3, 3, 1, 1), np.float32), np.float32([0, 0.7, 0.7])]
    source = caffe_model(tmp_path, text, (1, 3, 6, 7), offsets=offsets, scores=scores)
    _, done = converted(source, tmp_path, "onnx", raw_input=True, std=255)
    assert done.verification.source_runtime.startswith("OpenCV")


def test_offsets_that_are_shares_of_the_prior(tmp_path):
    """OpenCV lacks CORNER_SIZE, and offsets without variances. Both only scale the offsets of CORNER."""
    parameters = USUAL + " nms_param { nms_threshold: 0.45 }"
    source, shapes = ssd_head(
        tmp_path, parameters.replace("CENTER_SIZE", "CORNER_SIZE variance_encoded_in_target: true")
    )
    tensorferry.convert(source, tmp_path / "net.onnx")
    inputs = [normal(*shapes[0]), frames()[2].reshape(1, -1), normal(*shapes[2]), normal(*shapes[3])]
    got = run_onnx(tmp_path / "net.onnx", inputs)[0]
    source, _ = ssd_head(tmp_path, parameters.replace("CENTER_SIZE", "CORNER"))
    priors = run_opencv(source, inputs, ["priors"])[0][0, 0].reshape(-1, 2, 2)
    inputs[0] = inputs[0] * (np.tile(priors[:, 1] - priors[:, 0], 2) / np.float32([0.1, 0.1, 0.2, 0.2])).reshape(1, -1)
    assert_close([got], run_opencv(source, inputs))


def test_an_adaptive_threshold_is_refused(tmp_path):
    source, _ = ssd_head(tmp_path, USUAL + " nms_param { eta: 0.9 }")
    assert "eta" in command("convert", source, tmp_path / "net.onnx").err


def test_an_absurd_number_of_detections_is_refused(tmp_path):
    source = postprocess_model(tmp_path, max_detections=2 * 10**9)
    assert "above 8 GiB" in command("convert", source, tmp_path / "net.onnx").err
