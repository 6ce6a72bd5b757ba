"""Every processor's kernels on random layers, beside our executors."""

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.emit.library import KERNELS, Library
from tensorferry.codegen.run.runner import harness_header
from tensorferry.codegen.run.toolchain import HostExecutable, output_of
from tensorferry.codegen.select.processors import processor_named
from tensorferry.ir import Quantization, Value

from support import graph_of, need_program, normal
from support.c_code import SANITIZERS, WARNINGS, RandomLayers, assert_matches_executor

CPUS = ("portable", "avx2", "avx512-vnni", "neon", "neon-dot")
LAYERS = {"conv": 6, "depthwise": 4, "dense": 2, "transposed": 1, "pool": 2, "arithmetic": 3, "mean": 2}
OTHERS = {"softmax": 1, "activation": 3, "matmul": 1}
kinds = pytest.mark.parametrize("quantized", [True, False], ids=["int8", "float"])


def runs_here(cpu):
    return cpu == "portable" or cpu.startswith("neon") or processor_named(cpu).is_native


def compile_only(graph, folder, cpu, compiler):
    tensorferry.save(graph, folder / "net.c", cpu=cpu, verify=False)
    output_of(
        [*compiler, *WARNINGS.split(), *processor_named(cpu).flags, "-c", folder / "net.c", "-o", folder / "net.o"]
    )


def compile_and_skip(graph, folder, cpu):
    compile_only(graph, folder, cpu, [need_program("gcc"), "-O2"])
    pytest.skip(f"it compiles, but this processor cannot run {cpu}")


@kinds
@pytest.mark.parametrize("cpu", CPUS)
def test_random_layers(cpu, quantized, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS}")
    graph = RandomLayers(CPUS.index(cpu), quantized).each(**LAYERS, **OTHERS)
    if runs_here(cpu):
        assert not assert_matches_executor(graph, tmp_path, cpu).notes
    else:
        compile_and_skip(graph, tmp_path, cpu)


@kinds
@pytest.mark.parametrize("cpu", ["portable", "native"])
def test_a_chain_overlaps_its_tensors_safely_under_the_sanitizers(cpu, quantized, tmp_path, monkeypatch):
    # Checks on every operation of an unrolled tile take long to compile.
    checks = SANITIZERS if cpu == "portable" else "-fsanitize=address --param asan-stack=0"
    monkeypatch.setenv("CC", f"{need_program('gcc')} {checks}")
    layers = RandomLayers(7, quantized)
    x = layers.input(1, 90, 60, 5)
    for layer in (layers.conv, layers.depthwise, layers.activation, layers.conv, layers.pool, layers.dense):
        x = layer(x)
    assert_matches_executor(layers.graph([x]), tmp_path, cpu, calls=1)


@kinds
def test_every_portable_kernel_under_the_sanitizers(quantized, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {SANITIZERS}")
    assert_matches_executor(RandomLayers(11, quantized).each(**LAYERS, **OTHERS), tmp_path)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("language", ["-xc -std=c99", "-xc++ -std=c++11"])
def test_it_compiles_in_clang_without_a_warning(cpu, language, tmp_path):
    target = ["--target=aarch64-linux-gnu"] if cpu.startswith("neon") else []
    compiler = [need_program("clang-19"), *target, *language.split(), "-pedantic", "-fsyntax-only"]
    # The cross compiler's package has no C++ library, which <math.h> then needs.
    for quantized in (True,) if target and "++" in language else (True, False):
        compile_only(RandomLayers(3, quantized).each(**dict.fromkeys(LAYERS | OTHERS, 1)), tmp_path, cpu, compiler)


@pytest.mark.parametrize("cpu", CPUS[1:4])
def test_winograd_on_even_and_ragged_images(cpu, tmp_path):
    def convolutions(b, *images):
        w = normal(32, 32, 3, 3) / 17
        for x, pads in zip(images, [(1, 1, 1, 1), (0, 2, 1, 0), (1, 1, 1, 1)], strict=True):
            yield b.to_channels_last(b.Relu(b.Conv(b.to_channels_first(x), w, normal(32), pads=pads)))

    graph = graph_of(lambda *given: list(convolutions(*given)), (1, 24, 24, 32), (1, 19, 15, 32), (2, 6, 10, 32))
    if runs_here(cpu):
        assert_matches_executor(graph, tmp_path, cpu, calls=1)
    else:
        compile_and_skip(graph, tmp_path, cpu)
    assert "winograd" in (tmp_path / "net.c").read_text()


def test_code_for_a_feature_that_the_compiler_lacks_stops_at_once(tmp_path):
    tensorferry.save(RandomLayers(0).each(dense=1), tmp_path / "net.c", cpu="avx512-vnni", verify=False)
    with pytest.raises(tensorferry.TensorferryError) as caught:
        output_of([need_program("gcc"), "-fsyntax-only", tmp_path / "net.c"])
    errors = [line for line in caught.value.problems if "error:" in line]
    assert len(errors) == 1 and "-mavx512vnni" in errors[0]


@pytest.mark.parametrize("cpu", ["portable", "avx2"])
def test_the_harness_compiles_and_links_for_windows(cpu, tmp_path):
    conversion = tensorferry.save(
        RandomLayers(5, False).each(conv=1, softmax=1), tmp_path / "net.c", cpu=cpu, verify=False
    )
    (tmp_path / "model.h").write_bytes((tmp_path / "net.h").read_bytes())
    (tmp_path / "harness.h").write_text(harness_header("net", conversion.graph))
    HostExecutable(tmp_path / "net.c", tmp_path, processor_named(cpu).flags, [need_program("x86_64-w64-mingw32-gcc")])
    assert (tmp_path / "net.exe").read_bytes().startswith(b"MZ")


@pytest.mark.parametrize("cpu", ["portable", "native"])
def test_a_depthwise_channel_whose_multiplier_vanishes_is_constant(cpu, tmp_path):
    layers = RandomLayers(0)
    x, quant = layers.input(1, 4, 4, 2), Quantization([0.003, 1e-12], 0, "int8", 0)
    w = Value.constant(np.full((2, 1, 3, 3), 100, np.int8), quant=quant)
    y = layers.finish(layers._on_image("Conv", x, w, group=2), 0.1, activation=False)
    assert_matches_executor(layers.graph([y]), tmp_path, cpu, prune_channels=False)


@pytest.mark.parametrize("cpu", CPUS)
def test_any_kernels_can_share_a_file(cpu):
    """Their functions have one space of names."""
    library = Library(processor_named(cpu).headers)
    others = {"cortex_m", "primitives"}
    files = [path for path in KERNELS.glob("*/**/*.c") if not others & set(path.parts)]
    for path in files:
        if not path.name.startswith(("dsp", "helium")):
            library._load(path.relative_to(KERNELS).as_posix())
    assert len(files) > 30
