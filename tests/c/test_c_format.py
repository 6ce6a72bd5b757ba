"""The two files, as a user meets them."""

import re
import subprocess

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.emit import calls, library
from tensorferry.codegen.emit.library import KERNELS
from tensorferry.codegen.run.toolchain import output_of
from tensorferry.ir import Builder, Graph, Quantization, State, Value

from support import command, graph_of, need_program, normal
from support.c_code import SANITIZERS, WARNINGS, RandomLayers, assert_matches_executor, load_compiled


def small_cnn(quantized=True):
    layers = RandomLayers(5, quantized, like_tflite=True)
    x = layers.pool(layers.arithmetic(layers.depthwise(layers.conv(layers.input(1, 12, 12, 3)))))
    return layers.graph([layers.softmax(layers.dense(layers.activation(layers.mean(x), "Tanh")))])


@pytest.fixture
def model(tmp_path):
    tensorferry.save(small_cnn(), tmp_path / "model.tflite", verify=False)
    return tmp_path / "model.tflite"


def test_the_check_compiles_and_runs_the_code(model, tmp_path):
    need_program("cc")
    told = command("convert", model, tmp_path / "net.c", "--json").json
    assert told["verification"]["method"].startswith("bit for bit")
    assert f"#define NET_ARENA_BYTES {told['arena_bytes']}\n" in (tmp_path / "net.h").read_text()


