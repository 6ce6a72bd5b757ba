"""Threads, and weights in a file of their own."""

import ctypes
import subprocess

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.plan import threads
from tensorferry.execute.floating import FloatExecutor
from tensorferry.ir import Value

from support import assert_close, graph_of, need_program, normal
from support.c_code import RandomLayers, load_compiled, random_inputs
from support.transformers import encoder_block, random_attention


def mixed_layers(quantized):
    layers = RandomLayers(1, quantized)
    x = layers.input(1, 40, 30, 8)
    for layer in (layers.conv, layers.depthwise, layers.activation, layers.pool, layers.arithmetic, layers.dense):
        x = layer(x)
    if quantized:
        return layers.graph([x, layers.matmul(), layers.softmax()])
    wide = layers.b.Dense(layers.input(1, 64), normal(300, 64))
    block = encoder_block(layers.b, layers.input(1, 45, 32), heads=1)
    return layers.graph([x, wide, block, random_attention(layers), layers.matmul()])


@pytest.mark.parametrize("cpu", ["portable", "native"])
@pytest.mark.parametrize("kind", ["float", "int8", "int4-weights"])
def test_results_do_not_depend_on_the_threads(cpu, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_WORK", 1)
    graph, results = mixed_layers(kind == "int8"), []
    options = {"cpu": cpu, "verify": False, **({"quantize": kind} if kind == "int4-weights" else {})}
    for count in (1, 3):
        conversion = tensorferry.save(graph, tmp_path / "net.c", threads=count, **options)
        runtime = load_compiled(conversion, cpu)
        results.append(runtime.run(random_inputs(graph)))
    assert "OpenMP" in runtime.name and (tmp_path / "net.c").read_text().count("TF_ON_THREADS(3) for") > 5
    for alone, together in zip(*results, strict=True):
        np.testing.assert_array_equal(alone, together)


@pytest.mark.parametrize(("option", "wrong"), [("-O0", "ifdef"), ("", "ifndef")])
def test_the_level_of_optimization_in_cc_holds(option, wrong, tmp_path, monkeypatch):
    (tmp_path / "level.h").write_text(f"#{wrong} __OPTIMIZE__\n#error another level\n#endif\n")
    monkeypatch.setenv("CC", f"{need_program('gcc')} {option} -include {tmp_path / 'level.h'}")
    conversion = tensorferry.save(graph_of(lambda b, x: b.Relu(x), (1, 4)), tmp_path / "net.c")
    assert conversion.verification.target_runtime.startswith("C built by gcc")


def build(folder, *flags):
    command = [
        need_program("gcc"),
        "-O1",
        "-Wall",
        "-Werror",
        *flags,
        "-shared",
        "-fPIC",
        "net.c",
        "-o",
        "net.so",
        "-lm",
    ]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(folder / "net.so")
    library.net_input_0.restype = library.net_output_0.restype = ctypes.POINTER(ctypes.c_float)
    return library


def aligned(content):
    block = np.zeros(len(content) + 65, np.uint8)
    start = -block.ctypes.data % 64
    block[start : start + len(content)] = np.frombuffer(content, np.uint8)
    return block[start:]


def two_layers(seed=0):
    w = np.random.default_rng(seed).standard_normal((200, 200), np.float32) / 14
    return graph_of(lambda b, x: b.Dense(b.Relu(b.Dense(x, w)), w[:50], normal(50)), (16, 200))


def test_a_program_loads_the_weights_and_needs_no_openmp(tmp_path):
    graph, x = two_layers(), normal(16, 200)
    done = tensorferry.save(graph, tmp_path / "net.c", external_weights=True, threads=2)
    tensorferry.save(two_layers(1), tmp_path / "other.c", external_weights=True, verify=False)
    content, library = (tmp_path / "net.weights").read_bytes(), build(tmp_path)
    assert done.verification.status == "passed" and done.facts["weights_bytes"] == len(content) < 4.2 * 250 * 200
    assert (tmp_path / "net.c").stat().st_size < 30_000 and content[:16] == b"TFWEIGHT\1\0\0\0\0\0\0\0"
    arena, weights = aligned(bytes(done.facts["arena_bytes"])), aligned(content)

    def load(block, missing=0):
        return library.net_load(arena.ctypes, block.ctypes, ctypes.c_size_t(len(content) - missing))

    assert load(weights[1:]) == 1
    assert load(weights, missing=64) == load(aligned((tmp_path / "other.weights").read_bytes())) == 2
    assert load(weights) == 0
    library.net_init(arena.ctypes)
    np.ctypeslib.as_array(library.net_input_0(arena.ctypes), x.shape)[:] = x
    library.net_run(arena.ctypes)
    got = np.ctypeslib.as_array(library.net_output_0(arena.ctypes), (16, 50))
    assert_close([got], FloatExecutor(graph).run([x]), 1e-5)


def test_both_go_with_layers_that_are_fused_by_rows(tmp_path):
    def network(b, image):
        y = b.Relu(b.Conv(b.to_channels_first(image), normal(48, 8, 3, 3), pads=(1,) * 4))
        return b.to_channels_last(b.Add(b.Conv(y, normal(8, 48, 3, 3)), Value.constant(normal(1, 8, 30, 30))))

    options = {"rows": True, "threads": 2, "external_weights": True}
    done = tensorferry.save(graph_of(network, (1, 32, 32, 8)), tmp_path / "a b's.c", cpu="native", **options)
    assert done.verification.status == "passed" and "layers that are fused by rows run on one thread" in done.notes


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threads": 0}, "from 1 to"), ({"threads": 2, "cpu": "cortex-m4"}, "not for --cpu cortex-m4")],
)
def test_impossible_threads_are_refused(options, message, tmp_path):
    with pytest.raises(tensorferry.UsageError, match=message):
        tensorferry.save(two_layers(), tmp_path / "net.c", **options)


@pytest.mark.parametrize(
    ("scheme", "cpu", "is_slow"), [("uint8", "cortex-m4", True), ("int8", "cortex-m4", False), ("uint8", "avx2", False)]
)
def test_a_note_says_where_weights_with_a_zero_point_are_slow(scheme, cpu, is_slow, tmp_path):
    graph = graph_of(lambda b, x: b.Dense(x, normal(8, 16) + 1), (1, 16))
    done = tensorferry.save(
        graph, tmp_path / "net.c", cpu=cpu, verify=False, quantize=scheme, calibration=normal(9, 16)
    )
    assert any("zero point" in note for note in done.notes) == is_slow


def test_the_summary_names_a_much_faster_cpu(tmp_path):
    summaries = [
        str(tensorferry.save(two_layers(), tmp_path / "net.c", cpu=cpu, verify=False)) for cpu in ("portable", "avx2")
    ]
    assert ["would be much faster" in summary for summary in summaries] == [True, False]
