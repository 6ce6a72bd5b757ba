"""Each kernel in QEMU against the integer executor. One image holds many unconnected layers."""

import re

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.emit.library import KERNELS
from tensorferry.ir import Quantization, Value

from support import graph_of, need_program, normal
from support.c_code import WARNINGS, RandomLayers, assert_matches_executor, load_compiled

GCC, CLANG = "arm-none-eabi-gcc", "clang-19"
OWN_KERNELS = {
    "cortex-m4": {"dsp_conv", "dsp_dense"},
    "cortex-m7": {"dsp_conv", "dsp_dense"},
    "cortex-m33": {"dsp_conv", "dsp_dense"},
    "cortex-m55": {"helium_conv"},
    "cortex-m85": {"helium_conv"},
}
SHARED_KERNELS = {
    "strip_depthwise",
    "add_tensors",
    "clamp_in_place",
    "group_max_pool",
    "group_average_pool",
    "group_sum",
}
widths = pytest.mark.parametrize("wide", [False, True], ids=["int8", "16x8"])


class Layers(RandomLayers):
    def filtered(self, shape, outputs, kernel=(1, 1), *, fill=None, factor=None, bias=3000, relu=False, **window):
        """A convolution, depthwise without `outputs`, whose sums are multiplied by about `factor`."""
        x, count = self.input(*shape), outputs or shape[3]
        size = (count, shape[3] if outputs else 1, *kernel)
        numbers = self.random.integers(-127, 128, size) if fill is None else self.random.choice(fill, size)
        factor = 0.008 / np.prod(size[1:]) ** 0.5 if factor is None else factor
        quant = Quantization(np.resize(factor, count) * self.random.uniform(0.8, 1, count), 0, "int8", 0)
        w = Value.constant(numbers.astype(np.int8), quant=quant)
        y = self._on_image("Conv", x, w, self.bias(x, quant, count, bias), group=1 if outputs else count, **window)
        stored = x.quant if self.wide else Quantization(x.quant.scale, -128 if relu else 5, "int8")
        return self.b.stored_as(self.b.clamp(y, (0, np.inf)) if relu else y, stored)

    def add(self, scales=(0.05, 0.03, 0.08), shape=None):
        shape = shape or (1, 3, 5, self.channels())
        a, b, y = (Quantization(scale, self.pick(-128, 0, 17), "int8") for scale in scales)
        if self.wide:
            a, b, y = (Quantization(scale / 256, 0, "int16") for scale in scales)
        self.inputs += [Value("", shape=shape, quant=quant) for quant in (a, b)]
        return self.finish(self.b.add("Add", self.inputs[-2:])[0], quant=y)

    def chain(self):
        """Every result dies in the next layer, so they overlap in the arena."""
        x = self.input()
        for _ in range(6):
            x = self.pick(self.conv, self.conv, self.depthwise, self.depthwise, self.pool)(x)
        return x


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(graph, cpu, compiler=GCC, options=""):
        """Gives the names of the kernels that were used."""
        monkeypatch.setenv("CC", f"{need_program(compiler)} {WARNINGS} {options}")
        assert_matches_executor(graph, tmp_path, cpu, extremes=3 * graph.is_quantized, prune_channels=False)
        return set(
            re.findall(r"void ((?:conv|depthwise)_s\d+|[a-z_]+?)(?:_s?\d+)*_layer\d", (tmp_path / "net.c").read_text())
        )

    return run


@widths
@pytest.mark.parametrize(
    ("seed", "cpu", "compiler"),
    [(0, "cortex-m4", GCC), (1, "cortex-m7", CLANG), (2, "cortex-m55", GCC), (3, "cortex-m55", CLANG)],
)
def test_random_layers(check, seed, cpu, compiler, wide):
    graph = Layers(seed, wide=wide).each(
        conv=16, depthwise=12, dense=8, pool=8, add=4, arithmetic=2, mean=4, softmax=1, chain=3
    )
    assert check(graph, cpu, compiler) >= OWN_KERNELS[cpu] | SHARED_KERNELS


