"""What a user can choose for single layers: precision, ranges, and encodings from files."""

import json

import numpy as np
import pytest

import tensorferry

from support import command, onnx_model, run_tflite
from support.quantization import conv, decibels, image_model, images, outputs_of, weights

CALIBRATION, TEST = images(60), images(20, seed=1)


def _one_weak_spot(b, x):
    """The result of `spiky` has one channel that is far larger than the rest, and that counts for nothing."""
    y = b.Relu(conv(b, "first", x, 6))
    y = conv(b, "spiky", y, 6, gains=[100, 1, 1, 1, 1, 1])
    b.name = "reader"
    y = b.Relu(b.Conv(y, weights(6, 6, 1, 1) * np.float32([0, 1, 1, 1, 1, 1])[:, None, None]))
    return conv(b, "last", b.Relu(conv(b, "later", y, 6)), 2)


def simulate(function=_one_weak_spot, scheme="int8", **options):
    return tensorferry.quantize(image_model(function), scheme, calibration=CALIBRATION, equalize=False, **options)


def test_sensitivity_finds_the_weak_spot():
    found = simulate().sensitivity()
    assert set(list(found)[:2]) == {"spiky", "reader"}
    assert found["first"] > found["spiky"] + 15


@pytest.mark.parametrize(("scheme", "target", "raised_to"), [("int8", 28, "int16x8"), ("uint8", 28, "float")])
def test_min_sqnr_raises_only_the_weak_spot(tmp_path, scheme, target, raised_to):
    graph, path = image_model(_one_weak_spot), tmp_path / "model.tflite"
    options = {"calibration": CALIBRATION, "equalize": False, "min_sqnr": target}
    facts = tensorferry.save(graph, path, quantize=scheme, **options).facts["quantization"]
    assert facts["raised"] == {"spiky": raised_to, "reader": raised_to}
    assert facts["sqnr_db"] >= target
    assert (
        decibels(outputs_of(graph, TEST), np.concatenate([run_tflite(path, [x[None]])[0] for x in TEST])) > target - 3
    )


def test_min_sqnr_goes_to_float_where_sixteen_bits_cannot_reach():
    report = simulate(min_sqnr=90).report
    assert (report["sqnr_db"] >= 90, set(report["raised"].values())) == (True, {"float"})
    assert "raised" not in simulate(min_sqnr=1).report


def test_keep_float_takes_names_and_patterns():
    layers = simulate(keep_float=["spiky", "rea*"]).layers
    assert [name for name, layer in layers.items() if not layer.parameters] == ["spiky", "reader"]
    assert layers["reader"].activation is None
    assert set(layers["first"].parameters) == {"weight", "bias"}
    with pytest.raises(tensorferry.UsageError, match="did you mean 'spiky'"):
        simulate(keep_float=["spikey"])


def test_ranges_can_be_overridden_without_the_samples_being_read_again():
    simulation = tensorferry.quantize(image_model(), calibration=iter(CALIBRATION))
    changed = simulation.with_ranges({"stem": (0, 2.55)}).with_ranges({"last": (0, 5.1)})
    assert [changed.layers[name].activation.scale for name in ("stem", "last")] == pytest.approx([0.01, 0.02])
    assert simulation.layers["stem"].activation != changed.layers["stem"].activation
    assert changed.run(TEST[:1])[0].sum() == pytest.approx(1, abs=0.02)
    for wrong, message in (({"softmax": (0, 2)}, "fixed"), ({"stem": (3, 1)}, "no range"), ({"x": (0, 1)}, "no layer")):
        with pytest.raises(tensorferry.UsageError, match=message):
            simulation.with_ranges(wrong)


def test_a_simulation_is_written_as_it_is(tmp_path):
    simulation = tensorferry.quantize(image_model(), calibration=CALIBRATION)
    tensorferry.save(simulation.graph, tmp_path / "model.tflite")
    got = run_tflite(tmp_path / "model.tflite", [TEST[:1]], reference=True)[0]
    np.testing.assert_allclose(got, simulation.run(TEST[:1])[0], atol=2.1 / 256)


