"""Layers fused by rows give what they give whole, in less memory."""

import re

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.fusion.group import Group
from tensorferry.codegen.run.toolchain import output_of

from support import command, graph_of, need_program, normal
from support.c_code import SANITIZERS, WARNINGS, assert_matches_executor, load_compiled, random_inputs
from support.fused_graphs import RandomNetwork


def saved(graph, folder, **options):
    return tensorferry.save(graph, folder / "net.c", verify=False, **options)


def arena_of(graph, folder, **options):
    return saved(graph, folder, **options).facts["arena_bytes"]


def filtered(layers, x, pads=(1, 1, 1, 1), stride=1):
    w, bias, scale = layers.weights(x, (x.size(3), 1, 3, 3))
    window = {"group": x.size(3), "pads": pads, "strides": (stride, stride)}
    return layers.finish(layers._on_image("Conv", x, w, bias, **window), scale)


def inverted_residuals(blocks=2):
    layers = RandomNetwork(0)
    x = layers.same_size(layers.input(1, 32, 32, 3), 8, kernel=3)
    for _ in range(blocks):
        wide = filtered(layers, layers.same_size(x, 48, kernel=1))
        x = layers.finish(layers.b.Add(x, layers.same_size(wide, 8, kernel=1)), 0.1)
    return layers.graph([layers.finish(layers.b.ReduceMean(x, [1, 2]), 0.03, activation=False)])


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_and_budgets_against_the_unfused_program(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS} {SANITIZERS}")
    graph, options = RandomNetwork(seed, quantized=seed % 3 > 0).network(6), {"rows": True} if seed % 2 else {}
    samples, whole = [random_inputs(graph, number) for number in range(2)], saved(graph, tmp_path)
    expected = load_compiled(whole).run_from_start(samples)
    least = arena_of(graph, tmp_path, max_ram="least", **options)
    budget = least + int(max(whole.facts["arena_bytes"] - least, 0) * np.random.default_rng(seed).random() ** 4)
    fused = saved(graph, tmp_path, max_ram=budget, **options)
    assert fused.facts["arena_bytes"] <= budget
    for wanted, got in zip(expected, load_compiled(fused).run_from_start(samples), strict=True):
        for theirs, ours in zip(wanted, got, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0 if graph.is_quantized else 1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("cpu", "quantized", "seed"),
    [
        *((cpu, quantized, 3) for cpu in ("avx2", "avx512-vnni", "neon") for quantized in (True, False)),
        *((cpu, True, seed) for cpu in ("neon-dot", "cortex-m4", "cortex-m55") for seed in (6, 24)),
        ("cortex-m4", False, 21),
    ],
)
def test_every_processor(cpu, quantized, seed, tmp_path):
    graph = RandomNetwork(seed, quantized).network(6)
    fused = assert_matches_executor(graph, tmp_path, cpu, calls=2, max_ram="least", rows=seed % 2 == 0)
    assert sum(len(group["layers"]) for group in fused.facts["fusion"]["groups"]) >= 4


@pytest.mark.parametrize(
    "block", ["residual", "grouped", "split", "hourglass", "transposed", "shuffled", "scaled", "padded", "pool"]
)
def test_each_kind_of_block_needs_only_rows(block, tmp_path):
    layers = RandomNetwork(1)
    x = layers.same_size(getattr(layers, block)(layers.same_size(layers.input(1, 200, 8, 3), 8)))
    graph = layers.graph([layers.finish(layers.b.ReduceMean(x, [1, 2]), 0.03, activation=False)])
    assert assert_matches_executor(graph, tmp_path, calls=1, rows=True).facts["arena_bytes"] < 200 * 8 * 3


@pytest.mark.parametrize(("cpu", "join"), [("portable", "Mul"), ("native", "Add"), ("cortex-m55", "Mul")])
def test_a_gate_and_its_product_stay_one_table(cpu, join, tmp_path):
    layers = RandomNetwork(1)
    x = layers.input(1, 200, 7, 3)
    for gate in ("Sigmoid", "Tanh"):
        x = layers.same_size(x, 5)
        x = layers.finish(layers.b.add(join, [layers.activation(x, gate), x])[0], 0.05, activation=False)
    graph = layers.graph([layers.finish(layers.b.ReduceMean(x, [1, 2]), 0.03, activation=False)])
    facts = assert_matches_executor(graph, tmp_path, cpu, calls=2, rows=True).facts
    (group,) = facts["fusion"]["groups"]
    assert facts["arena_bytes"] < 200 * 7 * 3 and len(group["layers"]) == 6