def test_without_a_compiler_the_summary_says_so(model, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    done = command("convert", model, tmp_path / "net.c")
    assert done.status == 0 and "the C writer went unchecked: no C compiler" in done.out


def test_wrong_code_fails_the_check(model, tmp_path, monkeypatch):
    need_program("cc")
    right = library._read
    monkeypatch.setattr(library, "_read", lambda file: right(file).replace("+ r->y_zero;", "- r->y_zero;"))
    assert command("convert", model, tmp_path / "net.c").status == 3
    assert not (tmp_path / "net.c").exists()


@pytest.mark.parametrize(
    ("flag", "blame"), [("--max-ram", "are in use while it runs"), ("--max-flash", "of constants")]
)
def test_limits_name_the_layer(model, tmp_path, flag, blame):
    told = command("convert", model, tmp_path / "fits.c", "--json", "--no-verify").json
    needed = told["arena_bytes" if flag == "--max-ram" else "constant_bytes"]
    assert command("convert", model, tmp_path / "fits.c", "--no-verify", flag, needed).status == 0
    done = command("convert", model, tmp_path / "net.c", flag, needed - 1)
    assert done.status == 1 and re.search(rf"\n  \w+ '.*': [\d,]+ bytes {blame}", done.err)
    assert not (tmp_path / "net.h").exists()


@pytest.mark.parametrize("target", ["-mcpu=cortex-m0plus", "-mcpu=cortex-m4"])
def test_a_quantized_model_needs_no_floats_no_heap_and_no_globals(tmp_path, target):
    tensorferry.save(small_cnn(), tmp_path / "net.c", verify=False)
    flags = [target, "-mthumb", "-Os", "-std=c99", "-pedantic", *WARNINGS.split()]
    output_of([need_program("arm-none-eabi-gcc"), *flags, "-c", tmp_path / "net.c", "-o", tmp_path / "net.o"])
    symbols = [line.split()[-2:] for line in output_of(["arm-none-eabi-nm", tmp_path / "net.o"]).decode().splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")
    assert all(
        re.match(r"mem(cpy|set)|__aeabi_(u?idiv|lmul)|__gnu_thumb", name) for kind, name in symbols if kind == "U"
    )


def test_only_what_is_used_is_emitted(tmp_path):
    tensorferry.save(graph_of(lambda b, x: b.Tanh(x), (2, 3)), tmp_path / "net.c", verify=False)
    text = (tmp_path / "net.c").read_text()
    assert "tanhf" in text and not re.search("expf|window|rescale", text)


def test_two_models_link_into_one_cpp_program(tmp_path):
    for name, factor in (("first", 2), ("2nd-net", 5)):
        tensorferry.save(graph_of(lambda b, x, k=factor: b.Mul(x, k), (1,)), tmp_path / f"{name}.c", verify=False)
    (tmp_path / "main.cpp").write_text(
        """#include "first.h"
        #include "2nd-net.h"
        alignas(FIRST_ARENA_ALIGNMENT) static char a[FIRST_ARENA_BYTES], b[NET_2ND_NET_ARENA_BYTES];
        int main() {
            first_init(a), net_2nd_net_init(b);
            *first_input_0(a) = 3, first_run(a);
            *net_2nd_net_input_0(b) = *first_output_0(a), net_2nd_net_run(b);
            return (int)*net_2nd_net_output_0(b);
        }"""
    )
    sources = ["main.cpp", "first.c", "-xc", "2nd-net.c"]
    subprocess.run([need_program("g++"), *WARNINGS.split(), *sources, "-o", "both"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "both"], check=False).returncode == 30


@pytest.mark.parametrize("name", ["*/ injected /*", "a\n#error injected", "??/", "x\\", "/*", "ü\0"])
def test_names_stay_in_their_comments(tmp_path, monkeypatch, name):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS}")
    graph = graph_of(lambda b, x: b.Add(x, normal(3)), (3,))
    graph.inputs[0].name, graph.nodes[0].name = name, name
    assert_matches_executor(graph, tmp_path, calls=1)


def test_a_file_name_that_cannot_be_included_is_refused(model, tmp_path):
    assert command("convert", model, tmp_path / 'a"b.c').status == 2
    assert command("convert", model, tmp_path / "net.h", "--to", "c").status == 2


def test_no_kernel_has_a_name_that_a_model_could_get():
    names = re.findall(r"\b(\w+)\(", "".join(path.read_text() for path in KERNELS.rglob("*.[ch]")))
    assert [name for name in names if re.search(r"_(init|run|(in|out)put_\d+)$", name)] == []


def test_long_arrays_as_strings(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS} -pedantic")
    monkeypatch.setattr(calls, "_MOST_NUMBERS", 0)
    assert_matches_executor(graph_of(lambda b, x: b.Dense(x, normal(50, 40)), (2, 40)), tmp_path)
    assert ".numbers" in (tmp_path / "net.c").read_text()


def test_state_lives_in_the_arena_and_an_output_may_be_its_old_value(tmp_path):
    b, x, total = Builder(), Value("x", shape=(2,)), Value("total", shape=(2,))
    graph = Graph([x], [b.Reshape(total, [1, 2])], [State(total, b.Add(total, x), np.float32([1, 2]))])
    runtime = load_compiled(tensorferry.save(graph, tmp_path / "net.c"))
    assert [runtime.run([np.float32([10, 20])])[0].tolist() for _ in range(3)] == [[[1, 2]], [[11, 22]], [[21, 42]]]
    runtime.reset()
    assert runtime.run([np.float32([0, 0])])[0].tolist() == [[1, 2]]


@pytest.mark.parametrize("cpu", ["portable", "native"])
def test_a_uint8_model_keeps_its_types_and_needs_no_floats(tmp_path, cpu):
    need_program("cc")
    b, random = Builder(), np.random.default_rng(0)
    x = y = Value("x", shape=(1, 6, 9, 9), quant=Quantization(0.02, 120, "uint8"))
    for group, zero in ((1, 141), (6, 97)):
        stored = random.integers(0, 256, (6, 6 // group, 3, 3), np.uint8)
        w = Value.constant(stored, quant=Quantization(0.003, zero, "uint8"))
        y = b.stored_as(b.Conv(y, w, normal(6), group=group, pads=(1, 1, 1, 1)), Quantization(0.05, 130, "uint8"))
    done = tensorferry.save(Graph([x], [y]), tmp_path / "net.c", cpu=cpu)
    assert done.verification.method.startswith("bit for bit") and done.verification.steps <= 1
    assert [entry["dtype"] for entry in (*done.inputs, *done.outputs)] == ["uint8", "uint8"]


def test_what_has_no_integer_kernel_runs_in_float_with_a_note(tmp_path):
    layers = RandomLayers(6)
    y = layers.finish(layers.b.Div(layers.input(3, 4), layers.b.Exp(layers.input(3, 4))), activation=False)
    assert "run in float" in tensorferry.save(layers.graph([y]), tmp_path / "net.c").notes[0]


def test_a_shape_that_depends_on_the_data_is_refused(tmp_path):
    with pytest.raises(tensorferry.UnsupportedError, match="known only as the model runs"):
        tensorferry.save(graph_of(lambda b, x: b.NonZero(x), (4,)), tmp_path / "net.c")


def other_operators(b, x, v):
    ints, positive = b.cast(b.Mul(x, 9), "int32"), b.Add(b.Abs(x), 1)
    functions = "Atan Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid Mish Neg Round Selu Sin Softplus Softsign Swish"
    return [
        *(b.add(op, [x])[0] for op in functions.split()),
        *(b.add(op, [positive])[0] for op in ("Log", "Reciprocal", "Sqrt")),
        b.Pow(positive, 1.5),
        b.Where(b.Or(b.Less(x, 0), b.Not(b.Equal(ints, 3))), x, 2.0),
        b.Mod(ints, -7),
        b.Div(ints, b.cast(b.Mul(positive, -1), "int32")),
        b.ReduceMax(x, [1, 3]),
        b.ReduceSum(ints, [2]),
        b.ArgMin(ints, axis=2, select_last_index=1),
        *b.add("TopK", [x, [2]], {"axis": 1}, 2),
        b.Gather(x, b.ArgMax(v, axis=0, keepdims=0), axis=3),
        b.Pad(x, [0, 1, 0, 2, 0, 0, 3, 1], 1.5),
        b.Pad(x, [0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
        b.slice(x, {1: slice(None, None, -2), 3: slice(1, 4)}),
        b.Concat(x, positive, axis=2),
        b.Tile(v, [3]),
        b.DepthToSpace(x, blocksize=2),
        b.SpaceToDepth(x, blocksize=2),
        b.LRN(x, size=3),
        b.Resize(x, None, None, [1, 4, 9, 5], mode="linear"),
        b.Resize(x, None, None, [1, 4, 12, 12], mode="nearest"),
        b.Conv(x, normal(6, 2, 3, 3), group=2),
        b.Conv(b.Reshape(x, [1, 2, 2, 6, 6]), normal(3, 2, 2, 3, 3), normal(3), pads=(1, 0, 1, 1, 0, 1)),
        b.ConvTranspose(x, normal(4, 3, 3, 3), normal(3), strides=(2, 3), pads=(1, 0, 1, 2), output_padding=(1, 2)),
        b.Conv(x, b.Reshape(positive, [6, 4, 2, 3]), v, pads=(1, 0, 0, 2), strides=(2, 1), dilations=(1, 2)),
        b.Conv(x, b.Reshape(positive, [8, 1, 3, 6]), group=4),
        b.Softmax(x, axis=1),
        b.LayerNormalization(x, normal(6), normal(6, seed=1)),
        b.LSTM(b.Reshape(x, [4, 2, 18]), normal(1, 20, 18), normal(1, 20, 5), hidden_size=5),
    ]


def test_other_operators(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS} {SANITIZERS}")
    assert_matches_executor(graph_of(other_operators, (1, 4, 6, 6), (6,)), tmp_path)
