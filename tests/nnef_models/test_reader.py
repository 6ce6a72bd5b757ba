import io
import random
import struct
import tarfile

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.nnef.reads import COMPOUND
from tensorferry.formats.nnef.tensors import read_tensor

from support import assert_close, evaluate, normal
from support.nnef_models import nnef_model, run_khronos

IMAGE = (2, 4, 6, 6)
VARIABLES = {
    "w": normal(4, 2, 3, 2),
    "full": normal(4, 3, 3, 3),
    "planes": normal(8, 1, 3, 3),
    "points": normal(3, 8, 1, 1),
    "c": normal(1, 4),
    "six": normal(1, 6),
    "rows": normal(2),
    "m": normal(6, 144),
    "at": np.int32([[5, 0], [2, 2]]),
}
LOWERED = [*COMPOUND, "batch_normalization", "clamp", "local_response_normalization", "nearest_upsample", "prelu"]
EXTENDED = "extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;"

BODIES = [
    *(f"y = {op}(x0);" for op in ("gelu", "silu", "selu", "softplus", "round", "sign", "rcp", "rsqr", "sqr", "atan")),
    *(f"y = {op}(x0, c);" for op in ("add", "sub", "div", "min", "prelu", "ge", "ne")),
    *(f"y = {op}_reduce(x0, axes = [1, 3]);" for op in ("sum", "mean", "max", "min")),
    *(f"y = {op}_normalization(x0, axes = [1], bias = 0.1);" for op in ("l1", "l2")),
    *(f"y = local_{op}_normalization(x0, size = [1, 1, 3, 2]);" for op in ("mean", "variance", "contrast", "response")),
    *(f"y = {op}sample(x0, factor = [2, 3]);" for op in ("nearest_down", "area_down", "nearest_up")),
    *(
        f"y = pad(x0, padding = [(0, 0), (1, 0), (2, 1), (0, 3)], border = '{border}', value = 2.0);"
        for border in ("constant", "replicate", "reflect", "reflect-even")
    ),
    *(
        f"y = {op}(x0, size = {size}, border = '{border}', stride = [1, 1, 2, 1]{more});"
        for op in ("max_pool", "avg_pool", "box")
        for border in ("constant", "ignore")
        for size, more in (([1, 1, 3, 2], ""), ([1, 3, 1, 1], ""), ([1, 1, 2, 2], ", dilation = [1, 1, 1, 3]"))
    ),
    *(
        f"y = multilinear_upsample(x0, factor = [2, 2], method = '{method}', border = '{border}');"
        for method in ("symmetric", "asymmetric")
        for border in ("constant", "replicate")
    ),
    "y = mul(rows, x0);",
    "y = elu(x0, alpha = 0.5);",
    "y = clamp(x0, c, 0.5);",
    "p = gt(x0, 0.0); q = any_reduce(p, axes = [1]); y = select(q, c, x0);",
    "k = constant(shape = [1, 4], value = [1.0, 2.0, 3.0, 4.0]); y = mul(x0, k);",
    "i = argmin_reduce(x0, axes = [2]); y = cast<scalar>(i);",
    "v = sqr(c); y = batch_normalization(x0, c, v, c, v, epsilon = 0.1);",
    "v = sqr(c); y = batch_normalization(x0, c, v, 0.0, 1.0, epsilon = 0.1);",
    "y = local_response_normalization(x0, size = [1, 3, 1, 1], alpha = 0.3, beta = 0.75, bias = 2.0);",
    "y = conv(x0, w, c, groups = 2, stride = [2, 1]);",
    "y = conv(x0, planes, groups = 0, dilation = [2, 1], padding = [(1, 0), (-1, 2)]);",
    "y = separable_conv(x0, planes, points);",
    "y = deconv(x0, full, stride = [2, 2]);",
    "y = deconv(x0, w, c, groups = 2, stride = [2, 3], padding = [(1, 0), (0, 1)]);",
    "y = deconv(x0, full, stride = [2, 2], padding = [(1, 1), (1, 1)], output_shape = [2, 3, 12, 11]);",
    "y = debox(x0, size = [1, 1, 3, 2], stride = [1, 1, 2, 2]);",
    "y = rms_pool(x0, size = [1, 1, 2, 2]);",
    "f = reshape(x0, shape = [0, -1]); y = linear(f, m, six);",
    "y = matmul(x0, x0, transposeA = true);",
    "y = softmax(x0, axes = [2]);",
    "y = reshape(x0, shape = [3, -1], axis_start = 1, axis_count = 2);",
    "y = transpose(x0, axes = [1, 0]);",
    "[a, z] = split(x0, axis = 2, ratios = [1, 2]); y = concat([z, a], axis = 2);",
    "[a, z] = unstack(x0, axis = 0); y = stack([z, a], axis = 1);",
    "y = slice(x0, axes = [1, 3], begin = [1, -4], end = [0, -1]);",
    "y = slice(x0, axes = [2, 3], begin = [5, 1], end = [0, 6], stride = [-2, 2]);",
    "a = unsqueeze(x0, axes = [0, 3]); y = squeeze(a, axes = [0]);",
    "y = tile(x0, repeats = [1, 2, 1, 1]);",
    "y = gather(x0, at, axis = 2);",
]


