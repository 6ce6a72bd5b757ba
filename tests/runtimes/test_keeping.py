"""TFLite to TFLite keeps the runtimes of files that TensorFlow's own converter wrote."""

import numpy as np
import pytest

import tensorferry

from support import assert_close, normal, run_micro, run_tflite
from support.runtimes import need_runtime, outside_xnnpack

tf = pytest.importorskip("tensorflow")

W = normal(8, 6)


def normalized(x):
    mean = tf.reduce_mean(x, 2, keepdims=True)
    return (x - mean) * tf.math.rsqrt(tf.reduce_mean(tf.math.squared_difference(x, mean), 2, keepdims=True) + 1)


MODELS = {
    "arg max in int32": ((1, 8), lambda x: tf.argmax(x @ W, 1, output_type=tf.int32)),
    "five axes": ((1, 2, 3, 4, 5), lambda x: tf.slice(x, [0, 0, 1, 1, 1], [1, 2, 2, 2, 2])),
    "all": ((1, 8), lambda x: tf.cast(tf.reduce_all(x > -1, 1), tf.float32)),
    "floor division": ((1, 8), lambda x: tf.math.floordiv(x, 0.3)),
    "reverse": ((2, 1, 2, 3, 4), lambda x: tf.reverse(x, [3])),
    "stack": ((2, 4), lambda x: tf.stack([x, tf.square(x)], 1)),
    "open batch": ((None, 8), lambda x: tf.argmax(x @ W, 1, output_type=tf.int32)),
    "moments": ((1, 3, 8), normalized),
}


def written_by_tensorflow(path, shape, function, is_int8=False):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    if is_int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x] for x in normal(8, *shape))
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


def whole_in(facts):
    return {name for name, entry in facts["runtimes"].items() if entry["ok"]}


@pytest.mark.parametrize("name", MODELS)
def test_no_runtime_is_lost(name, tmp_path):
    need_runtime("micro")
    source = written_by_tensorflow(tmp_path / "source.tflite", *MODELS[name])
    before, done = tensorferry.inspect(source).to_json(), tensorferry.convert(source, tmp_path / "net.tflite")
    x = normal(*(size or 1 for size in MODELS[name][0]))
    assert "micro" in whole_in(before)
    assert whole_in(before) <= whole_in(done.to_json())
    assert before["runtimes"]["xnnpack"]["ok"] == (not outside_xnnpack(source))
    assert [entry["shape"] for entry in done.inputs] == [list(MODELS[name][0])]
    assert_close(run_micro(tmp_path / "net.tflite", [x]), run_tflite(source, [x]))


def test_a_quantized_normalization_stays_in_integers(tmp_path):
    need_runtime("ethos-u")
    source = written_by_tensorflow(tmp_path / "source.tflite", *MODELS["moments"], is_int8=True)
    done = tensorferry.convert(source, tmp_path / "net.tflite", runtime="ethos-u")
    assert {"micro", "ethos-u"} <= whole_in(done.to_json())
    assert not any("copied" in note for note in done.notes)


def test_quantizing_keeps_micro(tmp_path):
    need_runtime("micro")
    source = written_by_tensorflow(tmp_path / "source.tflite", *MODELS["arg max in int32"])
    tensorferry.convert(source, tmp_path / "net.tflite", quantize="int8", calibration=normal(30, 8))
    assert run_micro(tmp_path / "net.tflite", [W.T[2:3].copy()]) == [np.int32([2])]