@pytest.mark.parametrize("compiler", [GCC, CLANG])
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_extreme_shapes_and_numbers(check, cpu, compiler):
    layers = Layers(4)
    layer, same = layers.filtered, {"pads": (1, 1, 1, 1)}
    outputs = [
        layer((1, 1, 5, 3), 1401),  # Beyond the reach of an offset in an instruction.
        layer((1, 2, 3, 470), None, (3, 3), **same),
        layer((1, 3, 3, 77), 6, (3, 3), **same),  # Deep enough for every loop.
        layer((1, 1, 1, 1001), 13),
        *(layer((1, 1, 2, 37), count) for count in (1, 2, 4, 5, 12)),
        layer((2, 2, 101, 21), 3, (3, 3), **same),  # Several strips to a row.
        layer((1, 2, 99, 21), None, (3, 3), strides=(1, 2), dilations=(1, 2), **same),
        layer((1, 8, 8, 5), None, (7, 7), pads=(3, 3, 3, 3)),
        layer((1, 21, 2, 2), 5, (19, 1)),
        layer((1, 2, 2, 3), 4, (2, 2), pads=(3, 4, 3, 4)),  # Windows that see only padding.
        *(layer((1, 1, pixels, 700), 9, fill=[-127, 127], factor=1e-4) for pixels in (1, 5)),  # Sums beyond 24 bits.
        *(layer((1, 1, pixels, 40), 9, fill=[-128, -1, 127]) for pixels in (1, 5)),
        *(layer((1, 1, pixels, 40), 9, factor=2.0**-24, bias=2**31 - 2**22) for pixels in (1, 5)),
        *(layer((1, 4, 4, 9), count, factor=[1e-12, 2.0**-31, 0.01]) for count in (None, 9)),
        # With a small shift, ties are common.
        *(layer((1, 6, 6, 5), count, fill=[-1, 0, 1], factor=0.49, bias=9) for count in (None, 7)),
        *(layer((1, 6, 6, 5), count, fill=[-1, 0, 1], factor=0.24, bias=9, relu=True) for count in (None, 7)),
        layers.add((0.25, 0.25, 0.5), (1, 301)),
        layers.add((0.125, 0.5, 0.5), (1, 302)),
        layers.add((1e-5, 0.3, 0.2), (1, 3)),
    ]
    assert not check(layers.graph(outputs), cpu, compiler) & {"conv_s8", "depthwise_s8", "combine_add"}


@pytest.mark.parametrize(("cpu", "compiler"), [("cortex-m4", GCC), ("cortex-m55", CLANG)])
@pytest.mark.parametrize("bias_type", ["int64", "int32"])
def test_extreme_shapes_and_numbers_in_16x8(check, cpu, compiler, bias_type):
    layers = Layers(4, wide=True)
    layer, same, layers.bias_types = layers.filtered, {"pads": (1, 1, 1, 1)}, [bias_type]
    outputs = [
        *(layer((1, 1, 5, 3), count) for count in (682, 683)),  # To and beyond the reach of an offset.
        layer((1, 3, 3, 77), 6, (3, 3), **same),
        *(layer((1, 1, pixels, 37), count) for count in (1, 2, 3, 5, 12) for pixels in (2, 3)),
        layer((2, 2, 101, 21), 3, (3, 3), **same),
        layer((1, 2, 99, 21), None, (3, 3), strides=(1, 2), dilations=(1, 2), **same),
        layer((1, 8, 8, 2), None, (7, 7), pads=(3, 3, 3, 3)),
        *(layer((1, 1, pixels, 511), 9, fill=[-128], factor=1e-5, bias=9) for pixels in (1, 5)),  # All 32 bits.
        *(layer((1, 4, 4, 9), count, factor=[1e-12, 2.0**-31, 0.01]) for count in (None, 9)),
        *(layer((1, 6, 6, 20), count, fill=[-1, 0, 1], factor=0.49, bias=9) for count in (None, 7)),
        layer((1, 1, 1, 20), 7, fill=[-1, 0, 1], factor=0.24, bias=9, relu=True),
        layers.add((0.25, 0.25, 0.5), (1, 301)),
        layers.add((1e-5, 0.3, 0.2), (1, 3)),
    ]
    assert not check(layers.graph(outputs), cpu, compiler) & {"conv_s16", "depthwise_s16", "combine_add"}


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_sums_that_may_pass_32_bits_go_to_the_portable_kernels(check, cpu):
    layers = Layers(5, wide=True)
    outputs = [
        layers.filtered((1, 1, 3, 513), 4, fill=[-128], factor=1e-5, bias=9),
        layers.filtered((1, 4, 4, 4), None, (3, 3), factor=1e-6, bias=2**26),
    ]
    assert check(layers.graph(outputs), cpu) == {"conv_s16", "depthwise_s16"}


