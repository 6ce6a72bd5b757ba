"""`--profile` on a board of QEMU's, and `--timings` on what it prints."""

import re
import subprocess

import pytest

import tensorferry
from tensorferry.errors import TensorferryError

from support import command, graph_of, need_program, normal
from support.board import run_here, run_in_qemu, small_network
from support.c_code import load_compiled, random_inputs

SYSTICK = """
#define REGISTER(address) (*(volatile uint32_t *)(address))
static uint32_t ticks(void) { return ~REGISTER(0xE000E018); }
static void wait_for_the_camera(void) { for (volatile int i = 0; i < 20000; i++) {} }
int main(void) {
    struct net_profile profile;
    REGISTER(0xE000E014) = 0xFFFFF, REGISTER(0xE000E010) = 5; /* With 20 bits it wraps in the midst of the runs. */
    net_init(arena);
    net_profile_start(&profile, ticks, 20, 25000000);
    for (int runs = 0; runs < 3; runs += net_push_profiled(arena, &profile)) wait_for_the_camera();
    net_profile_print(&profile, print);
    return 0;
}
"""
STEADY_CLOCK = """
static uint32_t now = 0xFFFFFFF0;
static uint32_t ticks(void) { return now += 7; }
int main(void) {
    struct net_profile profile;
    net_init(arena);
    net_profile_start(&profile, ticks, 32, 0);
    net_run_profiled(arena, &profile), net_run(arena), net_run_profiled(arena, &profile);
    net_profile_print(&profile, print);
    return 0;
}
"""
ODD_NAME = 'a "b" \\ %41; ??/ */ é\n'


def saved(graph, path):
    tensorferry.save(graph, path, verify=False)
    return path


def test_in_qemu_the_times_of_fused_layers_add_up_to_the_work(tmp_path):
    need_program("arm-none-eabi-gcc"), need_program("qemu-system-arm")
    model, log = saved(small_network(), tmp_path / "net.tflite"), tmp_path / "serial.log"
    conversion = tensorferry.convert(model, tmp_path / "net.c", cpu="cortex-m4", rows=True, profile=True, verify=False)
    log.write_text(run_in_qemu(tmp_path, SYSTICK))
    timings = command("inspect", model, "--timings", log, "--json").json["timings"]
    assert timings["runs"] == 3 and len(conversion.facts["fusion"]["groups"][0]["layers"]) >= 4
    layers = {layer["name"].partition("/")[0]: layer for layer in timings["layers"] if layer["macs"]}
    assert list(layers) == ["first", "second", "third"]
    assert layers["second"]["macs"] == 96 * 25 * 8 * 16 and layers["second"]["share"] > 0.8
    runtime = load_compiled(conversion, "cortex-m4")
    runtime.run(random_inputs(conversion.graph))
    assert timings["seconds"] == pytest.approx(runtime.measured.instructions * 128e-9, rel=0.02)


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    """A streamed model, its conversion, and what that prints if each reading of the clock takes 7 ticks."""

    def layers(b, x):
        b.name = ODD_NAME
        y = b.Conv(x, normal(4, 2, 3))
        b.name = "fused into it"
        y = b.Relu(y)
        b.name = "long/" * 60
        return b.Tanh(y)

    folder = tmp_path_factory.mktemp("profiled")
    model = saved(graph_of(layers, (1, 2, 9)), folder / "net.onnx")
    conversion = tensorferry.convert(model, folder / "net.c", stream=2, profile=True, verify=False)
    return model, conversion, run_here(folder, STEADY_CLOCK, "-fsanitize=address,undefined")


def timings_in(log, profiled, tmp_path):
    (tmp_path / "log").write_bytes(log if isinstance(log, bytes) else log.encode())
    return tensorferry.inspect(profiled[0], timings=tmp_path / "log")


def test_each_layer_has_its_name_and_its_ticks(profiled, tmp_path):
    inspection = timings_in(profiled[2], profiled, tmp_path)
    layers = inspection.timings["layers"]
    assert (inspection.timings["runs"], inspection.timings["seconds"]) == (2, None)
    assert {layer["ticks"] for layer in layers} == {7} and layers[-1]["op"] == "State"
    assert [layer["name"] for layer in layers if layer["macs"]] == [f"{ODD_NAME}/Conv"]
    assert f"{7 * len(layers)} ticks with --cpu portable, the mean of 2 runs" in str(inspection)


def test_a_profile_is_found_in_a_serial_log(profiled, tmp_path):
    plain = timings_in(profiled[2], profiled, tmp_path).timings
    lines = [f"\x1b[0;32m[12:00:01.5] I (31) app: {line}\x1b[0m\r\nwifi: up\r\n" for line in profiled[2].splitlines()]
    other = re.sub("model=[0-9a-f]+", "model=0", profiled[2])
    for log in (b"\xff\xfe\x80boot" + "".join(lines).encode(), "".join(lines).encode("utf-16"), other + profiled[2]):
        assert timings_in(log, profiled, tmp_path).timings == plain
    cut_off = timings_in(profiled[2] + lines[0], profiled, tmp_path)
    assert cut_off.timings == plain and "this is an earlier one" in cut_off.notes[-1]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("ticks=14", "ticks=1", "lost or changed"),
        (r".*op=Tanh.*\n", "", "lost or changed"),
        (r".* end .*\n", "", "breaks off"),
        ("version=1", "version=2", "it has version 2"),
        ("tensorferry", "", "no line that begins a profile"),
    ],
)
def test_a_damaged_profile_is_refused(old, new, reason, profiled, tmp_path):
    with pytest.raises(TensorferryError, match=reason):
        timings_in(re.sub(old, new, profiled[2]), profiled, tmp_path)


def test_a_profile_is_only_for_its_own_model_and_code(profiled, tmp_path):
    model, conversion, printed = profiled
    (log := tmp_path / "log").write_text(printed)
    tensorferry.report(conversion, tmp_path / "page.html", timings=log)
    assert "Time per layer" in (tmp_path / "page.html").read_text()
    retrained = tensorferry.load(model)
    retrained.nodes[0].inputs[1].data = normal(4, 2, 3, seed=1)
    assert "is of another model" in command("inspect", saved(retrained, tmp_path / "b.onnx"), "--timings", log).err
    flags = ["--profile", "--no-verify", "--timings", log, "--report", tmp_path / "page.html"]
    assert "but of other code" in command("convert", model, tmp_path / "whole.c", *flags).err
    assert command("convert", model, tmp_path / "whole.c", *flags[1:]).status == 2


def test_the_code_has_them_only_on_request_and_needs_no_more_for_them(tmp_path):
    def symbols(**options):
        tensorferry.save(small_network(), tmp_path / "net.c", verify=False, **options)
        compiler = [need_program("g++"), "-x", "c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-fno-pic"]
        subprocess.run([*compiler, "-fno-stack-protector", "-c", "net.c"], cwd=tmp_path, check=True)
        listed = subprocess.run(["nm", "net.o"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        return set(re.findall(r" ([UbBdD]) (\S+)", listed))

    plain = symbols()
    assert not re.search("profile|self_test|crc", (tmp_path / "net.c").read_text() + (tmp_path / "net.h").read_text())
    assert symbols(self_test=True, profile=True) <= plain | {("U", "memset"), ("U", "memcpy")}
