from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import tensorferry

from support import assert_close, normal, onnx_model, onnx_ops, recorded, run_onnx, run_tflite, tflite_ops

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize(("suffix", "run"), [("onnx", run_onnx), ("tflite", run_tflite)])
def test_case_gives_its_recorded_outputs(case, suffix, run, tmp_path):
    inputs, expected = recorded(case)
    check = tensorferry.convert(case / "model.onnx", tmp_path / f"net.{suffix}").verification
    assert check.source_runtime.startswith("ONNX Runtime")
    assert_close(run(tmp_path / f"net.{suffix}", inputs), expected, 0.05 if "qdq" in case.name else 1e-4)


def header(opset, *domains):
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    return f"<ir_version: 8, opset_import: [{imports}]>\n"


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]> (x)'),
        (9, 's = Constant <value = float[4] {1, 1, 3, 2}> () y = Upsample <mode = "nearest"> (x, s)'),
        (10, 's = Constant <value = float[4] {1, 1, 2, 2}> () y = Resize <mode = "linear"> (x, s)'),
        (10, "s = Constant <value = float[4] {1, 1, 0.6, 0.4}> () y = Resize (x, s)"),
        (9, "y = Softmax <axis = 2> (x)"),
        (11, "y = Hardmax <axis = 1> (x)"),
        (9, "y = Slice <starts = [1], ends = [-1], axes = [2]> (x)"),
        (9, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0> (x)"),
        (7, "y = Clip <min = -0.5> (x)"),
        (18, "g = Constant <value = float[2] {2, 3}> () y = GroupNormalization <num_groups = 2> (x, g, g)"),
        (23, "g = Constant <value = float[6] {1, 2, 3, 4, 5, 6}> () y = RMSNormalization (x, g)"),
    ],
)
def test_operator_keeps_the_meaning_of_its_opset(opset, body, tmp_path):
    source = onnx_model(
        tmp_path / "old.onnx", f"{header(opset)} g (float[1, 4, 5, 6] x) => (float[?, ?, ?, ?] y) {{ {body} }}"
    )
    tensorferry.convert(source, tmp_path / "net.tflite", verify=False)
    x = normal(1, 4, 5, 6)
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), run_onnx(source, [x]))


LINEAR = header(13) + "g (float[N, 64] x) => (float[N, 32] y) { y = MatMul (x, w) }"


def with_external_data(folder, location="weights.bin"):
    model = onnx.load(onnx_model(folder / "net.onnx", LINEAR, w=normal(64, 32)))
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    model.graph.initializer[0].external_data[0].value = location
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    return folder / "net.onnx"


