"""GraphDefs written by hand: cuts, old and fused forms, and bad files. None of this needs TensorFlow."""

import random

import numpy as np
import pytest

import tensorferry
from tensorferry import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.io.messages import parse_text
from tensorferry.formats.reading.translation import build_graph
from tensorferry.formats.tensorflow.graphdef import source_from_graph_def
from tensorferry.formats.tensorflow.io.checksum import crc32c
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.io.tensors import array_of
from tensorferry.ir.types import format_shape
from tensorferry.options import FormatOptions

from support import assert_close, evaluate, graph_of, normal
from support.tensorflow_models import run_graph, tensorflow


def node(name, op, *inputs, field="node", **attrs):
    listed = [f'input: "{item}"' for item in inputs] + [
        f'attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attrs.items()
    ]
    return f'{field} {{ name: "{name}" op: "{op}" {" ".join(listed)} }}\n'


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def placeholder(name, *sizes, dtype="DT_FLOAT"):
    return node(name, "Placeholder", dtype=f"type: {dtype}", shape=f"shape {{ {dims(*sizes)} }}")


def tensor(content, *sizes, dtype="DT_FLOAT"):
    return f"dtype: {dtype} tensor_shape {{ {dims(*sizes)} }} {content}"


def constant(name, content, *sizes, dtype="DT_FLOAT"):
    return node(name, "Const", dtype=f"type: {dtype}", value=f"tensor {{ {tensor(content, *sizes, dtype=dtype)} }}")


def function(name, body, result, dtype="type: DT_FLOAT"):
    signature = f'signature {{ name: "{name}" input_arg {{ name: "x" {dtype} }} output_arg {{ name: "y" {dtype} }} }}'
    return f'function {{ {signature} {body} ret {{ key: "y" value: "{result}" }} }}'


@pytest.fixture
def load(tmp_path):
    def load(*parts, **options):
        (tmp_path / "graph.pbtxt").write_text("".join(parts))
        return tensorferry.load(tmp_path / "graph.pbtxt", **options)

    return load


def boundary(graph):
    return [[value.name for value in side] for side in (graph.inputs, graph.outputs)]


X = placeholder("x", -1, 4)
SMALL = X + constant("c", "float_val: [1, 2]", 4) + node("y", "Mul", "x", "c:0")


def test_the_ends_of_a_graph_are_its_outputs(load):
    leftovers = node("check", "Assert", "y") + constant("spare", "") + placeholder("idle", 1)
    split = constant("axis", "int_val: 1", dtype="DT_INT32") + node("parts", "Split", "axis", "y", num_split="i: 2")
    assert boundary(load(SMALL, leftovers, split, node("z", "Relu", "x"))) == [["x"], ["parts", "parts:1", "z"]]


def test_ends_that_need_different_inputs_are_listed(load):
    parts = SMALL, placeholder("labels", -1, 4), node("loss", "Sub", "x", "labels")
    with pytest.raises(TensorferryError, match=r"(?s)y \(Mul\).*loss \(Sub\).*--outputs"):
        load(*parts)
    assert boundary(load(*parts, inputs="x:0")) == [["x"], ["y"]]
    assert boundary(load(*parts, inputs="labels,x", outputs="loss,y")) == [["labels", "x"], ["loss", "y"]]


def test_a_cut_has_its_own_type_and_shape(load):
    parts = (
        placeholder("file", dtype="DT_STRING"),
        node("image", "DecodeJpeg", "file", channels="i: 3"),
        node("floats", "Cast", "image", DstT="type: DT_FLOAT"),
        constant("shape", "int_val: [1, 2, 2, 3]", 4, dtype="DT_INT32"),
        node("batch", "Reshape", "floats", "shape"),
        node("y", "Tanh", "batch"),
    )
    with pytest.raises(UnsupportedError, match=r"(?s)DecodeJpeg 'image'.*--inputs image"):
        load(*parts)
    for given, dtype, shape in (("image=2x2x3", "uint8", (2, 2, 3)), ("batch", "float32", (1, 2, 2, 3))):
        (value,) = load(*parts, inputs=given).inputs
        assert (value.dtype, value.shape) == (dtype, shape)


def test_an_old_placeholder_without_a_shape_is_no_scalar(load):
    parts = placeholder("x"), node("y", "Relu", "x")
    assert load(*parts, inputs="x=2x3").outputs[0].shape == (2, 3)
    assert load(*parts, "versions { producer: 27 }").outputs[0].shape == ()


def test_a_convolution_tells_the_shape_of_an_input_that_states_none(load):
    conv = node("y", "Conv2D", "x", "read", strides="list { i: [1, 1, 1, 1] }", padding='s: "SAME"')
    parts = placeholder("x"), constant("w", "float_val: 1", 1, 1, 3, 2), node("read", "Identity", "w"), conv
    assert format_shape(load(*parts).inputs[0].shape) == "?x?x?x3"
    assert load(*parts, inputs="1x2x2x6").outputs[0].shape == (1, 2, 2, 2)