@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_factors_of_a_half_and_more_go_to_the_portable_kernels(check, cpu):
    layers = Layers(5)
    outputs = [layers.filtered((1, 4, 4, 4), count, fill=[-1, 1], factor=1.5, bias=9) for count in (None, 4)]
    assert check(layers.graph(outputs), cpu) == {"conv_s8", "depthwise_s8"}


@pytest.mark.parametrize(
    "options", ["-O0 -std=c99 -pedantic", "-Os -x c++ -fno-exceptions", "-O3 -fno-omit-frame-pointer"]
)
@pytest.mark.parametrize("compiler", [GCC, CLANG])
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
def test_other_ways_to_compile(check, cpu, compiler, options):
    layers, outputs = Layers(6, like_tflite=True), []
    for wide in (False, True):
        layers.wide = wide
        outputs += [layers.filtered((1, 5, 5, 9), count, (3, 3), pads=(1, 1, 1, 1)) for count in (None, 7)]
        outputs += [layers.filtered((1, 1, 1, 20), 10), layers.add(), layers.pool(), layers.pool(), layers.mean()]
    assert check(layers.graph(outputs), cpu, compiler, options) >= OWN_KERNELS[cpu]


@pytest.mark.parametrize(("cpu", "compiler"), [("cortex-m33", GCC), ("cortex-m85", GCC), ("cortex-m85", CLANG)])
def test_the_newer_processors(check, cpu, compiler):
    layers = Layers(8)
    outputs = [layers.filtered((1, 5, 5, 9), count, (3, 3)) for count in (None, 7)]
    assert check(layers.graph([*outputs, layers.filtered((1, 1, 1, 20), 10)]), cpu, compiler) >= OWN_KERNELS[cpu]


@pytest.mark.parametrize(
    ("cpu", "compiler", "options"),
    [
        ("cortex-m4", GCC, ""),
        ("cortex-m55", GCC, ""),
        ("cortex-m55", CLANG, "-Os -x c++ -fno-exceptions"),
        ("cortex-m55", GCC, "-mcpu=cortex-m55+nomve.fp"),
    ],
)
def test_float_layers(check, cpu, compiler, options, tmp_path):
    graph = RandomLayers(7, quantized=False).each(conv=6, depthwise=5, dense=4, softmax=1, activation=1)
    dialect = "helium" if cpu == "cortex-m55" else "plain"
    check(graph, cpu, compiler, options)
    assert all(
        f"{kernel}_f32_{dialect}_layer" in (tmp_path / "net.c").read_text() for kernel in ("conv", "depthwise", "dense")
    )


def test_helium_keeps_a_nan_through_an_activation(tmp_path):
    graph = graph_of(lambda b, x: b.Relu(b.Dense(x, normal(5, 3))), (2, 3))
    conversion = tensorferry.save(graph, tmp_path / "net.c", cpu="cortex-m55", verify=False)
    (y,) = load_compiled(conversion, "cortex-m55").run([np.float32([[1, np.nan, 2], [1, 0, 2]])])
    assert np.isnan(y[0]).all() and (y[1] >= 0).all()


def test_no_name_is_also_that_of_a_portable_kernel():
    """Both kinds end up in one file, which keeps only one definition of a name."""

    def names(*patterns):
        text = "\n".join(path.read_text() for pattern in patterns for path in KERNELS.glob(pattern))
        return set(re.findall(r"^(?:TF_INLINE|TF_APART) [^(]*?(\w+)\(", text, re.MULTILINE))

    assert names("cortex_m/*")
    assert not names("cortex_m/*") & names("*.h", "portable/**/*.[ch]", "int16/*")
