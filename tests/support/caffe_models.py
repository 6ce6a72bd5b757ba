"""Caffe models from text, and OpenCV as their judge."""

import numpy as np
import pytest

from tensorferry.formats.caffe import prototxt
from tensorferry.formats.caffe.weights import write_weights


def caffe_model(folder, text, *shapes, **weights):
    """Inputs x0, x1... of `shapes`, then `text`. `weights` are the arrays of each layer, by its name."""
    inputs = "".join(f'input: "x{n}" input_shape {{ dim: {list(shape)} }}\n' for n, shape in enumerate(shapes))
    path = folder / "net.prototxt"
    path.write_text(inputs + text, encoding="utf-8")
    if weights:
        layers = [({"name": name, "type": ""}, list(map(np.asarray, arrays))) for name, arrays in weights.items()]
        write_weights(path.with_suffix(".caffemodel"), "net", layers)
    return path


def layer(kind, parameters="", bottoms=("x0",), top="y0", name=None):
    return f'layer {{ name: "{name or top}" type: "{kind}" bottom: {list(bottoms)} top: "{top}" {parameters} }}\n'


def layers_of(path):
    return [item for item in prototxt.listed(prototxt.parse(path.read_text())["layer"]) if item["type"] != "Input"]


def caffe_types(path):
    return [item["type"] for item in layers_of(path)]


def run_opencv(path, inputs, outputs=("y0",)):
    cv2 = pytest.importorskip("cv2")
    weights = path.with_suffix(".caffemodel")
    net = cv2.dnn.readNetFromCaffe(str(path), str(weights) if weights.exists() else "")
    net.enableWinograd(False)
    for number, x in enumerate(inputs):
        net.setInput(x, f"x{number}")
    return list(net.forward(list(outputs)))
