"""Writes a lowered graph as a MultiNetDef, and its weights beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.execute.runtime import Measurements
from tensorferry.formats.mace.container import slot_of
from tensorferry.formats.mace.schema import CPU, TYPES, WRONG_WITHOUT_NEON, Layout, pb, weights_file
from tensorferry.formats.mace.writes import Takes, writes
from tensorferry.formats.mace.writes.table import kernel_type
from tensorferry.formats.writing.emit import Emit
from tensorferry.formats.writing.written import Written
from tensorferry.ir import Graph, Node, Quantization, Shape, Value
from tensorferry.ir.float16 import as_half
from tensorferry.ir.naming import Namer
from tensorferry.ir.types import channels_first_perm, channels_last_perm, permuted

_TO_NCHW, _TO_NHWC = channels_first_perm(4), channels_last_perm(4)
_ALIGNMENT = 4
_LARGEST_DATA = 2**31 - 1
_OPENCL_IMAGE = 2
_OIHW, _OHWI = 101, 103
_RUNS_ON = {"int8": "MACE Micro", "int16": "MediaTek's APU"}


@dataclass(frozen=True, kw_only=True)
class WrittenMace(Written):
    data_formats: dict[str, str]
    """The layout in which the engine is handed each image."""

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        formats = ", ".join(f"{name} as {layout}" for name, layout in self.data_formats.items())
        return {"weights": str(weights_file(destination)), **({"pass": formats} if formats else {})}


def write_mace(graph: Graph, path: Path) -> WrittenMace:
    model = pb.MultiNetDef(
        input_tensor=[value.name for value in graph.inputs], output_tensor=[value.name for value in graph.outputs]
    )
    with weights_file(path).open("wb") as data:
        writer = _NetWriter(graph, model.net_def.add(name="default_graph"), data)
        writer.write()
    path.write_bytes(model.SerializeToString(deterministic=True))
    if writer.dtype in _RUNS_ON:
        graph.notes.append(f"MACE has {writer.dtype} for {_RUNS_ON[writer.dtype]} only; its CPU runtime takes uint8")
    elif wrong := sorted(writer.integer_kernels & WRONG_WITHOUT_NEON):
        graph.notes.append(f"run it on ARM: MACE's uint8 {' and '.join(wrong)} is wrong in builds without NEON")
    infos = (*writer.net.input_info, *writer.net.output_info)
    formats = {info.name: Layout(info.data_format).name for info in infos if len(info.dims) == 4}
    return WrittenMace(len(writer.net.op), data_formats=formats)


def _add_arguments(owner: Any, op: str, args: Mapping[str, Any]) -> None:
    for name, value in args.items():
        slot = slot_of(op, name)
        owner.arg.add(name=name, **{slot: value.encode() if slot == "s" else int(value) if slot == "i" else value})


def _range(quant: Quantization, *, is_weight: bool = False) -> dict[str, Any]:
    low, high = quant.limits
    if quant.dtype == "int16":
        high = -low
    elif quant.dtype == "int8" and is_weight:
        low = -high
    scale, zero = float(quant.scale), int(quant.zero_point)
    return {"scale": scale, "zero_point": zero, "minval": (low - zero) * scale, "maxval": (high - zero) * scale}


class _NetWriter:
    def __init__(self, graph: Graph, net: Any, data: BinaryIO) -> None:
        self.graph, self.net, self.data = graph, net, data
        results = [value for value in graph.values if not value.is_constant]
        self.dtype = next((kernel_type(value) for value in results if value.quant), None)
        self.integer_kernels: set[str] = set()
        self._namer = Namer()
        self._names = {value: self._namer(value.name) for value in results}
        self._left_to_engine: set[Node] = set()

    def write(self) -> None:
        for value in self.graph.inputs:
            node = value.sole_consumer
            self._declare(self.net.input_info, value, node, _TO_NHWC, node.output if node else None)
        for value in self.graph.outputs:
            node = None if value.uses else value.producer
            self._declare(self.net.output_info, value, node, _TO_NCHW, node.inputs[0] if node else None)
        for node in self.graph.nodes:
            if node not in self._left_to_engine:
                self._write_node(node, writes.translate(node))
        filters = _OHWI if self.dtype in ("int16", "uint8") else _OIHW
        args = {"runtime_type": CPU, "opencl_mem_type": _OPENCL_IMAGE, "filter_format": filters}
        _add_arguments(self.net, "", {**args, **({"quantize_flag": 1} if self.dtype else {})})
        if not self.net.tensors:
            self._tensor(Value.constant(np.zeros(1, np.float32), "unused"))  # The engine asserts that there is one.
        if self.data.tell() > _LARGEST_DATA:
            raise UnsupportedError("MACE holds at most 2 GiB of weights", hint="try --quantize float16")
        self.net.data_size = self.data.tell()

    def _declare(self, infos: Any, value: Value, node: Node | None, perm: Sequence[int], inner: Value | None) -> None:
        """A Transpose between NCHW at an end and NHWC inside is left to the engine, which may not need it."""
        layout = Layout.NHWC
        if node and inner and node.op == "Transpose" and node.attrs["perm"] == perm and self._is_inner(inner):
            layout, self._names[inner] = Layout.NCHW, value.name
            self._left_to_engine.add(node)
        infos.add(name=value.name, dims=value.shape, data_type=TYPES[kernel_type(value)], data_format=layout)

    def _is_inner(self, value: Value) -> bool:
        return bool(value.producer) and not value.is_output and self._names[value] == value.name

    def _write_node(self, node: Node, operator: Emit) -> None:
        x, y, args = operator.inputs[0], node.output, operator.attrs
        dtype = kernel_type(x if operator.op == "Dequantize" else y)
        inputs, name = list(map(self._tensor, operator.inputs)), self._names[y]
        is_image = x.rank == 4 and operator.native != Takes.NHWC
        if dtype != "float32":
            self.integer_kernels.add(operator.op)
        elif self.dtype and operator.native == Takes.NCHW:
            # A quantized model is NHWC throughout, and the engine does not transpose for the float kernels in it.
            before, after = self._namer(f"{name}/input_nchw"), self._namer(f"{name}/nchw")
            self._add("Transpose", inputs[:1], before, permuted(x.shape, _TO_NCHW), Layout.NHWC, {"dims": _TO_NCHW})
            self._add(operator.op, [before, *inputs[1:]], after, permuted(y.shape, _TO_NCHW), Layout.NONE, args)
            self._add("Transpose", [after], name, y.shape, Layout.NHWC, {"dims": _TO_NHWC})
            return
        elif self.dtype:
            is_image = False
        elif is_image and operator.native in (None, Takes.EITHER):
            args = {**args, "has_data_format": 1}
        written = self._add(operator.op, inputs, name, y.shape, Layout.AUTO if is_image else Layout.NHWC, args, dtype)
        written.output_type.append(TYPES[kernel_type(y)])
        if y.quant:
            written.quantize_info.add(**_range(y.quant))

    def _add(
        self,
        op: str,
        inputs: Sequence[str],
        name: str,
        shape: Shape,
        layout: Layout,
        args: Mapping[str, Any],
        dtype: str = "float32",
    ) -> Any:
        written = self.net.op.add(type=op, name=name, input=inputs, output=[name], output_shape=[{"dims": shape}])
        _add_arguments(written, op, {"T": TYPES[dtype], "data_format": layout, **args})
        return written

    def _tensor(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = self._namer(value.name or "constant")
            # With a half among the weights, the engine forgets the scales of the others.
            half = as_half(value) if self.graph.half_weights and not self.dtype else None
            array = value.stored if half is None else half
            self.data.write(bytes(-self.data.tell() % _ALIGNMENT))
            self.net.tensors.add(
                name=self._names[value],
                dims=array.shape,
                data_type=TYPES[array.dtype.name],
                offset=self.data.tell(),
                data_size=array.size,
                **({"quantized": True, **_range(value.quant, is_weight=True)} if value.quant else {}),
            )
            self.data.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        return self._names[value]