def test_a_function_may_be_called_as_an_operator_and_leave_types_open(load):
    body = node("cast", "Cast", "x", DstT='placeholder: "to"', field="node_def")
    graph = load(
        X, node("y", "convert", "x", to="type: DT_INT32"), f"library {{ {function('convert', body, 'cast:y:0')} }}"
    )
    assert_close(evaluate(graph, [x := normal(2, 4) * 5]), [x.astype(np.int32)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (tensor("", 2), np.zeros(2, np.float32)),
        (tensor("float_val: [1, 2]", 2, 2), np.float32([[1, 2], [2, 2]])),
        (tensor("half_val: [15360, 49152]", 2, dtype="DT_HALF"), np.float16([1, -2])),
        (tensor("int_val: 200", 2, dtype="DT_QUINT8"), np.uint8([200, 200])),
        (tensor("int64_val: 1099511627777", dtype="DT_INT64"), np.array(2**40 + 1)),
        (tensor("bool_val: true", 1, dtype="DT_BOOL"), np.array([True])),
        (tensor(r'tensor_content: "\001\000\377\377"', 2, dtype="DT_INT16"), np.int16([1, -1])),
        (tensor("", 0, 3), np.zeros((0, 3), np.float32)),
    ],
)
def test_constants(text, expected):
    np.testing.assert_array_equal(array_of(parse_text(pb.TensorProto, text.encode())), expected, strict=True)


def test_what_the_tfjs_converter_fuses():
    window = {"strides": "list { i: [1, 1, 1, 1] }", "padding": 's: "VALID"'}
    weights = {
        "w": normal(1, 1, 3, 3),
        "d": normal(1, 1, 3, 1),
        "m": normal(3, 3),
        "bias": normal(3),
        "a": normal(1, 1, 3),
    }
    parts = [
        placeholder("x", 1, 2, 2, 3),
        *(node(name, "Const", dtype="type: DT_FLOAT") for name in weights),
        node(
            "c",
            "_FusedConv2D",
            "x",
            "w",
            "bias",
            "a",
            fused_ops='list { s: ["BiasAdd", "Prelu"] }',
            num_args="i: 2",
            **window,
        ),
        node("e", "FusedDepthwiseConv2dNative", "c", "d", fused_ops='list { s: ["NoOp", "Relu6"] }', **window),
        node("p", "Prelu", "x", "a"),
        placeholder("v", 2, 3),
        node(
            "f",
            "_FusedMatMul",
            "v",
            "m",
            "bias",
            fused_ops='list { s: ["BiasAdd", "LeakyRelu"] }',
            transpose_b="b: true",
        ),
    ]
    source = source_from_graph_def(parse_text(pb.GraphDef, "".join(parts).encode()), weights, FormatOptions())
    x, v, (w, d, m, bias, a) = normal(1, 2, 2, 3), normal(2, 3), weights.values()
    convolved, product = x @ w[0, 0] + bias, v @ m.T + bias
    expected = [
        np.clip(np.where(convolved > 0, convolved, convolved * a) * d[0, 0, :, 0], 0, 6),
        np.where(x > 0, x, x * a),
        np.maximum(product, 0.2 * product),
    ]
    assert_close(evaluate(build_graph(source, FormatOptions(outputs="e,p,f")), [x, v]), expected)


@pytest.mark.parametrize(
    "call", [node("y", "f", "x"), node("y", "Case", "first", "x", branches='list { func { name: "f" } }')]
)
def test_constants_from_outside_reach_into_functions(call):
    body = constant("f/c", "", 4).replace("node", "node_def") + node(
        "sum", "Add", "x", "f/c:output:0", field="node_def"
    )
    text = (
        X + constant("first", "int_val: 0", dtype="DT_INT32") + call + f"library {{ {function('f', body, 'sum:z:0')} }}"
    )
    graph_def, c = parse_text(pb.GraphDef, text.encode()), normal(4)
    assert_close(
        evaluate(
            build_graph(source_from_graph_def(graph_def, {"f/c": c}, FormatOptions()), FormatOptions()),
            [x := normal(2, 4)],
        ),
        [x + c],
    )
    with pytest.raises(InvalidModelError, match="no value"):
        build_graph(source_from_graph_def(graph_def, {"other": c}, FormatOptions()), FormatOptions())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_as_people_save_it(tmp_path, encoding):
    (tmp_path / "a gräph.txt").write_bytes(f"# gräph\n\n{SMALL}".replace("\n", "\r\n").encode(encoding))
    assert_close(
        evaluate(tensorferry.load(tmp_path / "a gräph.txt"), [x := normal(2, 4)]), [x * np.float32([1, 2, 2, 2])]
    )