def test_the_flags(tmp_path):
    tensorferry.save(image_model(), source := tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", CALIBRATION)
    convert = ["convert", source, tmp_path / "out.tflite", "--quantize", "int8", "--calibration", tmp_path / "x.npy"]
    facts = command(*convert, "--sensitivity", "--no-equalize", "--keep-float", "stem*", "--json").json["quantization"]
    assert {name.partition("/")[0] for name in facts["sensitivity"]} >= {"depthwise", "logits"}
    assert not any(name.startswith("stem") for name in facts["sensitivity"])
    assert "top-1 agreement" in command(*convert).out


@pytest.mark.parametrize("scheme", ["int8", "uint8", "int4", "int16x8"])
def test_saved_encodings_give_the_same_scales_without_samples(tmp_path, scheme):
    tensorferry.save(image_model(), tmp_path / "model.onnx")
    graph, path = tensorferry.load(tmp_path / "model.onnx"), tmp_path / "model.encodings"
    first = tensorferry.quantize(graph, scheme, calibration=CALIBRATION, save_encodings=path)
    second = tensorferry.quantize(graph, scheme, encodings=path)
    assert second.layers == first.layers
    assert not second.graph.notes


W = weights(3, 4)
SCALES = np.maximum(W.max(1) / 127, -W.min(1) / 128).tolist()
ACTIVATIONS = {"x": (0.04, 100), "y": (0.02, 0)}
_FILES = {
    "0.6.1": {
        "activation_encodings": {
            name: [{"bitwidth": 8, "dtype": "int", "is_symmetric": "False", "scale": scale, "offset": -zero}]
            for name, (scale, zero) in ACTIVATIONS.items()
        },
        "param_encodings": {
            "w": [{"bitwidth": 8, "is_symmetric": "True", "scale": s, "offset": -128.0} for s in SCALES]
        },
    },
    "1.0.0": {
        "activation_encodings": [
            {"name": name, "dtype": "INT", "bw": 8, "enc_type": "PER_TENSOR", "scale": [scale], "offset": [-zero]}
            for name, (scale, zero) in ACTIVATIONS.items()
        ],
        "param_encodings": [
            {"name": "w", "dtype": "INT", "bw": 8, "enc_type": "PER_CHANNEL", "scale": SCALES, "offset": [-128.0] * 3}
        ],
    },
    "2.0.0": {
        "encodings": [
            {"name": "x", "output_dtype": "uint8", "y_scale": 0.04, "y_zero_point": 100},
            {"name": "y", "output_dtype": "uint8", "y_scale": 0.02},
            {"name": "w", "output_dtype": "int8", "y_scale": SCALES, "axis": 1},
            {"name": "bias", "output_dtype": "int32", "y_scale": [0.04 * s for s in SCALES], "axis": 0},
        ]
    },
}


@pytest.fixture
def with_encodings(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 13]> g (float[1,4] x) => (float[1,3] y) {
        product = Gemm(x, w, bias)
        y = Relu(product)
    }"""
    source = onnx_model(tmp_path / "model.onnx", text, w=W.T, bias=np.float32([0.1, 0.2, 0.3]))

    def convert(content):
        (tmp_path / "given").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return tensorferry.convert(source, tmp_path / "out.tflite", encodings=tmp_path / "given")

    return convert


def _dense(conversion):
    return next(node for node in conversion.graph.nodes if node.op == "Dense")


@pytest.mark.parametrize("version", _FILES)
def test_each_version_of_aimet(with_encodings, version):
    conversion = with_encodings({"version": version, **_FILES[version]})
    node = _dense(conversion)
    assert node.inputs[0].quant == tensorferry.Quantization(0.04, -28, "int8")
    assert node.output.quant == tensorferry.Quantization(0.02, -128, "int8")
    assert node.inputs[1].quant == tensorferry.Quantization(SCALES, 0, "int8", 0)
    assert node.inputs[1].stored.min() == -127
    assert not conversion.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_mace_ranges(with_encodings, encoding):
    conversion = with_encodings(
        "// ranges\r\nx:0@@-1,1\r\n\r\nx:0@@-0.5, 1.55\r\ny@@0,5.1\r\ngone@@0,1".encode(encoding)
    )
    assert [_dense(conversion).inputs[0].quant.scale, _dense(conversion).output.quant.scale] == pytest.approx(
        [0.01, 0.02]
    )
    assert "'gone'" in conversion.notes[0]


def test_scales_for_other_weights_are_not_used(with_encodings):
    entries = [*_FILES["2.0.0"]["encodings"][:2], {"name": "w", "output_dtype": "int8", "y_scale": [1e-4] * 3}]
    conversion = with_encodings({"version": "2.0.0", "encodings": entries})
    np.testing.assert_allclose(_dense(conversion).inputs[1].array, W, atol=0.01)
    assert "do not fit their encodings" in conversion.notes[0]


def _one(**fields):
    return {"version": "2.0.0", "encodings": [{"name": "x", "output_dtype": "int8", "y_scale": 0.1, **fields}]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no encodings"),
        (b"\x00\x93NUMPY", "line 1"),
        (b"x@@0,1\ny@@2,1", "line 2"),
        (b"x@@0,nan", "line 1"),
        (b'{"version": "1.0.0", "activation', "cannot read"),
        (b'{"a":' * 100_000, "cannot read"),
        (b"other@@0,1", "for another model"),
        ({"version": "3.0.0"}, "version 3.0.0"),
        ({"version": "1.0.0", "activation_encodings": [{"name": "x"}]}, "'dtype' is missing"),
        (_one(), "have no range:\n  'y'"),
        (_one(y_scale=-1), "must be positive"),
        (_one(block_size=32), "blocks"),
        (_one(output_dtype="float8e4m3fn"), "float8e4m3fn"),
        (_one(y_scale=[0.1] * 4), "a scale for each channel"),
    ],
    ids=lambda item: str(item)[:20],
)
def test_bad_encodings(with_encodings, content, message):
    with pytest.raises(tensorferry.TensorferryError, match=message):
        with_encodings(content)


def test_saving_encodings_overwrites_nothing_else(tmp_path):
    tensorferry.save(image_model(), source := tmp_path / "model.onnx")
    before = source.read_bytes()
    with pytest.raises(tensorferry.TensorferryError, match="other than encodings"):
        tensorferry.convert(source, tmp_path / "out.onnx", quantize="int8", calibration=TEST, save_encodings=source)
    assert source.read_bytes() == before