@pytest.mark.parametrize("body", BODIES)
def test_operation_as_khronos_runs_it(tmp_path, body):
    used = {
        name: array for name, array in VARIABLES.items() if name in body.translate(str.maketrans("(,)", "   ")).split()
    }
    path, x = nnef_model(tmp_path, body, IMAGE, **used), normal(*IMAGE)
    assert_close(evaluate(tensorferry.load(path), [x]), run_khronos(path, [x], LOWERED))
    # Where tract departs from the standard, it must not be the judge.
    assert tensorferry.convert(path, tmp_path / "net.onnx").verification.status == "passed"


@pytest.mark.parametrize("border", ["reflect", "reflect-even", "replicate"])
@pytest.mark.parametrize(
    "call", ["conv({}, w, groups = 2, padding = {})", "avg_pool({}, size = [1, 1, 3, 2], padding = {})"]
)
def test_a_border_is_padding(tmp_path, call, border):
    padding, x = [(0, 0), (0, 0), (2, 1), (1, 2)], normal(*IMAGE)
    own = padding[2 * call.startswith("conv") :]
    body = f"y = {call.format('x0', own)[:-1]}, border = '{border}');"
    spelled = f"p = pad(x0, padding = {padding}, border = '{border}'); y = {call.format('p', [(0, 0)] * len(own))};"
    (other := tmp_path / "other").mkdir()
    expected = run_khronos(nnef_model(other, spelled, IMAGE, w=VARIABLES["w"]), [x])
    tensorferry.convert(nnef_model(tmp_path, body, IMAGE, w=VARIABLES["w"]), tmp_path / "net.onnx")
    assert_close(evaluate(tensorferry.load(tmp_path / "net.onnx"), [x]), expected)


def test_indices_count_within_the_window(tmp_path):
    window, x = "size = [1, 1, 2, 3], stride = [1, 1, 2, 3]", normal(*IMAGE)
    body = f"m, i = max_pool_with_index(x0, {window}); s = sample(x0, i, {window}); y = desample(m, i, {window});"
    cells = x.reshape(2, 4, 3, 2, 2, 3).swapaxes(3, 4).reshape(2, 4, 3, 2, 6)
    back = np.where(x == cells.max(-1).repeat(2, 2).repeat(3, 3), x, 0)
    graph = tensorferry.load(nnef_model(tmp_path, body, IMAGE, outputs="i, s, y"))
    assert_close(evaluate(graph, [x]), [cells.argmax(-1).astype(np.int32), cells.max(-1), back])


def test_fragments_and_expressions(tmp_path):
    head = f"""{EXTENDED}
    fragment power(x: tensor<scalar>, n: integer) -> (y: tensor<scalar>)
    {{ y = x * power(x, n = n - 1) if n > 1 else x; }}
    fragment gated(x: tensor<scalar>) -> (y: tensor<scalar>) {{ y = sigmoid(x) * power(x, n = 3) + 1.0; }}"""
    path, x = nnef_model(tmp_path, "y = -gated(x0);", IMAGE, head=head), normal(*IMAGE)
    assert_close(evaluate(tensorferry.load(path), [x]), [-(x**3 / (1 + np.exp(-x)) + 1)])
    assert tensorferry.convert(path, tmp_path / "net.onnx").verification.status == "passed"


def test_an_operation_without_a_definition_is_refused_with_a_hint(tmp_path):
    head = f"{EXTENDED} fragment mine(x: tensor<scalar>) -> (y: tensor<scalar>);"
    with pytest.raises(UnsupportedError, match=r"(?s)mine 'y'.*--outputs r"):
        tensorferry.load(nnef_model(tmp_path, "r = relu(x0); y = mine(r);", IMAGE, head=head))


def test_graph_quant(tmp_path):
    quant = """
    "w": zero_point_linear_quantize(zero_point = [0, 0], scale = [0.5, 0.25],
        bits = 8, signed = true, symmetric = true);
    "b": linear_quantize(min = -1.0, max = 1.55, bits = 8);
    "y": min_max_linear_quantize(min = -1.0, max = 2.0, bits = 3, signed = false, symmetric = false);"""
    w, bias, x = np.int8([[1, -2, 3], [4, 0, -1]]), np.uint8([[100, 150]]), normal(5, 3)
    graph = tensorferry.load(nnef_model(tmp_path, "y = linear(x0, w, b);", x.shape, quant=quant, w=w, b=bias))
    exact = x @ (w * [[0.5], [0.25]]).T + [0, 0.5]
    assert_close(evaluate(graph, [x]), [np.float32(np.round((exact.clip(-1, 2) + 1) * 7 / 3) * 3 / 7 - 1)])
    assert graph["w"].quant.axis == 0


