"""The two files of a model, with the checks that the engine makes as it loads them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError
from tensorferry.formats.io import wire
from tensorferry.formats.io.files import map_file
from tensorferry.formats.io.messages import parse_binary
from tensorferry.formats.mace.schema import CPU, GPU, TYPES, pb
from tensorferry.ir import Quantization, Value

_SLOTS = {
    "f": """activation_coefficient alpha beta bias constant_value epsilon hardsigmoid_alpha hardsigmoid_beta
    height_scale max_limit scalar_input width_scale""",
    "s": "activation mode nearest_mode",
    "floats": "coeff",
    "ints": "dilations dim dims kernels padding_values paddings size strides",
}
_SLOT_OF = {name: slot for slot, names in _SLOTS.items() for name in names.split()}
_LIST_OF_AXES = ("Reduce", "Squeeze", "Unsqueeze")


def slot_of(op: str, argument: str) -> str:
    """The field in which the engine looks for an argument's value."""
    return "ints" if argument == "axis" and op in _LIST_OF_AXES else _SLOT_OF.get(argument, "i")


def arguments_of(owner: Any, op: str = "") -> dict[str, Any]:
    found = {}
    for argument in owner.arg:
        slot = slot_of(op, argument.name)
        filled = {field.name for field, _ in argument.ListFields()} - {"name"}
        if slot not in filled and (filled or slot not in ("floats", "ints")):
            raise InvalidModelError(
                f"the argument '{argument.name}' of '{owner.name}' has no value in its field {slot}"
            )
        if argument.name in found and not op:
            raise InvalidModelError(f"it gives the argument '{argument.name}' twice")
        value = getattr(argument, slot)
        found[argument.name] = (
            value.decode(errors="replace") if slot == "s" else value if len(slot) == 1 else list(value)
        )
    return found


def type_named(number: int) -> str:
    for name, known in TYPES.items():
        if known == number:
            return name
    raise UnsupportedError(f"the data type {number} is not supported")


def is_bare(data: bytes | memoryview) -> bool:
    """Releases up to 1.0.4 store one NetDef, without a MultiNetDef around it."""
    return data[:1] == wire.bytes_header(1, 0)[:1]


def read_net(path: Path) -> Any:
    data = map_file(path)
    nets = [parse_binary(pb.NetDef, data)] if is_bare(data) else parse_binary(pb.MultiNetDef, data).net_def
    if len(nets) > 1:
        raise UnsupportedError(f"it is divided into {len(nets)} graphs, and only one is supported")
    if not nets or not nets[0].op:
        raise InvalidModelError("it holds no operators")
    net, runtime = nets[0], arguments_of(nets[0]).get("runtime_type", CPU if is_bare(data) else None)
    if runtime is None or not net.input_info or not net.output_info:
        raise InvalidModelError("it does not state its runtime, inputs and outputs, so MACE cannot load it")
    if runtime not in (CPU, GPU):
        raise UnsupportedError("it was rewritten for an accelerator", hint="convert the model for MACE's cpu runtime")
    if type_named(net.data_type) not in ("float32", "float16"):
        raise InvalidModelError("its data type must be float, even if it is quantized")
    return net


def read_constants(net: Any, path: Path) -> Iterable[Value]:
    whole = map_file(path)
    end = net.data_offset + net.data_size if net.data_size else len(whole)
    data = whole[net.data_offset : end]
    for tensor in net.tensors:
        dtype, count = np.dtype(type_named(tensor.data_type)).newbyteorder("<"), math.prod(tensor.dims)
        if min((net.data_offset, net.data_size, tensor.offset, *tensor.dims)) < 0 or tensor.data_size != count:
            raise InvalidModelError(f"the size of '{tensor.name}' does not fit its shape")
        if end > len(whole) or tensor.offset + count * dtype.itemsize > len(data):
            raise InvalidModelError(f"{path} is cut short, or belongs to another model", hint="save both files again")
        array = np.frombuffer(data, dtype, count, tensor.offset).reshape(tensor.dims)
        is_quantized = dtype.kind != "f" and (tensor.quantized or tensor.scale or dtype.itemsize < 4)
        quant = Quantization(tensor.scale, tensor.zero_point, dtype.name) if is_quantized else None
        yield Value.constant(
            array.astype(np.float32, copy=False) if dtype.kind == "f" else array, tensor.name, quant=quant
        )
