"""TF.js models, written here as its converter writes them."""

import base64
import json
import random

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, normal, run_onnx
from support.keras_models import assert_converts, build, framework, layer, network, predict

DENSE = network((4,), layer("Dense", "dense", ["x"], units=3))
WEIGHTS = {"dense/bias": normal(3), "dense/kernel": normal(4, 3)}
X = normal(2, 4)


def stored(name, array, narrow):
    entry = {"name": name, "shape": list(array.shape), "dtype": array.dtype.name}
    if narrow == "float16":
        return {**entry, "quantization": {"dtype": narrow, "original_dtype": "float32"}}, array.astype("<f2")
    if narrow:
        low, scale = float(array.min()), float(np.ptp(array)) / np.iinfo(narrow).max
        return {**entry, "quantization": {"dtype": narrow, "min": low, "scale": scale}}, np.rint(
            (array - low) / scale
        ).astype(narrow)
    return entry, array


def write(folder, topology, weights, *, narrow=None, shard_bytes=10, **more):
    entries, arrays = zip(*(stored(name, array, narrow) for name, array in weights.items()), strict=True)
    data = b"".join(array.tobytes() for array in arrays)
    shards = {f"shard{start}.bin": data[start : start + shard_bytes] for start in range(0, len(data), shard_bytes)}
    for name, part in shards.items():
        (folder / name).write_bytes(part)
    model = {"modelTopology": topology, "weightsManifest": [{"paths": list(shards), "weights": entries}], **more}
    (folder / "model.json").write_text(json.dumps(model, indent=1))
    return folder / "model.json"


def refusal(path):
    result = command("convert", path, path.with_name("out.onnx"))
    assert result.status == 1, result.err
    return result.err


@pytest.mark.parametrize(("narrow", "tolerance"), [(None, 1e-6), ("float16", 2e-3), ("uint16", 1e-4), ("uint8", 2e-2)])
def test_weights_in_shards_of_each_type(tmp_path, narrow, tolerance):
    path = write(tmp_path, {"keras_version": "2.10.0", "model_config": DENSE}, WEIGHTS, narrow=narrow)
    assert_converts(path, [X], [X @ WEIGHTS["dense/kernel"] + WEIGHTS["dense/bias"]], tolerance=tolerance)


def test_a_nested_keras_model_whose_weights_are_in_any_order(tmp_path):
    keras = framework(2)
    layers = keras.layers
    inner = keras.Sequential([keras.Input((3, 4)), layers.SeparableConv1D(4, 1), layers.BatchNormalization()])
    last = layers.Bidirectional(layers.LSTM(2))
    model, inputs = build(keras, lambda x: last(layers.MultiHeadAttention(2, 2)(inner(x), x)), (3, 4))
    weights = [(w.name.removesuffix(":0"), w.numpy()) for w in model.weights]
    random.Random(0).shuffle(weights)
    path = write(tmp_path, json.loads(model.to_json()), dict(weights), shard_bytes=400)
    assert_converts(path, inputs, predict(model, inputs), targets=())


def test_bilinear_upsampling_is_that_of_tfjs(tmp_path):
    """It aligns the corners of pixels, where Keras aligns their centres."""
    config = network(
        (1, 2, 1),
        layer("PReLU", "act", ["x"]),
        layer("UpSampling2D", "up", ["act"], size=[1, 2], interpolation="bilinear"),
    )
    path = write(tmp_path, {**config, "keras_version": "tfjs-layers 4.22.0"}, {"act/alpha": normal(1, 2, 1)})
    assert_converts(path, [np.float32([0, 2]).reshape(1, 1, 2, 1)], [np.float32([0, 1, 2, 2]).reshape(1, 1, 4, 1)])


def constant(name, dtype, *shape):
    tensor = {"dtype": dtype, "tensorShape": {"dim": [{"size": str(size)} for size in shape]}}
    return {"name": name, "op": "Const", "attr": {"dtype": {"type": dtype}, "value": {"tensor": tensor}}}


@pytest.mark.parametrize("spell", [lambda text: base64.b64encode(text).decode(), list], ids=["base64", "numbers"])
def test_a_graph_model_with_a_signature(tmp_path, spell):
    shape = {"shape": {"dim": [{"size": "-1"}, {"size": "4"}]}}
    fused = {"fused_ops": {"list": {"s": [spell(b"BiasAdd"), spell(b"Relu")]}}, "num_args": {"i": "1"}}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}, "shape": shape}},
        constant("dense/kernel", "DT_FLOAT", 4, 3),
        constant("dense/bias", "DT_FLOAT", 3),
        constant("picks", "DT_INT64", 2),
        constant("axis", "DT_INT32"),
        {"name": "dense", "op": "_FusedMatMul", "input": ["x", "dense/kernel", "dense/bias"], "attr": fused},
        {"name": "Identity", "op": "GatherV2", "input": ["dense", "picks", "axis"]},
    ]
    signature = {
        "inputs": {"x": {"name": "x:0"}},
        "outputs": {"picked": {"name": "Identity:0"}, "dense:0": {"name": "dense:0"}},
    }
    weights = {**WEIGHTS, "picks": np.int32([2, 0]), "axis": np.array(1, np.int32)}
    path = write(tmp_path, {"node": nodes, "versions": {"producer": 1000}}, weights, signature=signature)
    dense = np.maximum(X @ WEIGHTS["dense/kernel"] + WEIGHTS["dense/bias"], 0)
    assert_converts(path, [X], [dense[:, [2, 0]], dense])
    assert [value.name for value in tensorferry.load(tmp_path).outputs] == ["picked", "dense"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(tmp_path, encoding):
    path = write(tmp_path, DENSE, WEIGHTS)
    path.write_text("// Exported for the web\n" + path.read_text(), encoding, newline="\r\n")
    tensorferry.convert(path, tmp_path / "m.onnx")
    assert_close(run_onnx(tmp_path / "m.onnx", [X]), [X @ WEIGHTS["dense/kernel"] + WEIGHTS["dense/bias"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "shard10.bin is missing"),
        (b"1", "take 60 bytes"),
        (bytes(99), "take 60 bytes"),
        (b"version https://git-lfs", "Git LFS"),
    ],
)
def test_a_bad_shard(tmp_path, content, message):
    path, shard = write(tmp_path, DENSE, WEIGHTS), tmp_path / "shard10.bin"
    shard.write_bytes(content) if content else shard.unlink()
    assert message in refusal(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"shard0.bin"', '"../shard0.bin"', "outside its folder"),
        ('"shard0.bin"', '"shard10.bin"', "twice"),
        ('"shape": [', '"shape": [99999999999,', "above 8 GiB"),
        ('"dense/bias"', '"other/bias"', "do not fit"),
        ('"weightsManifest": [', '"weightsManifest": [[', "not valid JSON"),
    ],
)
def test_a_bad_manifest(tmp_path, old, new, message):
    path = write(tmp_path, DENSE, WEIGHTS)
    path.write_text(path.read_text().replace(old, new))
    assert message in refusal(path)


def test_a_shard_is_never_overwritten(tmp_path):
    path = write(tmp_path, DENSE, WEIGHTS)
    before = (tmp_path / "shard0.bin").read_bytes()
    assert command("convert", path, tmp_path / "shard0.bin", "--to", "onnx").status
    assert (tmp_path / "shard0.bin").read_bytes() == before
