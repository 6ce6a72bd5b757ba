import numpy as np
import onnx
import pytest

import tensorferry

from support import command, normal, onnx_model
from support.analysis import detector, edited_onnx, edited_tflite

WEIGHTED = ["r1", "r2", "c3", "r4", "scores"]


def layer_with_weights(subgraph, place):
    return [op for op in subgraph.operators if len(op.inputs) == 3 and len(subgraph.tensors[op.inputs[1]].shape) > 1][
        place
    ]


def change_weight(place, dtype, change):
    def edit(model, subgraph):
        buffer = model.buffers[subgraph.tensors[layer_with_weights(subgraph, place).inputs[1]].buffer]
        weights = np.array(buffer.data).view(dtype)
        weights[5] = change(weights[5])
        buffer.data = weights.view(np.uint8)

    return edit


def change_scale(place, factor, of_weights=False):
    def edit(model, subgraph):
        op = layer_with_weights(subgraph, place)
        for index in op.inputs[1:] if of_weights else op.outputs:
            subgraph.tensors[index].quantization.scale = subgraph.tensors[index].quantization.scale * np.float32(factor)

    return edit


def blamed(a, b, data=None):
    first = tensorferry.compare(a, b, data).first_divergence
    return first and first["a"]


@pytest.mark.parametrize("keep_names", [True, False])
def test_a_faithful_conversion_diverges_nowhere(net, lite, keep_names):
    found = command("compare", net, edited_tflite(lite, keep_names=keep_names), "--json").json
    assert found["first_divergence"] is None
    assert {*WEIGHTED, "r3"} <= {layer["a"] for layer in found["layers"]}
    assert found["outputs"][0]["error"] < 1e-5


@pytest.mark.parametrize("keep_names", [True, False])
@pytest.mark.parametrize("place", range(5))
def test_one_weight(net, lite, place, keep_names):
    edit = change_weight(place, np.float32, lambda w: w + 0.05)
    result = tensorferry.compare(net, edited_tflite(lite, edit, keep_names))
    assert [layer["a"] for layer in result.layers if layer["diverges"]] == [WEIGHTED[place]]


@pytest.mark.parametrize("activation", [0, 2])
@pytest.mark.parametrize(("place", "name"), list(enumerate(["r1", "r2", "r3", "r4"])))
def test_one_fused_activation(net, lite, place, name, activation):
    def edit(model, subgraph):
        fused = [op for op in subgraph.operators if getattr(op.builtinOptions, "fusedActivationFunction", 0)]
        fused[place].builtinOptions.fusedActivationFunction = activation

    assert blamed(net, edited_tflite(lite, edit)) == name


@pytest.mark.parametrize("place", range(4))
def test_one_scale_or_one_step_of_a_quantized_weight(int8, place):
    edits = [
        change_scale(place, 1.1),
        change_scale(place, 1.1, of_weights=True),
        change_weight(place, np.int8, lambda w: w - 1 if w > 0 else w + 1),
    ]
    names = [entry["name"] for entry in tensorferry.inspect(int8).operators if entry["macs"]]
    assert [blamed(int8, edited_tflite(int8, edit)) for edit in edits] == [names[place]] * 3


def test_a_float_model_against_its_quantized_form(net, int8, images):
    result = tensorferry.compare(net, edited_tflite(int8), images)
    assert result.first_divergence is None
    assert all(20 < layer["own_sqnr"] < 60 for layer in result.layers if layer["a"] in WEIGHTED)
    assert (result.samples, result.outputs[0]["top1_agreement"] > 0.9) == (150, True)
    assert blamed(net, int8) is None
    assert blamed(net, edited_tflite(int8, change_scale(1, 2, of_weights=True)), images) == "r2"


def scaled(factors):
    def edit(graph):
        for tensor in graph.initializer:
            array = onnx.numpy_helper.to_array(tensor) * np.float32(factors.get(tensor.name, 1))
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))

    return edit


