"""Files that are damaged, hostile or hold code. None of these tests needs Keras."""

import copy
import io
import json
import random
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import tensorferry
from tensorferry import extend

from support import assert_close, command, normal, run_onnx
from support.keras_models import layer, network, write_h5

KERNEL = "model_weights/dense/kernel"
DENSE = network((2,), layer("Dense", "dense", ["x"], units=3, use_bias=False))


@pytest.fixture
def path(tmp_path):
    return write_h5(tmp_path / "m.h5", DENSE, {"dense": {"kernel": normal(2, 3)}})


def refusal(path):
    result = command("convert", path, path.with_name("out.onnx"))
    assert result.status == 1, result.err
    assert not path.with_name("out.onnx").exists()
    return result.err


def write_archive(path, config=DENSE, **members):
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        file["layers/dense/vars/0"] = normal(2, 3)
    usual = {
        "metadata.json": '{"keras_version": "2.15.0"}',
        "config.json": json.dumps(config),
        "model.weights.h5": weights.getvalue(),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (usual | members).items():
            if data is not None:
                archive.writestr(name, data)
    return path


def test_no_framework_is_imported(path):
    code = (
        "import sys, tensorferry; tensorferry.convert(*sys.argv[1:]); print({'keras', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path, path.with_name("m.onnx")], text=True) == "set()\n"


def test_weights_alone(path):
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = ["dense"]
    assert "only weights" in refusal(path)


def test_another_kind_of_hdf5(path):
    with h5py.File(path, "w") as file:
        file["images"] = normal(2, 2)
    assert "no Keras model" in refusal(path)


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.95])
def test_cut_files(path, kept):
    for file in (path, write_archive(path.with_name("m.keras"))):
        file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
        assert "cut short or damaged" in refusal(file)


@pytest.mark.parametrize("kind", ["external link", "external storage", "virtual dataset"])
def test_weights_in_another_file(path, kind):
    other = write_h5(path.with_name("other.h5"), DENSE, {"dense": {"kernel": normal(2, 3)}})
    with h5py.File(path, "r+") as file:
        del file[KERNEL]
        if kind == "external link":
            file[KERNEL] = h5py.ExternalLink(str(other), KERNEL)
        elif kind == "external storage":
            file.create_dataset(KERNEL, (2, 3), "f4", external=[(str(other), 0, 24)])
        else:
            layout = h5py.VirtualLayout((2, 3), "f4")
            layout[:] = h5py.VirtualSource(str(other), KERNEL, (2, 3))
            file.create_virtual_dataset(KERNEL, layout)
    assert kind in refusal(path)


@pytest.mark.parametrize(("size", "message"), [(2**28, "does not hold"), (2**40, "above 8 GiB")])
def test_a_weight_that_is_only_declared(path, size, message):
    with h5py.File(path, "r+") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, (2, size), "f4", chunks=(1, 1024))
    assert message in refusal(path)


def test_archives(tmp_path):
    tensorferry.convert(write_archive(tmp_path / "m.keras"), tmp_path / "m.onnx")
    assert_close(run_onnx(tmp_path / "m.onnx", [normal(1, 2)]), [normal(1, 2) @ normal(2, 3)])
    assert "far more" in refusal(write_archive(tmp_path / "m.keras", **{"model.weights.h5": bytes(2**26 + 1)}))
    assert "model.weights.h5 is missing" in refusal(write_archive(tmp_path / "m.keras", **{"model.weights.h5": None}))
    assert "not valid JSON" in refusal(write_archive(tmp_path / "m.keras", **{"config.json": "[" * 100_000}))


def test_a_folder_whose_shards_lead_outside(tmp_path):
    index = {"model.weights.json": json.dumps({"weight_map": {"layers": "../other.h5"}})}
    zipfile.ZipFile(write_archive(tmp_path / "m.keras", **index)).extractall(tmp_path / "folder")
    assert "outside its folder" in refusal(tmp_path / "folder")


