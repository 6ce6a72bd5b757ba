"""A model as the two files of `to_json` and `save_weights`."""

import pytest

import tensorferry

from support import assert_close, command, run_onnx
from support.keras_models import build, framework, predict, save


def twins(version, depth=2):
    """Two models of one structure, whose layers Keras numbers differently."""
    layers = (keras := framework(version)).layers

    def network(x):
        for _ in range(depth):
            x = layers.Activation("tanh")(layers.BatchNormalization()(layers.Dense(4)(x)))
        return x

    return [build(keras, network, (4,)) for _ in range(2)]


@pytest.mark.parametrize(("version", "name"), [(2, "m.h5"), (2, "m.weights.h5"), (3, "m.weights.h5")])
def test_weights_beside_the_layers(tmp_path, version, name):
    (first, inputs), (second, _) = twins(version)
    (tmp_path / "m.json").write_text(f"// the layers\n{first.to_json()}", encoding="utf-16")
    second.save_weights(str(tmp_path / name))
    check = tensorferry.convert(tmp_path / "m.json", tmp_path / "net.onnx", verify_with="tensorflow").verification
    assert check.source_runtime.startswith("Keras")
    assert_close(run_onnx(tmp_path / "net.onnx", inputs), predict(second, inputs))


def test_weights_that_are_missing_or_of_another_model(tmp_path):
    def error(*flags, source="m.json"):
        return command("convert", tmp_path / source, tmp_path / "net.onnx", *flags).err

    (tmp_path / "m.json").write_text(twins(2)[0][0].to_json())
    deeper = save(twins(2, depth=3)[0][0], tmp_path / "deeper.h5")
    assert "--weights" in error()
    assert "no HDF5 file" in error("--weights", tmp_path / "m.json")
    assert "those of 6 layers, and it has 4" in error("--weights", deeper)
    assert "has its own" in error("--weights", deeper, source="deeper.h5")