def test_items_of_four_bits():
    header = struct.pack("<2sBBII8III76x", b"\x4e\xef", 1, 0, 2, 1, 3, *[0] * 7, 4, 3)
    assert read_tensor(memoryview(header + b"\x7f\x80"), "w.dat").tolist() == [7, -1, -8]


@pytest.fixture
def model(tmp_path):
    return nnef_model(tmp_path, "y = add(x0, c);", IMAGE, c=VARIABLES["c"])


def archive_of(model, *entries):
    with tarfile.open(path := model.with_name("model.tgz"), "w:gz") as archive:
        archive.add(model, "./inner")
        for entry in entries:
            archive.addfile(entry, io.BytesIO())
    return path


def test_archives_and_the_text_itself_are_recognised(model):
    text = model / "graph.nnef"
    text.write_bytes(("# é\n" + text.read_text()).replace("\n", "\r\n").encode("utf-16"))
    for path in (model, text, archive_of(model)):
        verification = tensorferry.convert(path, model.with_name("net.onnx")).verification
        assert verification.source_runtime.startswith("tract")


@pytest.mark.parametrize(
    ("name", "kind"), [("../out.dat", tarfile.REGTYPE), ("/out.dat", b"0"), ("a.dat", tarfile.SYMTYPE)]
)
def test_an_archive_cannot_lead_outside(model, name, kind):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = kind, str(model / "c.dat")
    with pytest.raises(InvalidModelError, match="outside"):
        tensorferry.load(archive_of(model, entry))


@pytest.mark.parametrize(("kind", "message"), [(tarfile.REGTYPE, "GiB"), (tarfile.GNUTYPE_LONGNAME, "damaged")])
def test_an_archive_that_declares_too_much(tmp_path, kind, message):
    entry = tarfile.TarInfo("graph.nnef")
    entry.type, entry.size = kind, 2**40
    (tmp_path / "model.tar").write_bytes(entry.tobuf(tarfile.GNU_FORMAT))
    with pytest.raises(InvalidModelError, match=message):
        tensorferry.load(tmp_path / "model.tar")


def test_a_cut_archive(model):
    path = archive_of(model)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InvalidModelError, match="cut short"):
        tensorferry.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label = 'c'", "label = '../c'", "outside its folder"),
        ("label = 'c'", "label = 'd'", "d.dat is missing"),
        ("[1, 4]", "[4, 1]", "c.dat is 1x4"),
        ("[2, 4, 6, 6]", "[99999, 99999, 99999]", "GiB"),
        ("[2, 4, 6, 6]", "[" * 99999, "nested"),
        ("add(x0, c)", "add(x0, y)", "graph.nnef"),
        ("add(x0, c)", "constant(shape = [99999, 99999], value = [0.0])", "GiB"),
        (
            "graph g",
            f"{EXTENDED} fragment f(x: integer) -> (y: integer) {{ y = f(x = x); }} graph g",
            "recurse",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_damage_is_named(model, old, new, message):
    text = (model / "graph.nnef").read_text().replace(old, new)
    text = text.replace("add(x0, c)", "softmax(x0, axes = [f(x = 1)])") if "fragment" in new else text
    (model / "graph.nnef").write_text(text)
    with pytest.raises(InvalidModelError, match=message):
        tensorferry.load(model)


def test_a_cut_tensor(model):
    (model / "c.dat").write_bytes((model / "c.dat").read_bytes()[:-1])
    with pytest.raises(InvalidModelError, match=r"c\.dat is cut short"):
        tensorferry.load(model)


def test_mutated_models_fail_cleanly(tmp_path):
    rng, refused = random.Random(0), 0
    path = nnef_model(tmp_path, "BODY", IMAGE, **VARIABLES)
    frame = (path / "graph.nnef").read_text()
    for body in BODIES * 3:
        places = [at for at, letter in enumerate(body) if letter in "0123456789[(,"]
        at, word = rng.choice(places), rng.choice(["0", "-1", "7", "999999", "9" * 12, "", "1.5", "[]", "x0", "1, 1"])
        (path / "graph.nnef").write_text(frame.replace("BODY", body[:at] + word + body[at + 1 :]))
        try:
            tensorferry.load(path)
        except TensorferryError:
            refused += 1
    assert refused > len(BODIES)