def test_a_signal_goes_by_its_steps(tmp_path):
    def layers(b, x):
        x = b.Relu(b.Conv(b.to_channels_first(x), normal(32, 2, 5), pads=(4, 0)))
        return b.ReduceMax(b.Conv(x, normal(16, 32, 3) / 9, strides=(2,), dilations=(2,)), [2])

    fused = assert_matches_executor(graph_of(layers, (1, 500, 2)), tmp_path, max_ram="least")
    assert fused.facts["arena_bytes"] < 2 * 4 * 500 * 2


@pytest.mark.parametrize(
    ("cpu", "kind"),
    [("portable", "float"), ("native", "int8"), ("cortex-m4", "int8"), ("portable", "16x8"), ("cortex-m55", "16x8")],
)
def test_an_expansion_is_recomputed_only_when_that_is_needed(cpu, kind, tmp_path):
    layers = RandomNetwork(0, quantized=kind != "float", wide=kind == "16x8")
    x = layers.same_size(layers.input(1, 45, 96, 1), 4, kernel=3)
    for function, pads in ((layers.activation, (0, 0, 1, 1)), (lambda x: x, (1, 1, 1, 1))):
        x = layers.same_size(filtered(layers, function(layers.same_size(x, 96, kernel=1)), pads, 2), 8, kernel=3)
    graph = layers.graph([x])
    plain = saved(graph, tmp_path, cpu=cpu, rows=True, prune_channels=False)
    assert "spread" not in (tmp_path / "net.c").read_text()
    least = assert_matches_executor(graph, tmp_path, cpu, calls=1, rows=True, max_ram="least", prune_channels=False)
    assert "spread" in (tmp_path / "net.c").read_text()
    assert least.facts["arena_bytes"] < 0.8 * plain.facts["arena_bytes"]


def test_it_fuses_just_enough(tmp_path):
    graph = inverted_residuals()
    whole, text = arena_of(graph, tmp_path), (tmp_path / "net.c").read_text()
    assert "fusion" not in saved(graph, tmp_path, max_ram=whole).facts and (tmp_path / "net.c").read_text() == text
    curve = saved(graph, tmp_path, max_ram="least").facts["fusion"]["trade_off"]
    sizes, works = ([choice[key] for choice in curve] for key in ("arena_bytes", "work"))
    assert len(curve) > 2 and sizes == sorted(sizes) and works == sorted(works, reverse=True)
    assert (sizes[-1], works[-1]) == (whole, 1)
    assert [arena_of(graph, tmp_path, max_ram=size) for size in sizes] == sizes


def test_the_error_gives_the_least_that_fits_and_the_layer_to_blame(tmp_path):
    def excited(b, x):
        x = b.Conv(b.to_channels_first(x), normal(16, 3, 3, 3))
        b.name = "squeeze"
        return b.GlobalMaxPool(b.Mul(x, b.Sigmoid(b.GlobalAveragePool(x))))

    graph = graph_of(excited, (1, 22, 22, 3))
    with pytest.raises(tensorferry.UnsupportedError) as caught:
        saved(graph, tmp_path, max_ram=20_000)
    least = int(re.findall(r"--max-ram (\d+) fits", caught.value.hint)[0])
    assert f"at least {least:,} bytes" in caught.value.message and arena_of(graph, tmp_path, max_ram=least) == least
    assert any("25,600" in problem and "'squeeze'" in problem for problem in caught.value.problems)


def test_the_search_takes_time_in_proportion_to_the_depth_or_its_square(tmp_path, monkeypatch):
    counts, extended = [], Group.extended
    monkeypatch.setattr(Group, "extended", lambda *given: counts.append(1) or extended(*given))
    efforts = []
    for blocks in (4, 12):
        saved(inverted_residuals(blocks), tmp_path, max_ram="least")
        efforts.append(len(counts))
        counts.clear()
    assert efforts[1] < 9 * efforts[0]


