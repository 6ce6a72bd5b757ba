"""Detection heads in each format, frames that strain them, and the converted heads in their real runtimes."""

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

import tensorferry
from tensorferry.formats.tflite.schema import fb
from tensorferry.ir import Value

from support import graph_of, onnx_model, run_onnx, run_tflite
from support.c_code import load_compiled

ANCHORS, CLASSES = 24, 4
TARGETS = ("onnx", "tflite", "c")


def frames(has_ties=True):
    """Scores [1, ANCHORS, CLASSES]: with no detection, with a few, with more than fit, and with ties."""
    random = np.random.default_rng(0)
    scores = random.uniform(0, 1, (4, 1, ANCHORS, CLASSES)).astype(np.float32)
    found = [scores[0] / 10, np.where(scores[1] > 0.96, scores[1], scores[1] / 10), scores[2], scores[3] ** 4]
    return [*found, np.round(scores[3] * 4) / 4, np.ones_like(scores[0])] if has_ties else found


def corners(*shape, seed=0):
    """Boxes in and around the unit square, many of which overlap."""
    random = np.random.default_rng(seed)
    starts = random.uniform(-0.1, 0.6, (*shape, 2))
    return np.concatenate([starts, starts + random.uniform(0.3, 0.6, starts.shape)], -1).astype(np.float32)


def converted(source, folder, target, **options):
    """A function that runs the converted model, and the conversion."""
    path = folder / f"converted.{target}"
    done = tensorferry.convert(source, path, **options)
    if target == "c":
        return load_compiled(done).run, done
    return lambda inputs: (run_onnx if target == "onnx" else run_tflite)(path, inputs), done


def onnx_head(folder, outputs, body, **constants):
    """With the inputs `boxes` [ANCHORS, 4] and `scores` [ANCHORS, CLASSES]."""
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    inputs = f"float[{ANCHORS}, 4] boxes, float[{ANCHORS}, {CLASSES}] scores"
    named = {"zero": [0], "one": [1], "two": [2], "three": [3], "far": [2**63 - 1], "overlap": np.float32([0.4])}
    used = {name: array for name, array in named.items() if name in body}
    return onnx_model(
        folder / "head.onnx", f"{header} head ({inputs}) => ({outputs}) {{ {body} }}", **used, **constants
    )


def postprocess_model(folder, quants=(None, None, None), widens=False, **options):
    """A TFLite file that is the custom operator alone. `quants` are of its three inputs."""
    low, high = np.split(corners(ANCHORS), 2, axis=1)
    anchors = np.concatenate([(low + high) / 2, high - low], axis=1)
    shapes, path = [(1, ANCHORS, 6), (1, ANCHORS, CLASSES)], folder / "head.tflite"
    inputs = [Value(shape=shape, quant=quant) for shape, quant in zip(shapes, quants, strict=False)]
    graph = graph_of(lambda b, *xs: [b.requantize(x, None) if widens else x for x in xs], *inputs)
    tensorferry.save(graph, path, verify=False)
    model = fb.ModelT.InitFromPackedBuf(path.read_bytes())
    subgraph, quant = model.subgraphs[0], quants[2]
    model.buffers.append(fb.BufferT(data=(quant.quantize(anchors) if quant else anchors).view(np.uint8).ravel()))
    table = fb.TensorT([ANCHORS, 4], buffer=len(model.buffers) - 1, name="anchors")
    if quant:
        table.type = fb.TensorType.UINT8
        table.quantization = fb.QuantizationParametersT(scale=[float(quant.scale)], zeroPoint=[int(quant.zero_point)])
    first, model.signatureDefs = len(subgraph.tensors), []
    subgraph.tensors += [table, *(fb.TensorT([], name=name) for name in ("boxes", "classes", "scores", "count"))]
    model.operatorCodes.append(fb.OperatorCodeT(32, b"TFLite_Detection_PostProcess", builtinCode=32))
    read, subgraph.outputs = [*subgraph.outputs, first], list(range(first + 1, first + 5))
    defaults = {"max_detections": 7, "max_classes_per_detection": 1, "num_classes": CLASSES - 1}
    defaults |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.4}
    defaults |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    operator = fb.OperatorT(len(model.operatorCodes) - 1, read, subgraph.outputs)
    operator.customOptions = list(flexbuffers.Dumps(defaults | options))
    subgraph.operators.append(operator)
    path.write_bytes(_packed(model))
    return path


def _packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
