"""Models from tensorflow-model-optimization, against Keras and the integer kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import tensorferry

from support import assert_close, command, normal, run_micro, run_tflite, tflite_ops
from support.keras_models import assert_converts, build, framework, predict, save

IMAGE = (8, 8, 3)


@pytest.fixture
def keras():
    return framework(2)


@pytest.fixture
def tfmot(keras):
    return pytest.importorskip("tensorflow_model_optimization")


def calibrated(model):
    """Ranges as training would leave them. Its moving averages are too slow, so each starts near where it would end."""
    rng = np.random.default_rng(0)
    model(normal(8, *model.input_shape[1:]) * 1.5, training=True)
    for weight in model.weights:
        role = weight.name.rpartition("/")[2]
        if role.startswith(("pre_activation", "post_activation", "output")):
            weight.assign(rng.uniform(3, 5) * (-1 if "_min" in role else 1))
    return model


def residual(L, x):
    y = L.ReLU()(L.BatchNormalization()(L.Conv2D(4, 3, padding="same")(x)))
    z = L.BatchNormalization()(L.DepthwiseConv2D(3, padding="same", use_bias=False)(y))
    y = L.AveragePooling2D(2)(L.Activation("relu")(L.Add()([y, z])))
    return L.Dense(5, "softmax")(L.Flatten()(L.AveragePooling2D(4)(y)))


def branches(L, x):
    y = L.Concatenate()([L.Conv2D(2, 1, activation="relu")(x), L.DepthwiseConv2D(1, depth_multiplier=2)(x)])
    y = L.Conv2DTranspose(3, 2, 2)(L.MaxPooling2D()(L.ZeroPadding2D()(y)))
    y = L.ReLU(6.0)(L.BatchNormalization()(L.Dense(4)(L.GlobalAveragePooling2D()(y))))
    return L.Activation("sigmoid")(L.Dense(3)(y))


@pytest.mark.parametrize("function", [residual, branches])
def test_the_trained_ranges_give_an_integer_graph(tmp_path, keras, tfmot, function):
    plain, inputs = build(keras, lambda x: function(keras.layers, x), IMAGE)
    model = calibrated(tfmot.quantization.keras.quantize_model(plain))
    path, expected = save(model, tmp_path / "m.h5"), predict(model, inputs)
    assert_converts(path, inputs, expected, tolerance=0.02)
    operators = tflite_ops(tmp_path / "out.tflite")
    assert (operators[0], operators[-1], operators.count("DEQUANTIZE")) == ("QUANTIZE", "DEQUANTIZE", 1)
    assert "MUL" not in operators

    tensorferry.convert(path, tmp_path / "int8.tflite", io_type="int8")
    lite = Interpreter(str(tmp_path / "int8.tflite"))
    assert not any(detail["dtype"] == np.float32 for detail in lite.get_tensor_details())
    low, high = (float(weight) for weight in model.layers[1].weights[:2])
    scale, zero_point = lite.get_input_details()[0]["quantization"]
    assert scale == pytest.approx((high - low) / 255)
    x = np.clip(np.rint(inputs[0][:1] / scale) + zero_point, -128, 127).astype(np.int8)
    assert_close(
        [(run_micro(tmp_path / "int8.tflite", [x])[0].astype(np.float32) + 128) / 256], [expected[0][:1]], 0.02
    )


def test_a_channel_that_batch_norm_switched_off_keeps_its_bias(tmp_path, keras, tfmot):
    layers = keras.layers
    plain, inputs = build(keras, lambda x: layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(3, 1)(x))), IMAGE)
    plain.layers[2].gamma.assign([1e-9, 0, -1])
    plain.layers[2].beta.assign([0.5, 0.7, 0.1])
    model = calibrated(tfmot.quantization.keras.quantize_model(plain))
    tensorferry.convert(save(model, tmp_path / "m.h5"), tmp_path / "m.tflite")
    assert tflite_ops(tmp_path / "m.tflite") == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert_close(run_tflite(tmp_path / "m.tflite", inputs), predict(model, inputs), 0.02)


def test_annotated_and_partly_quantized_models(tmp_path, keras, tfmot):
    layers, quantization = keras.layers, tfmot.quantization.keras
    middle = quantization.quantize_annotate_layer(layers.Dense(4, "relu"))
    annotated, inputs = build(keras, lambda x: layers.Dense(2)(middle(layers.Dense(3)(x))), (5,))
    assert_converts(save(annotated, tmp_path / "annotated.h5"), inputs, predict(annotated, inputs))
    assert "QUANTIZE" not in tflite_ops(tmp_path / "out.tflite")

    partly = calibrated(quantization.quantize_apply(annotated))
    assert_converts(save(partly, tmp_path / "partly.h5"), inputs, predict(partly, inputs), tolerance=0.01)
    result = command("convert", tmp_path / "partly.h5", tmp_path / "m.onnx", "--verify-with", "tensorflow", "--json")
    assert result.json["verification"]["source_runtime"].startswith("Keras 2")


def test_the_first_wrapper_lists_its_bias_before_its_kernel(tmp_path, keras, tfmot):
    from tensorflow_model_optimization.python.core.quantization.keras.experimental.default_n_bit import (
        default_n_bit_quantize_registry as registry,
    )

    four_bits = registry.DefaultNBitQuantizeConfig(["kernel"], ["activation"], False, 4, 8)
    model, inputs = build(keras, tfmot.quantization.keras.QuantizeWrapper(keras.layers.Dense(5), four_bits), (5,))
    assert_converts(save(calibrated(model), tmp_path / "m.h5"), inputs, predict(model, inputs), tolerance=0.01)


def test_pruning_masks_are_applied(tmp_path, keras, tfmot):
    model, inputs = build(keras, tfmot.sparsity.keras.prune_low_magnitude(keras.layers.Dense(3)), (5,))
    model.layers[1].pruning_vars[0][1].assign((normal(5, 3) > 0).astype(np.float32))
    assert_converts(save(model, tmp_path / "m.h5"), inputs, predict(model, inputs))


def test_a_model_that_was_never_trained_is_refused(tmp_path, keras, tfmot):
    model = tfmot.quantization.keras.quantize_model(build(keras, keras.layers.Dense(2), (3,))[0])
    with pytest.raises(tensorferry.InvalidModelError, match="range is empty"):
        tensorferry.load(save(model, tmp_path / "m.h5"))