CAMERA = """
#include <stdio.h>
#include <string.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGNMENT) char arena[NET_ARENA_BYTES];
static void frame(int rows, int shade) {
    for (int row = 0; row < rows; row++) {
        memset(net_row(arena), shade + row, NET_ROW_ELEMENTS);
        if (net_push(arena)) printf("%d:", row), fwrite(net_output_0(arena), 1, NET_OUTPUT_0_ELEMENTS, stdout);
    }
}
int main(void) {
    net_init(arena), frame(NET_ROWS, 1), frame(NET_ROWS, -50), frame(7, 90);
    net_init(arena), frame(NET_ROWS, 1);
}
"""


def test_a_program_pushes_frames_and_starts_anew_after_a_broken_one(tmp_path):
    graph = inverted_residuals()
    runtime = load_compiled(saved(graph, tmp_path))
    images = [np.broadcast_to(np.arange(shade, shade + 32)[:, None, None], (1, 32, 32, 3)) for shade in (1, -50, 1)]
    expected = b"".join(b"31:" + runtime.run([image])[0].tobytes() for image in images)
    saved(graph, tmp_path, rows=True)
    assert not re.search(r"net_run|net_input_0\(", (tmp_path / "net.h").read_text())
    (tmp_path / "main.c").write_text(CAMERA)
    sources = [tmp_path / "main.c", tmp_path / "net.c"]
    output_of([need_program("gcc"), *WARNINGS.split(), *sources, "-o", tmp_path / "camera"])
    assert output_of([tmp_path / "camera"]) == expected


def test_rows_of_a_channels_first_model_with_a_second_input(tmp_path):
    def layers(b, x, gain):
        return b.GlobalAveragePool(b.Relu(b.Mul(b.Conv(x, normal(8, 3, 3, 3)), b.Exp(gain))))

    conversion = tensorferry.save(graph_of(layers, (1, 3, 400, 10), (1, 8, 1, 1)), tmp_path / "net.c", rows=True)
    assert conversion.verification.status == "passed" and conversion.inputs[0]["shape"] == [1, 400, 10, 3]
    assert conversion.facts["arena_bytes"] < 4 * 400 * 10 * 3 / 2


def test_rows_that_cannot_save_memory_or_cannot_be(tmp_path):
    flat = graph_of(lambda b, x: b.Dense(b.reshape(x, (1, 48)), normal(5, 48)), (1, 4, 4, 3))
    assert "image is whole" in assert_matches_executor(flat, tmp_path, rows=True).notes[0]
    with pytest.raises(tensorferry.UnsupportedError, match="one image"):
        saved(graph_of(lambda b, x: b.Relu(x), (2, 4, 4, 3)), tmp_path, rows=True)
    with pytest.raises(tensorferry.UsageError, match="whole pixels"):
        saved(flat, tmp_path, rows=True, layout="nchw")
    with pytest.raises(tensorferry.UsageError, match="'least'"):
        saved(flat, tmp_path, max_ram="most")
    with pytest.raises(tensorferry.UsageError, match="only for C"):
        tensorferry.save(flat, tmp_path / "net.onnx", rows=True)


def test_the_check_runs_the_fused_code(tmp_path, monkeypatch):
    close = Group._close

    def with_short_rings(group, buffer):
        close(group, buffer)
        if buffer.size(3) > 32 and buffer not in group.fleeting:
            group.rings[buffer] = group.rings[buffer] * 2 // 3

    graph = inverted_residuals()
    assert tensorferry.save(graph, tmp_path / "net.c", rows=True).verification.layers >= 6
    monkeypatch.setattr(Group, "_close", with_short_rings)
    with pytest.raises(tensorferry.VerificationError):
        tensorferry.save(graph, tmp_path / "net.c", rows=True)


def test_the_summary_and_the_report_show_the_groups_and_the_curve(tmp_path):
    tensorferry.save(inverted_residuals(), tmp_path / "net.tflite", verify=False)
    arguments = ("convert", tmp_path / "net.tflite", tmp_path / "net.c", "--max-ram", "least", "--rows")
    printed = command(*arguments, "--report", tmp_path / "page.html").out
    assert re.search(r"group 1 +\d+ layers fused by rows", printed) and "trade-off" in printed
    facts, page = command(*arguments, "--json").json, (tmp_path / "page.html").read_text()
    assert all(f"{choice['arena_bytes']:,} bytes for" in page for choice in facts["fusion"]["trade_off"])
    assert f"{facts['arena_bytes'] / 1000:.1f} kB,\n" in page
