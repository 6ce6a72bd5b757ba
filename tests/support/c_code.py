"""Random layers in float, int8 or 16x8, and generated C beside our executors."""

from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.select.processors import processor_named
from tensorferry.execute.floating import FloatExecutor
from tensorferry.execute.integer import IntegerExecutor
from tensorferry.execute.runtime import MissingRuntimeError
from tensorferry.ir import Builder, Graph, Quantization, Value
from tensorferry.ir.semantics.windows import same_pads
from tensorferry.rewrite.lower.integers import bias_quantization

from support import assert_close

SANITIZERS = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all"
"""Unoptimized, no access escapes them, and compiling takes half the time."""
WARNINGS = "-Wall -Wextra -Werror"


class RandomLayers:
    """Each method adds one layer on a channels-last tensor, by default a new input, and gives its result.

    With `like_tflite`, only what TFLite Micro takes is drawn. With `wide`, activations are int16.
    """

    def __init__(self, seed, quantized=True, like_tflite=False, wide=False):
        self.random, self.b, self.inputs = np.random.default_rng(seed), Builder(), []
        self.quantized, self.like_tflite, self.wide = quantized, like_tflite, wide
        self.bias_types = ("int64",) if like_tflite else ("int64", "int64", "int32")

    def graph(self, outputs):
        graph = Graph(self.inputs, outputs)
        for prefix, side in (("x", graph.inputs), ("y", graph.outputs)):
            for number, value in enumerate(side):
                value.name = f"{prefix}{number}"
        return graph

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def channels(self):
        return self.pick(1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 24, 32, 40, 64, 70)

    def quantization(self, scale=None):
        scale = (scale or 0.05) * self.random.uniform(0.6, 1.6)
        if self.wide:
            return Quantization(scale / 256, 0, "int16")
        return Quantization(scale, self.pick(-128, 0, *self.random.integers(-100, 100, 2)), "int8")

    def fixed_quantization(self, op):
        """None for an operator whose result may have any."""
        narrow = {"Sigmoid": (1 / 256, -128), "Softmax": (1 / 256, -128), "Tanh": (1 / 128, 0)}.get(op)
        return narrow and (Quantization(2**-15, 0, "int16") if self.wide else Quantization(*narrow, "int8"))

    def bias(self, x, quant, count, largest=3000):
        if not self.wide:
            numbers = self.random.integers(-largest, largest, count).astype(np.int32)
            return Value.constant(numbers, quant=bias_quantization(x.quant, quant))
        dtype = self.pick(*self.bias_types) if 256 * largest < 2**31 else "int64"
        numbers = self.random.integers(-256 * largest, 256 * largest, count).astype(dtype)
        return Value.constant(numbers, quant=bias_quantization(x.quant, quant, dtype))

    def input(self, *shape):
        shape = shape or (self.pick(1, 1, 1, 2), *map(int, self.random.integers(1, 15, 2)), self.channels())
        self.inputs.append(Value("", shape=shape, quant=self.quantization() if self.quantized else None))
        return self.inputs[-1]

    def finish(self, y, scale=None, quant=None, activation=True):
        y = self.b.clamp(y, self.pick((-np.inf, np.inf), (0, np.inf), (0, 6))) if activation else y
        return self.b.stored_as(y, quant or self.quantization(scale)) if self.quantized else y

    def weights(self, x, shape, axis=0, may_have_zero=True):
        """The weights, the bias, and a scale that suits the result."""
        outputs = shape[axis]
        depth = np.prod(shape) // outputs
        if not self.quantized:
            w, bias = (self.random.standard_normal(size).astype(np.float32) for size in (shape, outputs))
            return w / np.float32(depth**0.5), bias, None
        scales = self.random.uniform(0.5, 1.5, self.pick(1, outputs, outputs)) / 100 / depth**0.5
        scales[1:][self.random.random(len(scales) - 1) < 0.1] *= 10.0 ** -self.random.integers(1, 9)
        has_zero = len(scales) == 1 and may_have_zero and not (self.like_tflite or self.wide)
        quant = Quantization(scales, self.pick(0, -128, 23) if has_zero else 0, "int8", axis)
        w = Value.constant(self.random.integers(-127 - has_zero, 128, shape).astype(np.int8), quant=quant)
        return w, self.bias(x, quant, outputs), float(x.quant.scale) * (384 if self.wide else 1.5)

    def window(self, x, dilates=True):
        kernel = self.pick((1, 1), (1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (1, 4), (3, 1))
        strides = self.pick((1, 1), (1, 1), (2, 2), (2, 1), (1, 3))
        dilations = self.pick((1, 1), (1, 1), (1, 1), (2, 2), (1, 3)) if dilates else (1, 1)
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
        pads = same_pads(x.shape[1:3], spans, strides)
        if all(size >= span for size, span in zip(x.shape[1:3], spans, strict=True)):
            uneven = tuple(int(self.random.integers(span)) for span in spans * 2)
            pads = self.pick(pads, (0,) * 4, pads if self.like_tflite else uneven)
        return kernel, {"strides": strides, "pads": pads, "dilations": dilations}

    def _on_image(self, op, x, *operands, **attrs):
        return self.b.to_channels_last(self.b.add(op, [self.b.to_channels_first(x), *operands], attrs)[0])

    def conv(self, x=None):
        x = x or self.input()
        kernel, window = self.window(x)
        w, bias, scale = self.weights(x, (self.channels(), x.size(3), *kernel))
        return self.finish(self._on_image("Conv", x, w, bias, **window), scale)

    def depthwise(self, x=None):
        x = x or self.input()
        kernel, window = self.window(x)
        w, bias, scale = self.weights(x, (x.size(3) * self.pick(1, 1, 1, 1, 2), 1, *kernel))
        return self.finish(self._on_image("Conv", x, w, bias, group=x.size(3), **window), scale)

    def transposed(self, x=None):
        x = x or self.input(1, 4, 3, self.channels())
        w, bias, scale = self.weights(x, (x.size(3), self.pick(2, 5), *self.pick((3, 3), (4, 4), (2, 3))), 1)
        y = self._on_image("ConvTranspose", x, w, bias, strides=self.pick((2, 2), (1, 2)))
        return self.finish(y, scale, activation=False)

    def dense(self, x=None):
        x = x or self.input(self.pick(1, 1, 3, 9), self.pick(1, 7, 64, 130))
        w, bias, scale = self.weights(x, (self.pick(1, 10, 33, 150), x.size(-1)))
        return self.finish(self.b.Dense(x, w, self.pick(bias, bias, None)), scale)

    def pool(self, x=None):
        x = x or self.input()
        kernel, window = self.window(x, dilates=False)
        y = self._on_image(self.pick("MaxPool", "AveragePool"), x, kernel_shape=kernel, **window)
        return self.finish(y, quant=x.quant, activation=kernel != (1, 1))

    def arithmetic(self, x=None, op=None):
        x, op = x or self.input(), op or self.pick("Add", "Add", "Sub", "Mul")
        other = self.input(*self.pick(x.shape, x.shape, x.shape[-1:], (*x.shape[:-1], 1)))
        return self.finish(self.b.add(op, self.pick([x, other], [other, x]))[0], 0.2 if op == "Mul" else 0.08)

    def mean(self, x=None):
        x = x or self.input()
        op, axes = self.pick("ReduceMean", "ReduceMean", "ReduceSum"), self.pick([1, 2], [1, 2], [3], [1, 3])
        return self.finish(self.b.add(op, [x, axes])[0], 0.03 if op == "ReduceMean" else 0.5, activation=False)

    def softmax(self, x=None):
        x = x or self.input(self.pick(1, 5), self.pick(2, 10, 100))
        return self.finish(self.b.Softmax(x), quant=self.fixed_quantization("Softmax"), activation=False)

    def activation(self, x=None, op=None):
        x, op = (
            x or self.input(),
            op or self.pick("Abs" if self.wide else "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"),
        )
        return self.finish(self.b.add(op, [x])[0], quant=self.fixed_quantization(op), activation=False)

    def matmul(self):
        rows, depth, columns = (self.pick(1, 5, 11, 20) for _ in range(3))
        y = self.b.MatMul(self.input(2, 3, rows, depth), self.input(self.pick(1, 2), self.pick(1, 3), depth, columns))
        return self.finish(y, 0.6, activation=False)

    def each(self, **counts):
        """A graph of unconnected layers, such as `each(conv=3, dense=2)`, so that one compilation tests many."""
        return self.graph([getattr(self, kind)() for kind, count in counts.items() for _ in range(count)])


def random_inputs(graph, seed=0):
    random = np.random.default_rng(seed)

    def draw(value):
        if value.quant:
            return random.integers(*value.quant.limits, value.shape, endpoint=True).astype(value.stored_dtype)
        return (3 * random.standard_normal(value.shape)).astype(value.dtype)

    return [draw(value) for value in graph.inputs]


def extreme_inputs(graph, seed=0):
    """Only the least and the greatest integer. The first two seeds give just one of them."""
    random = np.random.default_rng(seed)
    choices = [value.quant.limits[seed : seed + 1] or value.quant.limits for value in graph.inputs]
    return [random.choice(ends, x.shape).astype(x.stored_dtype) for x, ends in zip(graph.inputs, choices, strict=True)]


def load_compiled(conversion, cpu="portable"):
    try:
        return CompiledRuntime(Path(conversion.target.path), conversion.graph, processor_named(cpu))
    except MissingRuntimeError as error:
        pytest.skip(error.message)


def assert_matches_executor(graph, folder, cpu="portable", calls=3, extremes=0, **options):
    """Integers must be the integer executor's, and floats close to those of `graph`. Gives the conversion."""
    conversion = tensorferry.save(graph, folder / "net.c", cpu=cpu, verify=False, **options)
    samples = [random_inputs(graph, seed) for seed in range(calls)]
    samples += [extreme_inputs(graph, seed) for seed in range(extremes)]
    judge = IntegerExecutor(conversion.graph) if graph.is_quantized else FloatExecutor(graph)
    for inputs, got in zip(samples, load_compiled(conversion, cpu).run_from_start(samples), strict=True):
        for value, ours, theirs in zip(conversion.graph.outputs, got, judge.run(inputs), strict=True):
            try:
                assert_close([ours], [theirs], 1e-5)
            except AssertionError as error:
                node = value.producer
                raise AssertionError(f"{node.op} {node.inputs} {node.attrs} -> {value}: {error}") from None
    return conversion