def doubling(levels):
    def body(callee):
        return node("a", callee, "x", field="node_def") + node("b", callee, "a:y:0", field="node_def")

    functions = [function(f"f{level}", body(f"f{level + 1}"), "b:y:0") for level in range(levels)]
    return f"library {{ {' '.join(functions)} {function(f'f{levels}', '', 'x')} }}"


CALLS_ITSELF = function("f", node("a", "f", "x", field="node_def"), "a:y:0")
BAD = {
    "two nodes are called 'x'": X + SMALL,
    "cycle": X + node("y", "Add", "x", "z") + node("z", "Relu", "y"),
    "nothing produces 'gone'": X + node("y", "Relu", "gone"),
    "flaot_val": X + constant("y", "flaot_val: 1"),
    "above 8 GiB": X + constant("y", "float_val: 1", 10**6, 10**6),
    "3 bytes do not make": X + constant("y", 'tensor_content: "abc"', 2),
    "3 elements do not fit": X + constant("y", "float_val: [1, 2, 3]", 2),
    "novel=3 is not understood": X + node("y", "Relu", "x", novel="i: 3"),
    "novel is not understood": X + node("y", "Conv2D", "x", "x", novel="i: 3"),
    "fused operator Novel": SMALL.replace('"y"', '"z"')
    + node("y", "_FusedMatMul", "x", "x", fused_ops='list { s: "Novel" }', transpose_b="b: true"),
    "tensors": X + node("y", "Relu", "z:999999999999") + node("z", "Split", "x"),
    "'f' is missing": X + node("y", "PartitionedCall", "x", f='func { name: "f" }'),
    "call themselves": X + node("y", "f", "x") + f"library {{ {CALLS_ITSELF} }}",
    "more than 1,000,000 operators": X + node("y", "f0", "x") + doubling(40),
    "has no condition": X + node("y", "Enter", "x", frame_name='s: "loop"'),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_graphs(load, message):
    with pytest.raises((InvalidModelError, UnsupportedError), match=message):
        load(BAD[message], outputs="y")


def test_a_deep_graph_needs_no_deep_stack(load):
    chain = [node(f"n{i + 1}", "Identity", f"n{i}", f"^n{i}") for i in range(3000)]
    assert boundary(load(placeholder("n0", 1), *chain[::-1])) == [["n0"], ["n3000"]]


@pytest.mark.parametrize("target", ["graphdef", "savedmodel"])
def test_mutated_files_are_read_or_refused(tmp_path, target):
    graph = graph_of(
        lambda b, x: b.Softmax(b.MaxPool(b.Conv(x, normal(2, 1, 1, 1)), kernel_shape=(2, 2))), (1, 1, 4, 4)
    )
    tensorferry.save(graph, path := tmp_path / "model", target_format=target, verify=False)
    file, generator, refused = path / "saved_model.pb" if path.is_dir() else path, random.Random(0), 0
    sound = file.read_bytes()
    for _ in range(150):
        data = bytearray(sound[: generator.choice([None, None, generator.randrange(1, len(sound))])])
        data[generator.randrange(len(data))] = generator.randrange(256)
        file.unlink()
        file.write_bytes(data)
        try:
            tensorferry.load(path, source_format=target)
        except TensorferryError:
            refused += 1
    assert 50 < refused < 150


@pytest.mark.parametrize("size", [0, 3, 4, 9, 1000, 2**18 + 6])
def test_checksum(size):
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ 0x82F63B78 * (entry & 1) for entry in table]
    data, state = random.Random(size).randbytes(size), 0xFFFFFFFF
    for byte in data:
        state = table[state & 255 ^ byte] ^ state >> 8
    assert (crc32c(data), crc32c(b"123456789")) == (state ^ 0xFFFFFFFF, 0xE3069283)


def test_an_unknown_operator_can_be_a_remote_part(tmp_path):
    tf, source, x = tensorflow(), tmp_path / "source.pb", normal(1, 6)
    with tf.Graph().as_default() as graph:
        fed = tf.compat.v1.placeholder(x.dtype, x.shape, "x")
        tf.identity(tf.tanh(tf.math.bessel_i0e(tf.sigmoid(fed), name="odd")), "y")
    source.write_bytes(graph.as_graph_def(add_shapes=True).SerializeToString())
    parts = tensorferry.split(source, tmp_path / "parts", remote="BesselI0e").parts
    assert [part["remote"] for part in parts] == [False, True, False]
    (fed,), (result,) = parts[1]["inputs"], parts[1]["outputs"]
    got = run_graph(tmp_path / "parts" / parts[1]["file"], {fed["name"]: x}, [result["name"]])
    assert_close(got, [tf.math.bessel_i0e(x).numpy()])
    with pytest.raises(tensorferry.UnsupportedError, match="BesselI0e"):
        tensorferry.convert(source, tmp_path / "net.tflite")
