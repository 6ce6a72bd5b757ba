"""Graphs built and run in TensorFlow, which judges how we read and write them."""

import numpy as np
import pytest

import tensorferry
from tensorferry.formats.tensorflow.io.protos import pb

from support import assert_close, evaluate, run_onnx, run_tflite


def tensorflow():
    return pytest.importorskip("tensorflow")


def session(graph=None):
    """Without Grappler, which takes longer than these graphs do."""
    v1 = tensorflow().compat.v1
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return v1.Session(graph=graph, config=config)


def save_graph(path, function, inputs, shapes=None):
    """Save `function(*placeholders)`, with the inputs x0, x1... and the outputs y0, y1... Returns what it gives."""
    tf = tensorflow()
    with tf.Graph().as_default() as graph, session() as running:
        shapes = shapes or [np.shape(x) for x in inputs]
        fed = [tf.compat.v1.placeholder(x.dtype, shapes[i], f"x{i}") for i, x in enumerate(inputs)]
        outputs = [tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(function(*fed)))]
        path.write_bytes(graph.as_graph_def().SerializeToString())
        return [np.asarray(y) for y in running.run(outputs, dict(zip(fed, inputs, strict=True)))]


def run_graph(path, inputs, outputs):
    """`inputs` are arrays by name."""
    tf = tensorflow()
    with tf.Graph().as_default(), session() as running:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        results = running.run([f"{name}:0" for name in outputs], {f"{name}:0": x for name, x in inputs.items()})
    return [np.asarray(y) for y in results]


def check(folder, function, *inputs, shapes=None, targets=("onnx", "pb"), tolerance=2e-5):
    """The graph as read, and each converted file in its own runtime, must give what TensorFlow does."""
    source, inputs = folder / "source.pb", [np.asarray(x) for x in inputs]
    expected = save_graph(source, function, inputs, shapes)
    feeds, outputs = {f"x{i}": x for i, x in enumerate(inputs)}, [f"y{i}" for i in range(len(expected))]
    graph = tensorferry.load(source, inputs=list(feeds), outputs=outputs)
    assert_close(evaluate(graph, inputs), expected, tolerance)
    for suffix in targets:
        path = folder / f"converted.{suffix}"
        tensorferry.save(graph, path, target_format="graphdef" if suffix == "pb" else None, verify=False)
        run = {"onnx": run_onnx, "tflite": run_tflite}.get(suffix)
        assert_close(run(path, inputs) if run else run_graph(path, feeds, outputs), expected, tolerance)
    return graph


def graph_def_ops(path):
    return [node.op for node in pb.GraphDef.FromString(path.read_bytes()).node if node.op != "Const"]
