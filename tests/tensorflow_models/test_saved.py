"""SavedModels and checkpoints as TensorFlow writes them."""

import shutil

import numpy as np
import pytest

import tensorferry
from tensorferry import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.tensorflow.io.protos import pb

from support import assert_close, command, evaluate, normal, run_onnx
from support.tensorflow_models import session, tensorflow

tf = tensorflow()
v1 = tf.compat.v1
X = normal(2, 4)


def names(values):
    return [value.name for value in values]


class Twins(tf.Module):
    """Its variables have one name, so only the saver tells them apart."""

    def __init__(self):
        self.layers = [tf.Variable(normal(4, 4, seed=seed), name="w") for seed in range(3)]
        self.table = tf.Variable(normal(7, 4).astype(np.float16))
        self.captured = tf.constant(normal(4))

    @tf.function(autograph=False)
    def hidden(self, x):
        for w in self.layers[::-1]:
            x = tf.tanh(x @ w, name=f"layer{next(i for i, v in enumerate(self.layers) if v is w)}")
        return x

    @tf.function(autograph=False, input_signature=[tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int32)])
    def serve(self, x, ids):
        rows = tf.cast(tf.gather(self.table, ids), tf.float32)
        return {"x": self.hidden(x) + self.captured, "rows": rows, "again": rows}

    @tf.function(autograph=False, input_signature=[tf.TensorSpec((None, 4)), tf.TensorSpec(())])
    def encode(self, x, unused):
        return self.hidden(x)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    model, folder = Twins(), tmp_path_factory.mktemp("twins") / "a modèl"
    tf.saved_model.save(model, folder, {"serving_default": model.serve, "encode": model.encode})
    return model, folder


def test_a_signatures_keys_name_the_inputs_and_outputs(twins, tmp_path):
    (model, folder), ids = twins, np.array([6, 0], np.int32)
    done = tensorferry.convert(folder, tmp_path / "out.onnx", verify_with="tensorflow")
    assert (names(done.graph.inputs), names(done.graph.outputs)) == (["ids", "x"], ["again", "rows", "x:0"])
    assert done.verification.source_runtime.startswith("TensorFlow")
    expected = model.serve(X, ids)
    assert_close(run_onnx(tmp_path / "out.onnx", [ids, X]), [expected[key] for key in sorted(expected)])


def test_another_signature_keeps_an_input_that_it_does_not_read(twins):
    model, folder = twins
    graph = tensorferry.load(folder / "saved_model.pb", signature="encode")
    assert names(graph.inputs) == ["unused", "x"]
    assert_close(evaluate(graph, [np.zeros((), np.float32), X]), [model.hidden(X)])
    with pytest.raises(TensorferryError, match="encode, serving_default"):
        tensorferry.load(folder, signature="decode")


def test_cutting_inside_a_function(twins):
    model, folder = twins
    graph = tensorferry.load(folder, inputs="layer2", outputs="layer1")
    assert_close(evaluate(graph, [X]), [tf.tanh(X @ model.layers[1])])


@pytest.mark.parametrize("damage", ["flipped", "cut", "missing", "link"])
@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_damaged_variables(twins, tmp_path, name, damage):
    file = shutil.copytree(twins[1], tmp_path / "model") / "variables" / name
    data = bytearray(file.read_bytes())
    data[40] ^= 1
    if damage in ("missing", "link"):
        file.unlink()
    else:
        file.write_bytes(data if damage == "flipped" else data[:30])
    if damage == "link":
        file.symlink_to(twins[1] / "variables" / name)
    with pytest.raises(
        InvalidModelError, match={"missing": "missing|no value", "link": "outside"}.get(damage, "damaged")
    ):
        tensorferry.load(tmp_path / "model")


def test_a_model_that_changes_a_variable_is_refused(tmp_path):
    model = tf.Module()
    model.total, model.calls = tf.Variable(X), tf.Variable(0)

    def accumulate(x):
        y = model.total + x
        model.total.assign(y)
        return y

    def count(x):
        model.calls.assign_add(1)
        return model.total + x

    traced = {f.__name__: tf.function(f, [tf.TensorSpec((2, 4))], autograph=False) for f in (accumulate, count)}
    tf.saved_model.save(model, tmp_path, traced)
    with pytest.raises(UnsupportedError, match="keeps state"):
        tensorferry.load(tmp_path, signature="accumulate")
    assert_close(evaluate(tensorferry.load(tmp_path, signature="count"), [X]), [X * 2])


def test_keras_recurrent_layers(tmp_path):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers, ids = keras.layers, np.array([[3, 1, 4, 0, 0], [2, 2, 1, 5, 3]], np.int32)
    model = keras.Sequential(
        [
            keras.Input((5,), dtype="int32"),
            layers.Embedding(6, 3, mask_zero=True),
            layers.Bidirectional(layers.GRU(2, return_sequences=True)),
            layers.Dropout(0.5),
            layers.LSTM(3),
        ]
    )
    model.export(tmp_path / "model", verbose=False)
    tensorferry.convert(tmp_path / "model", tmp_path / "out.onnx", verify=False)
    assert_close(run_onnx(tmp_path / "out.onnx", [ids]), [model(ids).numpy()])


