"""Small models with known answers, and ways to damage them on purpose."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as fb

from support import normal, onnx_model

CLASSES = 7


def classifier(path, batch="N"):
    """Four convolutions with a residual connection, on 3x12x12 images."""
    text = f"""<ir_version: 8, opset_import: ["": 13]>
    net (float[{batch},3,12,12] image) => (float[{batch},{CLASSES}] scores) {{
        [stem] c1 = Conv<pads=[1,1,1,1]>(image, w1, b1)
        [stem_relu] r1 = Relu(c1)
        [middle] c2 = Conv<pads=[1,1,1,1]>(r1, w2, b2)
        [middle_relu] r2 = Relu(c2)
        [branch] c3 = Conv<pads=[1,1,1,1]>(r2, w3, b3)
        [join] a = Add(c3, r1)
        [join_relu] r3 = Relu(a)
        [down] c4 = Conv<strides=[2,2]>(r3, w4, b4)
        [down_relu] r4 = Relu(c4)
        [pool] p = GlobalMaxPool(r4)
        [flatten] f = Flatten(p)
        [head] scores = Gemm<transB=1>(f, w5, b5)
    }}"""
    shapes = [(8, 3, 3, 3), (8, 8, 3, 3), (8, 8, 3, 3), (12, 8, 3, 3), (CLASSES, 12)]
    weights = {}
    for number, shape in enumerate(shapes, 1):
        w = normal(*shape, seed=number) / np.float32(np.sqrt(np.prod(shape[1:])))
        weights |= {f"w{number}": w - w.mean(1, keepdims=True), f"b{number}": normal(shape[0], seed=number) / 2}
    return onnx_model(path, text, **weights)


def detector(path):
    """A convolutional head, and then non-maximum suppression, whose result has a size that depends on the data."""
    text = """<ir_version: 8, opset_import: ["": 13]>
    net (float[1,3,16,16] image) => (float[N,4] boxes, int64[N] picked) {
        [stem] c = Conv<strides=[2,2], pads=[1,1,1,1]>(image, w, b)
        [stem_relu] r = Relu(c)
        [box_head] offsets = Conv<strides=[2,2]>(r, wb)
        [score_head] logits = Conv<strides=[2,2]>(r, ws)
        ot = Transpose<perm=[0,2,3,1]>(offsets)
        of = Reshape(ot, box_shape)
        [decode] corners = Add(of, anchors)
        lf = Reshape(logits, score_shape)
        [confidence] scores = Sigmoid(lf)
        [suppress] kept = NonMaxSuppression(corners, scores, most, overlap, least)
        picked = Gather<axis=1>(kept, two)
        rows = Reshape(corners, row_shape)
        boxes = Gather(rows, picked)
    }"""
    corners = np.stack(np.meshgrid(np.arange(4), np.arange(4)), -1).reshape(1, 16, 2)
    constants = {
        "w": normal(8, 3, 3, 3) / 5,
        "b": normal(8),
        "wb": normal(4, 8, 2, 2) / 50,
        "ws": normal(1, 8, 2, 2) / 20,
        "anchors": np.concatenate([corners, corners + 2], -1).astype(np.float32),
    }
    shapes = {"box_shape": [1, 16, 4], "score_shape": [1, 1, 16], "row_shape": [16, 4], "most": [10], "two": 2}
    return onnx_model(path, text, **constants, **shapes, overlap=np.float32([0.2]), least=np.float32([0.3]))


def edited_tflite(path, edit=None, keep_names=False):
    """A copy after `edit(model, subgraph)`, whose tensors are called t0, t1..., as another tool might leave them."""
    model = fb.ModelT.InitFromPackedBuf(bytearray(path.read_bytes()), 0)
    if edit:
        edit(model, model.subgraphs[0])
    if not keep_names:
        model.signatureDefs = None
        for number, tensor in enumerate(model.subgraphs[0].tensors):
            tensor.name = f"t{number}".encode()
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (copy := path.with_name("edited.tflite")).write_bytes(builder.Output())
    return copy


def edited_onnx(path, edit):
    model = onnx.load(path)
    edit(model.graph)
    onnx.save(model, copy := path.with_name("edited.onnx"))
    return copy


@dataclass
class Sums:
    """A job whose result shows which samples it saw. With a `marker`, the first worker to meet `fatal` dies."""

    marker: Path | None = None
    fatal: int = -1
    cargo: object = None

    def __call__(self, shard):
        if self.fatal in shard.indices and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return [float(sample[0].sum()) for sample in shard], repr(self.cargo)
