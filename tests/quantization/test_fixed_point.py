"""Fixed-point files: their form, and stock ONNX Runtime against an evaluation on integers."""

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import tensorferry
from tensorferry.quantization.fixed_point.arithmetic import shortened, split

from support import graph_of, normal, run_onnx
from support.quantization import classifier, conv, decibels, dense, differing_integers, image_model, images, outputs_of

CALIBRATION, TEST = images(60), images(12, seed=1)


def _flattening(b, x):
    y = b.Relu(b.MaxPool(conv(b, "first", x, 6), kernel_shape=(3, 3), strides=(2, 2), pads=(0, 0, 1, 1)))
    return dense(b, "out", b.Clip(dense(b, "hidden", b.Flatten(b.to_channels_last(y)), 12), 0, 1), 4)


def _joining(b, x):
    parts = [b.Relu(conv(b, name, x, 2, gains=gain)) for name, gain in (("a", 1), ("b", 9), ("c", 3))]
    y = b.Add(b.Concat(*parts, axis=1), conv(b, "other", x, 6))
    y = b.AveragePool(b.Relu(y), kernel_shape=(2, 2), strides=(2, 2))
    return b.Add(y, conv(b, "again", y, 6))


def _depthwise_first(b, x):
    y = b.Clip(conv(b, "first", x, 3, group=3, strides=(2, 1), pads=(0, 1, 1, 2), gains=4), 0, 6)
    return dense(b, "out", b.ReduceMean(y, [2, 3], keepdims=0), 4)


def _wide(b, x):
    """Its accumulators pass 2 ** 24, which float32 cannot count."""
    y = b.Relu(b.Conv(x, np.full((48, 3, 1, 1), 0.01, np.float32), np.full(48, 9, np.float32)))
    return b.Dense(b.Flatten(y), 1 + normal(4, 48 * 64) / 100)


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("function", [classifier, _flattening, _joining, _depthwise_first, _wide])
def test_onnx_runtime_equals_integers_and_is_close_to_float(tmp_path, function, batch):
    graph, path = image_model(function, batch), tmp_path / "model.onnx"
    notes = tensorferry.save(graph, path, quantize="fixed-point", calibration=CALIBRATION).notes
    onnx.checker.check_model(path, full_check=True)
    differing, count = differing_integers(path, TEST)
    assert (differing, count > 1000) == (0, True)
    assert decibels(outputs_of(graph, TEST), np.concatenate([run_onnx(path, [x[None]])[0] for x in TEST])) > 27
    assert notes == ["fixed-point leaves these in float: 1 Softmax"] * (function is classifier)


def test_the_form_of_the_file(tmp_path):
    graph = graph_of(lambda b, x: classifier(b, b.to_channels_first(x)), (1, 8, 8, 3))
    tensorferry.save(
        graph, tmp_path / "model.onnx", quantize="fixed-point", calibration=CALIBRATION.transpose(0, 2, 3, 1)
    )
    model = onnx.load(tmp_path / "model.onnx")
    assert [node.op_type for node in model.graph.node] == [
        "InputQuantizer",
        "QuantizedInputConv2DBiasedReLUScaled",
        "QuantizedDepthwise2DBiasedReLUClippedScaled",
        "QuantizedConv2DBiasedScaled",
        "QuantizedAddScaled",
        "QuantizedDepthwise2DBiasedMaxPoolReLUScaled",
        "QuantizedConv2DBiasedGlobalAvgPoolReLUScaled",
        "QuantizedDense1DFlattenBiased",
        "Dequantizer",
        "Softmax",
    ]
    assert {function.name for function in model.functions} == {node.op_type for node in model.graph.node[:-1]}
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    assert (arrays["stem_M"].dtype, arrays["stem_M"].min() >= 128, arrays["stem_Wi"].dtype) == ("uint8", True, "int8")
    for node in (model.graph.node[place] for place in (1, 3, 4)):
        scale = onnx.numpy_helper.to_array(next(item.t for item in node.attribute if item.name == "scale"))
        assert (np.frexp(scale)[0] == 0.5).all()
    assert np.array_equal(shortened(arrays["logits_B"], 7), arrays["logits_B"])


@hypothesis.given(st.floats(1e-7, 1e3))
def test_a_mantissa_and_a_shift_just_reach_the_multiplier(multiplier):
    mantissa, shift = split(np.array(multiplier))
    assert 128 <= mantissa <= 255
    assert multiplier <= mantissa / 2.0**shift < multiplier * (1 + 1 / 128)


def test_one_channel_is_transposed_by_the_input_node():
    graph = graph_of(lambda b, x: conv(b, "only", b.to_channels_first(x), 2), (1, 8, 8, 1))
    first = tensorferry.quantize(graph, "fixed-point", calibration=CALIBRATION[:, 0, :, :, None]).graph.nodes[0]
    assert (first.op.partition("::")[2], first.attrs["perm"]) == ("InputQuantizer", (0, 3, 1, 2))


def test_unsupported_attributes_are_all_named():
    def model(b, x):
        y = conv(b, "grouped", conv(b, "dilated", x, 4, dilations=(2, 2)), 4, group=2)
        return b.Clip(y, -1, 1)

    with pytest.raises(tensorferry.UnsupportedError) as caught:
        tensorferry.quantize(image_model(model), "fixed-point", calibration=CALIBRATION)
    expected = ["Conv 'dilated': dilations is [2, 2]", "Conv 'grouped': group is 2", "Clip 'grouped': min must be 0"]
    assert [problem[: len(start)] for problem, start in zip(caught.value.problems, expected, strict=True)] == expected


def test_everything_after_an_unmatched_operator_stays_float():
    graph = image_model(lambda b, x: conv(b, "after", b.Sigmoid(conv(b, "before", x, 4)), 2))
    simulation = tensorferry.quantize(graph, "fixed-point", calibration=CALIBRATION)
    assert simulation.graph.notes == ["fixed-point leaves these in float: 1 Sigmoid, 1 Conv"]
    assert list(simulation.layers) == ["before"]
    assert decibels(outputs_of(graph, TEST), outputs_of(simulation.graph, TEST)) > 35