def nested(depth, calls):
    model = network((2,), layer("ReLU", "relu", ["x"]))
    for _ in range(depth):
        nodes = [[["x", 0, 0, {}]], *([["model", call, 0, {}]] for call in range(calls - 1))]
        model = network((2,), {**model, "inbound_nodes": nodes})
        model["config"]["output_layers"] = [["model", calls - 1, 0]]
    return model


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (nested(70, 1), "nested more than 64"),
        (nested(40, 2), "more than 1,000,000 operators"),
        (network((2,), layer("ReLU", "a", ["b"]), layer("ReLU", "b", ["a"])), "cycle"),
        (network((2,), layer("ReLU", "a", ["absent"])), "nothing produces"),
        (network((2,), layer("ReLU", "a", ["x"], slope=2)), "slope=2 is not understood"),
        (network((-2,), layer("ReLU", "a", ["x"])), "has the shape"),
        (network((2,), layer("Activation", "a", ["x"], activation="mine")), "'mine' is custom code"),
        (
            network((2,), {**layer("Dropout", "a", rate=0.5), "inbound_nodes": [[["x", 0, 0, {"training": True}]]]}),
            "training=True",
        ),
        (network((2,), {**layer("ReLU", "a", ["x"]), "module": "my_layers"}), "ReLU is a custom layer"),
        (DENSE, "has 1 weights, but the file holds 0"),
        ({"class_name": "MyNet", "config": {}}, "subclassed model"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_configs_that_cannot_be_converted(tmp_path, config, message):
    assert message in refusal(write_h5(tmp_path / "m.h5", config))


def test_only_some_versions_of_keras_3_override_a_saved_training_flag(tmp_path):
    flip = {**layer("RandomFlip", "flip", trainable=True), "inbound_nodes": [[["x", 0, 0, {"training": True}]]]}
    tensorferry.convert(write_h5(tmp_path / "m.h5", network((2,), flip), version="3.8.0"), tmp_path / "m.onnx")
    assert_close(run_onnx(tmp_path / "m.onnx", [normal(1, 2)]), [normal(1, 2)])
    assert "training=True" in refusal(write_h5(tmp_path / "m.h5", network((2,), flip), version="3.16.0"))


def test_keras_1(tmp_path):
    assert "Keras 1" in refusal(write_h5(tmp_path / "m.h5", DENSE, version="1.2.2"))


def test_every_lambda_and_custom_layer_is_named_with_the_ways_out(tmp_path):
    layers = [
        layer("ReLU", "relu", ["x"]),
        layer("Lambda", "crop", ["relu"], function="..."),
        layer("Gain", "gain", ["crop"]),
    ]
    message = refusal(write_h5(tmp_path / "m.h5", network((2,), *layers)))
    for part in (
        "Lambda 'crop'",
        "never executed",
        "Gain 'gain'",
        "SavedModel",
        "register a translation",
        "--outputs relu",
    ):
        assert part in message


def test_a_registered_translation(tmp_path):
    @extend.reads("keras", "ShiftedGain")
    def gain(b, x, *, weights, shift, activation):
        return activation(b, b.Add(b.Mul(x, weights[0]), shift))

    config = network((2,), layer("mine>ShiftedGain", "gain", ["x"], shift=0.5, activation="relu"))
    tensorferry.convert(write_h5(tmp_path / "m.h5", config, {"gain": {"factor": normal(2)}}), tmp_path / "m.onnx")
    x = normal(3, 2)
    assert_close(run_onnx(tmp_path / "m.onnx", [x]), [np.maximum(x * normal(2) + 0.5, 0)])


def places(item):
    for key in list(item) if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from places(item[key])


@pytest.mark.parametrize("seed", range(3))
def test_mangled_configs_convert_or_are_refused(tmp_path, seed):
    rng = random.Random(seed)
    config = network(
        (6, 6, 2),
        layer("ZeroPadding2D", "pad", ["x"], padding=[[1, 0], [0, 1]]),
        layer("Conv2D", "conv", ["pad"], strides=[2, 2], padding="same", use_bias=False, dilation_rate=[1, 1]),
        layer("UpSampling2D", "up", ["conv"], size=[2, 2]),
        layer("MaxPooling2D", "pool", ["up"], pool_size=[2, 2]),
        layer("Reshape", "steps", ["pool"], target_shape=[-1, 2]),
        layer("Masking", "masking", ["steps"], mask_value=0.0),
        layer("Bidirectional", "both", ["masking"], layer=layer("SimpleRNN", "rnn", units=2, use_bias=False)),
    )
    weights = {"conv": {"kernel": normal(2, 2, 2, 2)}, "both": {name: normal(2, 2) for name in "abcd"}}
    outcomes = set()
    for _ in range(60):
        mangled = copy.deepcopy(config)
        owner, key = rng.choice(list(places(mangled)))
        owner[key] = rng.choice([None, -1, 0, 3, 2**40, 1.5, "x", "", [], {}, [[]], [0, 0], True, owner[key]])
        try:
            outcomes.add(bool(tensorferry.load(write_h5(tmp_path / "m.h5", mangled, weights)).nodes))
        except tensorferry.TensorferryError:
            outcomes.add("refused")
    assert {True, "refused"} <= outcomes