def test_rescaled_channels_are_a_fault_only_if_no_later_layer_undoes_them(net):
    gains = np.linspace(0.5, 3, 8)
    factors = {"w2": gains.reshape(8, 1, 1, 1), "b2": gains}
    assert blamed(net, edited_onnx(net, scaled(factors))) == "c2"
    result = tensorferry.compare(net, edited_onnx(net, scaled({**factors, "w3": 1 / gains.reshape(8, 1, 1)})))
    assert result.first_divergence is None
    assert [layer["a"] for layer in result.layers if layer["rescaled"]] == ["c2", "r2"]


def branches(folder, name, gain=1.0, shifts=(0, 0)):
    """A gain on one channel, which the next layer undoes, and shifts of the two branches of a sum."""
    gains = np.float32([gain, 1, 1, 1]).reshape(4, 1, 1, 1)
    body = "h = Conv (x, w0) a = Conv (h, w1, b1) b = Conv (x, w2, b2) y = Add (a, b)"
    weights = normal(3, 4, 4, 1, 1)
    return onnx_model(
        folder / f"{name}.onnx",
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) {{ {body} }}',
        w0=weights[0] * gains,
        w1=weights[1] / gains.reshape(1, 4, 1, 1),
        w2=weights[2] / 8,
        b1=np.full(4, shifts[0], np.float32),
        b2=np.full(4, shifts[1], np.float32),
    )


@pytest.mark.parametrize(
    ("changes", "is_fault"), [({"gain": 1.5}, False), ({"shifts": (-0.2, 0.2)}, False), ({"shifts": (0, 2)}, True)]
)
def test_what_a_quantizer_changes_on_purpose_is_no_divergence(changes, is_fault, tmp_path):
    samples, quantized = normal(20, 4, 8, 8), tmp_path / "int8.onnx"
    options = {"quantize": "int8", "recipe": "minmax", "calibration": samples}
    tensorferry.convert(branches(tmp_path, "changed", **changes), quantized, **options)
    result = tensorferry.compare(branches(tmp_path, "plain"), quantized, samples)
    assert bool(result.first_divergence) == is_fault
    assert [layer["a"] for layer in result.layers if layer["rescaled"]] == ["h"] * ("gain" in changes)


def test_a_layer_that_is_wholly_wrong_is_found_without_names(net, lite):
    def shuffle(model, subgraph):
        buffer = model.buffers[subgraph.tensors[layer_with_weights(subgraph, 1).inputs[1]].buffer]
        buffer.data = np.random.default_rng(0).permutation(np.array(buffer.data).view(np.float32)).view(np.uint8)

    first = tensorferry.compare(net, edited_tflite(lite, shuffle)).first_divergence
    assert "middle" in first["covers"] and "stem" not in first["covers"] and "branch" not in first["covers"]


def test_inputs_and_outputs_in_another_order_under_other_names(tmp_path):
    head = '<ir_version: 8, opset_import: ["": 13]> g '
    a = head + "(float[1,4] x, float[1,5] y) => (float[1,5] u, float[1,5] v) { u = MatMul(x, w) v = Tanh(y) }"
    b = head + "(float[1,5] p, float[1,4] q) => (float[1,5] r, float[1,5] s) { s = MatMul(q, w) r = Tanh(p) }"
    paths = [onnx_model(tmp_path / f"{n}.onnx", text, w=normal(4, 5)) for n, text in enumerate((a, b))]
    outputs = tensorferry.compare(*paths).outputs
    assert [(entry["a"], entry["b"], entry["difference"]) for entry in outputs] == [("u", "s", 0), ("v", "r", 0)]


def test_models_with_other_inputs_are_refused(tmp_path, net):
    finished = command("compare", net, detector(tmp_path / "detector.onnx"))
    assert finished.status == 1
    assert "B takes image (1x3x16x16)" in finished.err
