"""Reads a model as MACE's CPU runtime runs it, so that a file which would go wrong there goes wrong here too.

The engine tags each tensor with a layout, and transposes images between operators whose tags differ. The functions
of `reads` see tensors as the kernels do. Between operators, an image with a tag is kept NHWC, as the file describes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.io.files import file_inside
from tensorferry.formats.mace.container import arguments_of, read_constants, read_net, type_named
from tensorferry.formats.mace.reads import Kernel, reads
from tensorferry.formats.mace.schema import TYPES, WRONG_WITHOUT_NEON, Layout, has_kernel, probabilities, weights_file
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.ir import Builder, Graph, Quantization, Value, limits
from tensorferry.ir.types import channels_first_perm, channels_last_perm, format_shape, permuted

_PASSING_SCALE_ON = ("Pad", "Pooling", "Transpose")
_NOT_RESCALING = ("DepthToSpace", "Reshape", "ResizeBilinear", "SpaceToDepth", "Squeeze")


def kernel_type(layer: Layer) -> str:
    name = type_named(layer.attrs.get("T", TYPES["float32"]))
    return "float32" if name == "float16" else name


def _layout(number: int) -> Layout:
    require(number in list(Layout), f"the data format {number} is not supported")
    return Layout(number)


def _moved(b: Builder, x: Value, present: Layout, wanted: Layout) -> Value:
    if x.rank != 4 or present == wanted or Layout.NONE in (present, wanted):
        return x
    return b.to_channels_last(x) if wanted == Layout.NHWC else b.to_channels_first(x)


class MaceSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__()
        net = read_net(path)
        self.is_quantized = arguments_of(net).get("quantize_flag") == 1
        self._own = Layout.NHWC if self.is_quantized else Layout.NCHW
        self.inputs, self.outputs = ([info.name for info in side] for side in (net.input_info, net.output_info))
        self.boundary = {info.name: _layout(info.data_format) for info in (*net.output_info, *net.input_info)}
        self._tags = {name: self.boundary[name] and self._own for name in self.inputs}
        self._types = {info.name: type_named(info.data_type) for info in net.input_info}
        self._shapes = {info.name: tuple(info.dims) for info in net.input_info}
        """Of the tensors that have the size for which the file was written."""
        for name, shape in self._shapes.items():
            if min(shape, default=0) < 1 or self._types[name] not in ("float32", "float16", "int32"):
                raise InvalidModelError(f"its input '{name}' must be float or int32, and have a shape")
            limits.check_tensor_size(shape, "float32")
            self._types[name] = self._types[name].replace("16", "32")
            self.tensors[name] = Value(name, self._types[name], shape)
        if net.tensors:
            self.files = [file_inside(path.parent, weights_file(path).name, path)]
            self.tensors |= {value.name: value for value in read_constants(net, self.files[0])}
        for op in net.op:
            self._add(Layer(op.type, op.name, list(op.input), list(op.output), arguments_of(op, op.type), op))

    def _add(self, layer: Layer) -> None:
        for name in layer.inputs:
            if name not in self.tensors and name not in self._tags:
                raise InvalidModelError(f"{layer} reads '{name}', which nothing before it produces")
        layout = _layout(layer.attrs.get("data_format", Layout.NONE))
        for name in layer.outputs:
            if name in self.tensors or name in self._tags:
                raise InvalidModelError(f"it has two tensors named '{name}'")
            self._tags[name] = self._own if layout in (Layout.AUTO, Layout.NCHW) else layout
            self._types[name] = "float32" if layer.op == "Dequantize" else kernel_type(layer)
        self.layers.append(layer)

    def _kept_as(self, name: str) -> Layout:
        return (self.boundary.get(name, Layout.NHWC) or self._tags[name]) if self._tags[name] else Layout.NONE

    def knows(self, layer: Layer) -> bool:
        return layer.op in reads

    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        kernel = Kernel(kernel_type(layer), self._tags[layer.outputs[0]], len(layer.outputs))
        require(
            layer.op not in reads or has_kernel(layer.op, kernel.dtype), f"MACE has no {kernel.dtype} kernel for it"
        )
        require(kernel.is_float or self.is_quantized, f"it is {kernel.dtype} in a model without quantize_flag")
        operands = [self._operand(b, layer, kernel, place, value) for place, value in enumerate(inputs)]
        results = reads.translate(b, layer.op, operands, layer.attrs, kernel=kernel)
        if not kernel.is_float:
            results = [_rounded(b, layer, kernel, operands, *results)]
        kept = {n: _moved(b, y, kernel.layout, self._kept_as(n)) for n, y in zip(layer.outputs, results, strict=True)}
        if all(self._shapes.get(n) == v.dims for n, v in zip(layer.inputs, inputs, strict=True) if n in self._tags):
            self._check_shapes(layer, kernel, results)
            self._shapes |= {name: y.static_shape for name, y in kept.items()}
        return list(kept.values())

    def _operand(self, b: Builder, layer: Layer, kernel: Kernel, place: int, value: Value) -> Value:
        name, wanted = layer.inputs[place], "float32" if layer.op == "Quantize" else kernel.dtype
        if name in self._tags:
            require(self._types[name] == wanted, f"it takes {wanted}, but '{name}' is {self._types[name]}")
            return _moved(b, value, self._kept_as(name), kernel.layout or self._tags[name])
        fits = value.stored_dtype in (wanted, "int32") and not (kernel.is_float and value.quant)
        require(fits, f"it takes {wanted}, but '{name}' is {value.stored_dtype}")
        if self.is_quantized or value.rank != 4 or (place and layer.op not in ("Concat", "Eltwise")):
            return value
        require(kernel.layout, f"without a data format, MACE scrambles the constant '{name}'")
        return _moved(b, value, Layout.NHWC, kernel.layout)

    def _check_shapes(self, layer: Layer, kernel: Kernel, results: Sequence[Value]) -> None:
        """The engine plans its memory from them."""
        stated_as = Layout.NHWC if layer.attrs.get("data_format") == Layout.AUTO else layer.attrs.get("data_format")
        if len(layer.raw.output_shape) != len(results):
            raise InvalidModelError("it does not state the shape of each output")
        for stated, y in zip(layer.raw.output_shape, results, strict=True):
            shape = y.shape
            limits.check_tensor_size(y.static_shape, y.dtype)
            if y.rank == 4 and kernel.layout and stated_as != kernel.layout:
                shape = permuted(shape, channels_last_perm(4) if stated_as == Layout.NHWC else channels_first_perm(4))
            if tuple(stated.dims) != shape:
                raise InvalidModelError(f"it gives {format_shape(shape)}, but states {format_shape(stated.dims)}")

    def finish(self, graph: Graph) -> None:
        if any(layer.attrs.get("find_range_every_time") for layer in self.layers):
            graph.notes.append("MACE finds a new range for each input as it runs; here that input is not rounded")
        if kernels := portable_faults(self.layers):
            graph.notes.append(f"{kernels} in uint8 was read as MACE computes it on ARM; on x86 its kernel is wrong")


def portable_faults(layers: Sequence[Layer]) -> str:
    return " and ".join(sorted({layer.op for layer in layers if kernel_type(layer) == "uint8"} & WRONG_WITHOUT_NEON))


def _rounded(b: Builder, layer: Layer, kernel: Kernel, operands: Sequence[Value], y: Value) -> Value:
    x, infos = operands[0], layer.raw.quantize_info
    if layer.op == "Dequantize":
        require(list(layer.raw.output_type) == [TYPES["float32"]], "it must state that its result is float")
        return b.requantize(y, None)
    if layer.op == "Quantize" and layer.attrs.get("find_range_every_time"):
        return y
    if layer.op == "Softmax":
        return b.stored_as(y, probabilities(kernel.dtype))
    if layer.op in _PASSING_SCALE_ON or (y.producer and layer.op == "Reduce" and y.producer.op != "ReduceSum"):
        return b.stored_as(y, x.quant)
    require(len(infos) == 1 and infos[0].scale > 0, "it does not state the scale of its result")
    quant = Quantization(infos[0].scale, infos[0].zero_point, kernel.dtype)
    require(quant.limits[0] <= quant.zero_point <= quant.limits[1], "its zero point is out of range")
    if layer.op in _NOT_RESCALING:
        require(x.quant in (None, quant), "it cannot change the scale")
    if layer.op == "Conv2D" and kernel.dtype == "uint8" and x.quant and (w := operands[1].quant):
        require(0 < x.quant.scale * w.scale / quant.scale < 1, "its result's scale is too fine, and MACE aborts")
    return b.stored_as(y, quant)