def test_external_data(tmp_path):
    tensorferry.convert(with_external_data(tmp_path), tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", [normal(2, 64)]), [normal(2, 64) @ normal(64, 32)])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_inside_the_folder(way, tmp_path):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "secret.bin").write_bytes(bytes(64 * 32 * 4))
    (folder / "link.bin").symlink_to(tmp_path / "secret.bin")
    location = {"relative": "../secret.bin", "absolute": str(tmp_path / "secret.bin"), "link": "link.bin"}[way]
    with pytest.raises(tensorferry.InvalidModelError, match="outside its folder"):
        tensorferry.load(with_external_data(folder, location))


def test_missing_external_data_is_named(tmp_path):
    with pytest.raises(tensorferry.InvalidModelError, match=r"gone\.bin is missing"):
        tensorferry.load(with_external_data(tmp_path, "gone.bin"))


def test_function_that_calls_itself_is_refused(tmp_path):
    text = header(17, "local") + "g (float[1] x) => (float[1] y) { y = local.f (x) }"
    function = '<opset_import: ["": 17, "local": 1], domain: "local"> f (a) => (b) { b = local.f (a) }'
    with pytest.raises(tensorferry.InvalidModelError, match="call themselves"):
        tensorferry.load(onnx_model(tmp_path / "net.onnx", f"{text}\n{function}"))


CONTROL_FLOW = """g (float[3] x, bool flag) => (float[3] y) {
    doubled = Add (x, x)
    kept = Identity (doubled)
    chosen = If (flag) <then_branch = t () => (float[3] a) { a = Relu (kept) },
                        else_branch = e () => (float[3] c) { b = ReduceMean <axes = [0]> (x) c = Sub (kept, b) }>
    count = Constant <value = int64 {3}> ()
    y = Loop (count, , chosen) <body = l (int64 i, bool go, float[3] v) => (bool on, float[3] w) {
        on = Identity (go)
        w = Mul (v, kept)
    }>
}"""


@pytest.mark.parametrize("flag", [False, True])
def test_control_flow_passes_through(flag, tmp_path):
    source, inputs = onnx_model(tmp_path / "flow.onnx", header(11) + CONTROL_FLOW), [normal(3), np.array(flag)]
    assert tensorferry.convert(source, tmp_path / "net.onnx").verification.status == "passed"
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    assert {"If", "Loop"} <= set(onnx_ops(tmp_path / "net.onnx"))
    assert_close(run_onnx(tmp_path / "net.onnx", inputs), run_onnx(source, inputs))


def test_constant_if_is_inlined(tmp_path):
    text = """g (float[1, 3] x) => (float[?] y) {
        size = Size (x)
        three = Constant <value = int64 {3}> ()
        fits = Equal (size, three)
        y = If (fits) <then_branch = t () => (float[3] a) { a = Squeeze (x) },
                       else_branch = e () => (float[1, 3] b) { b = Neg (x) }>
    }"""
    tensorferry.convert(onnx_model(tmp_path / "if.onnx", header(13) + text), tmp_path / "net.tflite")
    assert tflite_ops(tmp_path / "net.tflite") == ["RESHAPE"]


UNKNOWN = (
    header(13, "acme")
    + """g (float[3] x) => (float[3] y) {
    a = Relu (x)
    b = acme.Magic <strength = 2> (a)
    c = Identity (b)
    y = acme.Spell (c)
}"""
)


def test_unknown_operators_and_metadata_pass_from_onnx_to_onnx(tmp_path):
    model = onnx.load(source := onnx_model(tmp_path / "magic.onnx", UNKNOWN))
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    model.doc_string = "about"
    onnx.save(model, source)
    assert tensorferry.convert(source, tmp_path / "net.onnx").verification.status == "unchecked"
    written = onnx.load(tmp_path / "net.onnx")
    assert written.graph.node[1].attribute == model.graph.node[1].attribute
    assert [(n.domain, n.op_type) for n in written.graph.node if n.domain] == [("acme", "Magic"), ("acme", "Spell")]
    assert (written.metadata_props, written.doc_string) == (model.metadata_props, "about")


def test_unknown_operators_are_all_listed_for_another_target(tmp_path):
    with pytest.raises(tensorferry.UnsupportedError) as caught:
        tensorferry.convert(onnx_model(tmp_path / "magic.onnx", UNKNOWN), tmp_path / "net.tflite")
    assert {"Magic", "Spell"} <= {problem.split()[0] for problem in caught.value.problems}
    assert "--outputs a" in caught.value.hint


RESIDUAL = (
    header(13)
    + """g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
    b = Relu (a)
    c = Conv <pads = [1, 1, 1, 1], group = 4> (b, w2)
    d = Add (b, c)
    e = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (d)
    f = Sigmoid (e)
    h = Concat <axis = 1> (e, f)
    i = GlobalAveragePool (h)
    j = Flatten (i)
    y = Gemm <transB = 1> (j, w3, b3)
}"""
)


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = ({"x": normal(1, 3, 8, 8, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights", "per_channel"), [("QUInt8", "QInt8", True), ("QUInt8", "QUInt8", False)]
)
def test_models_from_onnx_runtimes_quantizer(form, activations, weights, per_channel, tmp_path):
    arrays = {"w1": normal(4, 3, 3, 3), "b1": normal(4), "w2": normal(4, 1, 3, 3), "w3": normal(5, 8), "b3": normal(5)}
    source, types = tmp_path / "int8.onnx", quantization.QuantType
    quantization.quantize_static(
        onnx_model(tmp_path / "float.onnx", RESIDUAL, **arrays),
        source,
        Samples(),
        quantization.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,
        activation_type=types[activations],
        weight_type=types[weights],
    )
    x = normal(1, 3, 8, 8)
    for name, run in (("net.onnx", run_onnx), ("net.tflite", run_tflite)):
        written = tensorferry.convert(source, tmp_path / name).graph
        assert all(node.inputs[0].quant and node.inputs[1].quant for node in written.nodes if "Conv" in node.op)
        assert_close(run(tmp_path / name, [x]), run_onnx(source, [x]), 0.03)


def test_dynamically_quantized_model_becomes_hybrid(tmp_path):
    source, x = tmp_path / "int8.onnx", normal(2, 64)
    quantization.quantize_dynamic(
        onnx_model(tmp_path / "float.onnx", LINEAR, w=normal(64, 32)), source, per_channel=True
    )
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert tflite_ops(tmp_path / "net.tflite") == ["FULLY_CONNECTED"]
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), run_onnx(source, [x]), 0.03)


def test_float16_model_computes_in_float32_where_it_must(tmp_path):
    text = header(13) + "g (float16[1, 64] x) => (float16[1, 32] y) { a = MatMul (x, w) y = Tanh (a) }"
    source, x = onnx_model(tmp_path / "half.onnx", text, w=np.float16(normal(64, 32) / 8)), np.float16(normal(1, 64))
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert tflite_ops(tmp_path / "net.tflite")[:5] == ["CAST", "DEQUANTIZE", "FULLY_CONNECTED", "TANH", "CAST"]
    assert_close(run_tflite(tmp_path / "net.tflite", [x]), run_onnx(source, [x]), 2e-3)


def test_negative_indices_count_from_the_end(tmp_path):
    source = onnx_model(
        tmp_path / "g.onnx", header(13) + "g (int64[2] i) => (float[2, 3] y) { y = Gather (w, i) }", w=normal(5, 3)
    )
    tensorferry.convert(source, tmp_path / "net.tflite")
    assert_close(run_tflite(tmp_path / "net.tflite", [np.array([-1, 2])]), [normal(5, 3)[[-1, 2]]])
