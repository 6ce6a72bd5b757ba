"""The portable kernels shape their loops by the compiler's target. Every shape must give the same results."""

import numpy as np
import pytest

from tensorferry.codegen.run.emulation import Image
from tensorferry.codegen.run.toolchain import HostExecutable
from tensorferry.codegen.select.cortex_m import PROCESSORS
from tensorferry.codegen.select.processor import Processor
from tensorferry.ir import Quantization, Value

from support import need_program
from support.c_code import SANITIZERS, WARNINGS, RandomLayers, assert_matches_executor

SAME = {"pads": (1, 1, 1, 1)}


class Layers(RandomLayers):
    def filtered(self, x, outputs, kernel=(1, 1), *, bits=8, zero=0, fill=None, factor=None, bias=3000, **window):
        """A convolution, depthwise without `outputs`, of a tensor or of a new input with that shape."""
        x = self.input(*x) if isinstance(x, tuple) else x
        count, top = outputs or x.size(3), 2 ** (bits - 1)
        size = (count, x.size(3) if outputs else 1, *kernel)
        numbers = self.random.choice(fill or range(-top, top), size).astype(np.int8)
        scales = self.random.uniform(0.5, 1, 1 if zero else count) * (factor or 1 / top / np.prod(size[1:]) ** 0.5)
        quant = Quantization(scales, zero, "int8", 0, bits=bits)
        operands = Value.constant(numbers, quant=quant), self.bias(x, quant, count, bias)
        y = self._on_image("Conv", x, *operands, group=1 if outputs else count, **window)
        return self.b.stored_as(y, Quantization(x.quant.scale, 5, "int8"))


def integer_layers():
    layers = Layers(0)
    layer = layers.filtered
    outputs = [
        layer((2, 5, 7, 1), 19, (3, 3), zero=-9, **SAME),  # Shallow, with a ragged block and an odd last pixel.
        layer((1, 5, 7, 13), 7, bits=4),
        layer((1, 3, 21, 9), 35, (3, 3), bits=4, strides=(1, 2), **SAME),
        layer((1, 2, 2, 3), 4, (2, 2), pads=(3, 4, 3, 4)),  # Windows that see only padding.
        layer((1, 1, 5, 2100), 17, fill=[-128, 127], factor=1e-4),  # Staged in parts, with the largest products.
        layer((1, 2, 5, 9), 9, factor=2.0**-24, bias=2**31 - 2**22),  # All the bits of a product of 64.
        *(layer((1, 6, 6, 3), 8, fill=[-1, 0, 1], factor=factor, bias=9) for factor in (0.5, 2.5)),
        layer((2, 3, 37, 5), None, (3, 3), zero=23, dilations=(1, 2), **SAME),  # Several strips to a row.
        layer((1, 12, 12, 3), None, (12, 12)),  # Too large for a strip.
    ]
    x = layers.input(1, 5, 7, 120)  # In a chain, each result overlaps its input.
    for count, kernel in ((130, (3, 3)), (None, (3, 3)), (33, (1, 1)), (None, (3, 3)), (40, (3, 3))):
        x = layer(x, count, kernel, **SAME if kernel != (1, 1) else {})
    return layers.graph([*outputs, x, layers.conv(), layers.depthwise(), layers.arithmetic(), layers.softmax()])


def assert_all_match(folder):
    assert_matches_executor(integer_layers(), folder, calls=1, extremes=2, prune_channels=False)
    assert_matches_executor(RandomLayers(2, quantized=False).each(conv=3, depthwise=2, dense=3), folder, calls=1)


@pytest.mark.parametrize("width", [0, 64])
def test_the_extreme_widths_under_the_sanitizers(width, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {SANITIZERS} -DTF_VECTOR_BYTES={width}")
    assert_all_match(tmp_path)


def test_with_all_that_this_processor_has(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('gcc')} {WARNINGS}")
    monkeypatch.setattr(Processor, "flags", ("-O3", "-march=native"))
    assert_all_match(tmp_path)


def test_with_the_dot_product_of_neon(tmp_path, monkeypatch):
    tools = [need_program("aarch64-linux-gnu-gcc"), "-static"], [need_program("qemu-aarch64")]
    flags = ["-march=armv8.2-a+dotprod", *WARNINGS.split()]
    monkeypatch.setattr(Processor, "build", lambda _, source, folder: HostExecutable(source, folder, flags, *tools))
    assert_matches_executor(integer_layers(), tmp_path, calls=1, extremes=2, prune_channels=False)


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m3"])
def test_on_a_scalar_core(core, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{need_program('arm-none-eabi-gcc')} {WARNINGS}")
    flags, board = [f"-mcpu={core}", "-mthumb"], PROCESSORS["cortex-m4"].board
    monkeypatch.setattr(Processor, "build", lambda _, source, folder: Image(source, folder, flags, board))
    assert_matches_executor(integer_layers(), tmp_path, calls=1, extremes=2, prune_channels=False)
