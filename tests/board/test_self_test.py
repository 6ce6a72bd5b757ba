"""`--self-test` passes on sound code, and fails on a damaged weight and on a wrong kernel."""

import re
import subprocess

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.board import known_answer
from tensorferry.codegen.plan import threads
from tensorferry.ir import Value

from support import graph_of, need_program, normal
from support.board import run_here, run_in_qemu, small_network

TESTING = """
static void test(void) {
    const char digit[] = {(char)('0' + net_self_test(arena)), 0};
    print(digit);
}
"""
ONCE = TESTING + "int main(void) { memset(arena, 0xFF, sizeof arena); test(); test(); return 0; }"
WITH_A_FLIPPED_BIT = """
extern char qspi_start[], qspi_end[];
int main(void) {
    volatile char *weight = qspi_start + (qspi_end - qspi_start) / 2;
    test(), *weight ^= 1, test(), *weight ^= 1, test();
    return 0;
}
"""
WITH_A_FILE = """
__attribute__((aligned(64))) static char weights[NET_WEIGHTS_BYTES];
int main(void) {
    if (net_load(arena, weights, fread(weights, 1, sizeof weights, fopen("net.weights", "rb")))) return 1;
    test(), weights[100] ^= 1, test();
    return 0;
}
"""


def written(graph, folder, **options):
    conversion = tensorferry.save(graph, folder / "net.c", self_test=True, **{"verify": False, **options})
    return [note for note in conversion.notes if "self-test" in note]


def change_a_weight_unseen(folder):
    """As a wrong kernel would: the checksum of the constants is no longer looked at."""
    text = re.sub(r"if \(crc != \d+u\) return 1;", "(void)crc;", (folder / "net.c").read_text())
    longest = max(re.finditer(r"constant\d+\[(\d+)\].*\n +[^,]+,([^,]+)", text), key=lambda found: int(found[1]))
    is_unsigned = text[: longest.start()].endswith("uint8_t ")
    wrong = "3.0f" if longest[2].endswith("f") else str(int(longest[2]) ^ (128 if is_unsigned else -128))
    (folder / "net.c").write_text(text[: longest.start(2)] + wrong + text[longest.end(2) :])


def signal(b, x):
    y = b.Tanh(b.Conv(x, normal(6, 2, 5), dilations=[3]))
    return b.ReduceMean(b.Conv(y, normal(4, 6, 4) / 4), [2])


def mixed(b, x, tokens):
    y = b.Dense(b.Sin(b.Dense(b.Add(x, b.Gather(normal(5, 12), tokens)), normal(20, 12) / 3)), normal(9, 20) / 4)
    return [y, b.ArgMax(y, axis=1)]


SIGNAL, MIXED = graph_of(signal, (1, 2, 40)), graph_of(mixed, (1, 12), Value("", "int32", (1,)))
CALIBRATION = {"x0": normal(8, 12), "x1": np.arange(8, dtype=np.int32) % 5}
KINDS = {
    "int8 by rows": (small_network(), {"rows": True}),
    "int8 between floats": (small_network(), {"io_type": "float32"}),
    "float fused": (small_network(quantized=False), {"max_ram": "least"}),
    "streamed": (SIGNAL, {"stream": 2}),
    "partly int8": (MIXED, {"quantize": "int8", "calibration": CALIBRATION}),
    "dynamic": (graph_of(lambda b, x: b.Dense(x, normal(32, 64)), (4, 64)), {"quantize": "dynamic"}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_passes_until_the_arithmetic_is_wrong(kind, tmp_path):
    graph, options = KINDS[kind]
    assert written(graph, tmp_path, **options) == []
    assert run_here(tmp_path, ONCE, "-O1", "-ffast-math") == "00"
    change_a_weight_unseen(tmp_path)
    assert run_here(tmp_path, ONCE) == "22"


def test_a_stream_is_tested_until_its_window_is_full(tmp_path):
    written(SIGNAL, tmp_path, stream=2)
    assert int(re.search(r"call < (\d+)", (tmp_path / "net.c").read_text())[1]) >= 40 - 4 * 3 - 3


def test_in_qemu_it_finds_a_flipped_bit_in_external_flash(tmp_path):
    written(small_network(), tmp_path, cpu="cortex-m4", rows=True)
    assert run_in_qemu(tmp_path, TESTING + WITH_A_FLIPPED_BIT, '-DNET_WEIGHTS_SECTION=".qspi"') == "010"
    listed = subprocess.run(["arm-none-eabi-nm", "main.elf"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert set(re.findall(r"^(..)\w+ . constant\d+$", listed, re.MULTILINE)) == {"21"}


def test_with_threads_it_finds_a_flipped_bit_in_the_weights_file(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "_LEAST_WORK", 1)
    written(small_network(quantized=False), tmp_path, threads=2, external_weights=True)
    assert run_here(tmp_path, TESTING + WITH_A_FILE, "-fopenmp") == "01"


def test_the_check_runs_it(tmp_path, monkeypatch):
    need_program("cc")
    monkeypatch.setattr(known_answer, "crc_of", lambda array: 1)
    with pytest.raises(tensorferry.VerificationError, match="fails its self-test"):
        written(small_network(), tmp_path, verify=True)


def test_what_it_cannot_prove_is_said(tmp_path):
    saturated = graph_of(lambda b, x: b.Sigmoid(b.Add(b.Tanh(x), 100)), (1, 4))
    assert "proves the constants and little else" in written(saturated, tmp_path)[0]
    chaotic = graph_of(lambda b, x: [b.Tanh(x), b.Sin(b.Mul(b.Tanh(x), 1e9))], (1, 64))
    assert written(chaotic, tmp_path) == ["the self-test leaves out 'y1', which rounding may change entirely"]
    with pytest.raises(tensorferry.UnsupportedError, match="no finite outputs"):
        written(graph_of(lambda b, x: b.Log(b.Sub(b.Tanh(x), 2)), (1, 4)), tmp_path)