@pytest.fixture(scope="module", params=["references", "resources"])
def trained(request, tmp_path_factory):
    """A TensorFlow 1 graph with its optimizer, and a partitioned variable that is saved under another name."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "run").mkdir()
    with tf.Graph().as_default(), session() as running:
        x, labels = v1.placeholder(tf.float32, (None, 4), "x"), v1.placeholder(tf.int32, (None,), "labels")
        with v1.variable_scope("net", use_resource=request.param == "resources"):
            wide = v1.get_variable("wide", (4, 300), partitioner=v1.fixed_size_partitioner(3, axis=1))
            narrow = v1.get_variable("narrow", (300, 3))
        logits = tf.matmul(tf.nn.relu(x @ tf.convert_to_tensor(wide)), narrow, name="logits")
        step = v1.train.AdamOptimizer().minimize(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        running.run(v1.global_variables_initializer())
        saver = v1.train.Saver({"renamed": narrow, "net/wide": wide}, sharded=True)
        for number in (1, 2):
            running.run(step, {x: X, labels: [0, 2]})
            saver.save(running, str(folder / "run" / "model.ckpt"), number)
        v1.saved_model.simple_save(running, str(folder / "saved"), {"features": x}, {"scores": logits})
        (folder / "graph.pbtxt").write_text(str(running.graph.as_graph_def()))
        return folder, running.run(logits, {x: X})


@pytest.mark.parametrize("name", ["", "checkpoint", "model.ckpt-2.meta", "model.ckpt-2.index"])
def test_a_checkpoint_by_any_of_its_files(trained, name):
    graph = tensorferry.load(trained[0] / "run" / name, outputs="logits:0")
    assert names(graph.inputs) == ["x"]
    assert_close(evaluate(graph, [X]), [trained[1]])


def test_a_checkpoint_is_checked_in_tensorflow(trained, tmp_path):
    source = trained[0] / "run" / "model.ckpt-1.meta"
    done = command("convert", source, tmp_path / "a.tflite", "--outputs=logits", "--verify-with=tensorflow", "--json")
    assert done.json["verification"]["source_runtime"].startswith("TensorFlow")


def test_a_training_graph_lists_its_likely_outputs(trained):
    with pytest.raises(TensorferryError, match=r"(?s)includes training.*--outputs logits"):
        tensorferry.load(trained[0] / "run")


def test_a_first_version_saved_model(trained):
    graph = tensorferry.load(trained[0] / "saved")
    assert (names(graph.inputs), names(graph.outputs)) == (["features"], ["scores"])
    assert_close(evaluate(graph, [X]), [trained[1]])


def test_a_graph_that_is_not_frozen_and_weights_without_a_graph(trained, tmp_path):
    with pytest.raises(InvalidModelError, match=r"(?s)holds no value.*\.meta"):
        tensorferry.load(trained[0] / "graph.pbtxt", outputs="logits")
    for file in (trained[0] / "run").glob("model.ckpt-2.[di]*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(InvalidModelError, match="weights but no graph"):
        tensorferry.load(tmp_path / "model.ckpt-2.index")


def test_a_saved_model_as_text(twins, tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    binary = shutil.copytree(twins[1], tmp_path / "model") / "saved_model.pb"
    binary.with_suffix(".pbtxt").write_text(str(SavedModel.FromString(binary.read_bytes())))
    binary.unlink()
    graph = tensorferry.load(binary.parent, signature="encode")
    assert_close(evaluate(graph, [np.zeros((), np.float32), X]), [twins[0].hidden(X)])


def test_our_messages_agree_with_tensorflows():
    """Those of a GraphDef have every field, but for two that no saved graph holds."""
    from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2

    def compare(ours, theirs, seen, is_whole):
        seen.add(ours.name)
        assert not is_whole or set(theirs.fields_by_name) - set(ours.fields_by_name) <= {
            "deprecation",
            "resource_handle_val",
        }, ours.name
        for field in ours.fields:
            twin = theirs.fields_by_number[field.number]
            assert (field.name, field.is_repeated) == (twin.name, twin.is_repeated)
            assert field.type == twin.type or field.type in (field.TYPE_BYTES, field.TYPE_INT32), field.full_name
            if field.enum_type:
                mine, others = ({v.name: v.number for v in f.enum_type.values} for f in (field, twin))
                assert mine == others
            if field.message_type and (
                field.message_type.name.endswith("Entry") or field.message_type.name not in seen
            ):
                compare(field.message_type, twin.message_type, seen, is_whole)

    compare(pb.GraphDef.DESCRIPTOR, v1.GraphDef.DESCRIPTOR, set(), True)
    compare(pb.SavedModel.DESCRIPTOR, saved_model_pb2.SavedModel.DESCRIPTOR, set(), False)
    compare(pb.BundleEntryProto.DESCRIPTOR, tensor_bundle_pb2.BundleEntryProto.DESCRIPTOR, set(), False)
