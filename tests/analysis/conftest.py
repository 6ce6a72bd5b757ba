import numpy as np
import pytest

import tensorferry

from support import normal, run_onnx
from support.analysis import classifier


@pytest.fixture(scope="session")
def net(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("net") / "net.onnx")


@pytest.fixture(scope="session")
def images():
    return normal(150, 3, 12, 12)


@pytest.fixture(scope="session")
def scores(net, images):
    return run_onnx(net, [images])[0]


@pytest.fixture(scope="session")
def labelled(net, images, scores):
    """Every third label is the model's second choice, and every tenth its last."""
    order = np.argsort(-scores, axis=1)
    rank = np.where(np.arange(150) % 10 == 0, 6, np.arange(150) % 3 == 0)
    np.savez_compressed(path := net.with_name("data.npz"), x=images, y=order[np.arange(150), rank])
    return path


@pytest.fixture(scope="session")
def lite(net):
    tensorferry.convert(net, path := net.with_name("net.tflite"), layout="nhwc")
    return path


@pytest.fixture(scope="session")
def int8(net, images):
    path = net.with_name("int8.tflite")
    tensorferry.convert(net, path, quantize="int8", calibration=images, io_type="int8", layout="nhwc")
    return path
