"""Writes bvlc_layers.npz: each line of bvlc_layers.txt as BVLC's Caffe 1.0 saves and runs it.

Run it with a Python that has pycaffe, such as that of conda-forge's `caffe`. A shape that ends in ! holds 0 and 1.
"""

import json
import tempfile
from pathlib import Path

import caffe
import numpy as np

HERE, rng, numbers, index = Path(__file__).parent, np.random.RandomState(0), [], {}


def kept(array):
    """All the arrays lie in one, which is much smaller than an archive of many."""
    start = len(numbers)
    numbers.extend(np.ravel(array))
    return [start, len(numbers), list(np.shape(array))]


for line in (HERE / "bvlc_layers.txt").read_text().splitlines()[1:]:
    name, shapes, tops, layer = line.split(" | ")
    text, inputs = "", {}
    for number, shape in enumerate(shapes.split()):
        sizes = [int(size) for size in shape.rstrip("!").split("x")]
        inputs[f"x{number}"] = rng.randint(0, 2, sizes) if shape.endswith("!") else rng.randn(*sizes).round(3)
        text += f'input: "x{number}" input_shape {{ dim: {sizes} }}\n'
    outputs = [f"y{number}" for number in range(int(tops))]
    text += f'layer {{ name: "layer" bottom: {list(inputs)} top: {outputs} {layer} }}\n'
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net").write_text(text)
        net = caffe.Net(f"{folder}/net", caffe.TEST)
        for blob in net.params.get("layer", ()):
            blob.data[...] = rng.uniform(0.2 if "BatchNorm" in layer else -1, 1, blob.data.shape)
        net.save(f"{folder}/weights")
        for key, array in inputs.items():
            net.blobs[key].data[...] = array
        net.forward()
        index[name] = {
            "text": text,
            "weights": Path(folder, "weights").read_bytes().hex(),
            "inputs": [kept(array) for array in inputs.values()],
            "outputs": [kept(net.blobs[key].data) for key in outputs],
        }
np.savez_compressed(
    str(HERE / "bvlc_layers.npz"), numbers=np.float32(numbers), index=np.frombuffer(json.dumps(index).encode(), "u1")
)
