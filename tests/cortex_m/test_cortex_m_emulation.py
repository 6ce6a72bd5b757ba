"""The check in QEMU, what it measures, and the example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorferry
from tensorferry.codegen.select.cortex_m import PROCESSORS
from tensorferry.errors import TensorferryError
from tensorferry.execute.runtime import MissingRuntimeError

from support import command, need_program
from support.c_code import WARNINGS, RandomLayers

EXAMPLES = Path(__file__).parents[2] / "examples"
HARNESS = """
void start(void *), work(void *);
#define HARNESS_INIT start
#define HARNESS_RUN work
#define HARNESS_ARENA_SIZE {arena}
#define HARNESS_EACH_INPUT(X)
#define HARNESS_EACH_OUTPUT(X)
"""


@pytest.fixture
def tools():
    need_program("arm-none-eabi-gcc"), need_program("qemu-system-arm")


@pytest.fixture
def model(tmp_path):
    layers = RandomLayers(0, like_tflite=True)
    graph = layers.graph([layers.dense(layers.input(1, 64))])
    tensorferry.save(graph, tmp_path / "model.tflite", verify=False)
    return tmp_path / "model.tflite"


def measure(body, cpu, folder, arena=16):
    """Of a stand-in for a model."""
    (folder / "harness.h").write_text(HARNESS.format(arena=arena))
    (folder / "work.c").write_text(f"void start(void *arena) {{}}\nvoid work(void *arena) {{ {body} }}\n")
    image = PROCESSORS[cpu].build(folder / "work.c", folder)
    image.run(1, b"")
    return image.measured


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_instructions_and_stack_are_those_of_known_code(tools, cpu, tmp_path):
    loop = r"sub sp, #400\n str r0, [sp]\n add sp, #400\n movw r0, #50000\n 1: subs r0, #1\n bne 1b"
    measured = measure(f'__asm__ volatile("{loop}" ::: "r0", "cc");', cpu, tmp_path)
    assert 100_004 <= measured.instructions <= 100_010  # The call and the reading of the counter are in it.
    assert measured.stack_bytes == 400
    assert 16 <= measured.code_bytes <= measured.flash_bytes <= 48


def test_the_count_survives_a_counter_that_wraps():
    board, instructions = PROCESSORS["cortex-m4"].board, 3_000_000_000
    seconds = instructions * 128e-9
    assert board.instructions(round(seconds * board.hertz) % 2**32, int(seconds * 100) + 1) == instructions


@pytest.mark.parametrize(
    ("body", "problem"), [("__builtin_trap();", "took a fault"), ("((char *)arena)[16] = 0;", "outside its arena")]
)
def test_code_that_goes_wrong_is_an_error(tools, body, problem, tmp_path):
    with pytest.raises(TensorferryError) as raised:
        measure(body, "cortex-m4", tmp_path)
    assert problem in " ".join(raised.value.problems)


@pytest.mark.parametrize("cpu", PROCESSORS)
def test_the_board_has_nearly_16_megabytes(tools, cpu, tmp_path):
    assert measure("", cpu, tmp_path, arena=2**24 - 2**14).instructions < 10
    with pytest.raises(MissingRuntimeError, match="does not fit"):
        measure("", cpu, tmp_path, arena=2**24)


def test_the_summary_has_the_measurements(tools, model):
    done = command("convert", model, model.with_suffix(".c"), "--cpu", "cortex-m4")
    assert done.status == 0, done.err
    for words in ("instructions an inference", "of stack", "of code", "run in QEMU"):
        assert words in done.out


def test_the_summary_names_the_processor_that_stands_in(tools, model):
    done = command("convert", model, model.with_suffix(".c"), "--cpu", "cortex-m85")
    assert done.status == 0, done.err
    assert "built with -mcpu=cortex-m85" in done.out and "run in QEMU on a cortex-m55" in done.out


def test_without_the_tools_the_code_is_written_and_the_summary_says_what_to_install(model, monkeypatch):
    monkeypatch.setenv("PATH", str(model.parent))
    done = command("convert", model, model.with_suffix(".c"), "--cpu", "cortex-m55")
    assert done.status == 0, done.err
    assert "arm-none-eabi-gcc and qemu-system-arm" in done.out
    assert "instructions" not in done.out.replace(str(model.parent), "")
    assert model.with_suffix(".c").exists()


def compiled(source, *flags):
    compiler = [need_program("arm-none-eabi-gcc"), "-O2", "-mthumb", *WARNINGS.split(), *flags]
    return subprocess.run([*compiler, "-c", source, "-o", source.with_suffix(".o")], capture_output=True, text=True)


@pytest.mark.parametrize(("cpu", "other"), [("cortex-m4", "cortex-m3"), ("cortex-m55", "cortex-m7")])
def test_the_wrong_processor_stops_the_build(cpu, other, model):
    tensorferry.convert(model, model.with_suffix(".c"), cpu=cpu, verify=False)
    assert f"this file is for --cpu {cpu}" in compiled(model.with_suffix(".c"), f"-mcpu={other}").stderr


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_instrumenting_options_add_nothing_to_the_assembly(cpu, model):
    source, options = model.with_suffix(".c"), ["-fstack-protector-all", "-finstrument-functions", "--coverage"]
    tensorferry.convert(model, source, cpu=cpu, verify=False)
    assert compiled(source, *PROCESSORS[cpu].flags, *options, "-S").returncode == 0
    listing = source.with_suffix(".o").read_text()
    (body,) = re.findall(r"^(?:dsp_dots|helium_single)\w+:$(.*?)\.size", listing, re.MULTILINE | re.DOTALL)
    assert not re.search("__stack_chk|__cyg_profile|__gcov|\\.L", body)


def test_portable_code_compiles_for_a_cortex_m0_without_floating_point(tmp_path):
    graph = RandomLayers(1).each(conv=2, depthwise=1, dense=1, pool=1, arithmetic=1, mean=1, softmax=1)
    tensorferry.save(graph, tmp_path / "net.c", verify=False)
    done = compiled(tmp_path / "net.c", "-mcpu=cortex-m0plus")
    assert done.returncode == 0, done.stderr
    needed = subprocess.check_output(["arm-none-eabi-nm", "--undefined-only", tmp_path / "net.o"], text=True)
    assert not [name for name in needed.split() if name.startswith(("__aeabi_f", "__aeabi_d"))]


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(
    ("example", "answer"),
    [
        ("cortex_m", "the picture shows a 3"),
        ("camera", "the camera sees a disc\nthe camera sees a square\nthe camera sees a triangle"),
        ("whistle", "a whistle is rising\na whistle is falling"),
    ],
)
def test_the_examples_give_their_answers(tools, cpu, example, answer, tmp_path):
    settings = [f"CPU={cpu}", f"BUILD={tmp_path}", f"TENSORFERRY={sys.executable} -m tensorferry"]
    done = subprocess.run(
        [need_program("make"), "-C", EXAMPLES / example, *settings], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert answer in done.stderr
