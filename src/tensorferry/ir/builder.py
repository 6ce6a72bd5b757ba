"""Adds nodes, inferring their types as it goes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorferry.errors import Declined
from tensorferry.ir import folding, limits
from tensorferry.ir.dims import Dim
from tensorferry.ir.nodes import NON_NEGATIVE, Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.quantization import Quantization
from tensorferry.ir.semantics.arguments import NO_CLAMP, Clamp, keeps_quantization
from tensorferry.ir.semantics.attributes import normalize
from tensorferry.ir.semantics.inference import infer
from tensorferry.ir.semantics.registry import OPERATORS, standard_schema, type_variables
from tensorferry.ir.types import INT64, channels_first_perm, channels_last_perm, is_identity, reshape_target

Operand: TypeAlias = Value | npt.ArrayLike | None

END = 2**63 - 1
"""As a bound of a Slice: the end of the axis, however long."""


class Builder:
    """`b.Conv(x, w, strides=(2, 2))` adds a node and returns its result; `add` serves operators with several.

    Arrays become constants as they are. Python numbers and lists take the type that the operator needs.
    What can be told now is returned as a constant, so the shape of a reshaped tensor is known at once.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name
        """The source layer that new nodes are named after."""
        self.created: dict[Node, None] = {}

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attrs: self.add(op, operands, attrs)[0]

    def add(self, op: str, operands: Sequence[Operand], attrs: Mapping[str, Any] = {}, outputs: int = 1) -> list[Value]:
        arguments = _as_values(op, operands)
        node = Node(op, arguments, normalize(op, arguments, attrs), [Value() for _ in range(outputs)], self.name)
        try:
            _infer_expanded(node) if op in OPERATORS else infer(node, standard_schema(op))
            for output in node.outputs:
                limits.check_tensor_size([dim for dim in output.dims or () if isinstance(dim, int)], output.dtype)
            folded = folding.fold(node)
        except BaseException:
            node.unlink()
            raise
        if folded is not None:
            node.unlink()
            return folded
        _inherit_quantization(node)
        self.created[node] = None
        return node.outputs

    def opaque(
        self, op: str, arguments: Sequence[Value | None], attrs: Mapping[str, Any], outputs: Sequence[Value]
    ) -> list[Value]:
        """An operator outside the vocabulary, `domain::type`, whose `outputs` the caller has typed."""
        self.created[Node(op, arguments, attrs, outputs, self.name)] = None
        return list(outputs)

    def rebuild(self, node: Node, operands: Sequence[Operand] | None = None, **changes: Any) -> list[Value]:
        """`node` again, on other operands or with other attributes."""
        operands = node.arguments if operands is None else operands
        return self.add(node.op, operands, {**node.attrs, **changes}, len(node.outputs))

    def expand(self, node: Node, operands: Sequence[Value | None] | None = None) -> list[Value]:
        """One of our own operators, spelled in others."""
        results = OPERATORS[node.op].expand(self, *(node.arguments if operands is None else operands), **node.attrs)
        return [results] if isinstance(results, Value) else list(results)

    def cast(self, x: Value, dtype: npt.DTypeLike) -> Value:
        return x if x.dtype == dtype else self.Cast(x, to=protos.element_type_of(np.dtype(dtype)))

    def clamp(self, x: Value, bounds: Clamp) -> Value:
        if bounds == NO_CLAMP:
            return x
        if bounds == (0, np.inf) and x.dtype.kind == "f":
            return self.Relu(x)
        return self.Clip(x, *(bound if np.isfinite(bound) else None for bound in bounds))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if is_identity(perm) else self.Transpose(x, perm=perm)

    def to_channels_first(self, x: Value) -> Value:
        return self.transpose(x, channels_first_perm(x.rank))

    def to_channels_last(self, x: Value) -> Value:
        return self.transpose(x, channels_last_perm(x.rank))

    def reshape(self, x: Value, shape: Sequence[Dim], *like: Value) -> Value:
        """`shape` may hold one -1, and open dimensions of `x` or of the values `like`."""
        if tuple(shape) == x.dims:
            return x
        target = reshape_target(x.dims, tuple(shape))
        if target is None:
            return self.Reshape(x, self.sizes(shape, x, *like), allowzero=int(0 in shape))
        y = self.Reshape(x, target)
        if -1 not in shape and not y.is_constant:
            y.dims = tuple(shape)
        return y

    def sizes(self, shape: Sequence[Dim], *like: Value) -> Value:
        """`shape` as an int64 vector. Open dimensions are read at run time from the values `like`."""
        if all(isinstance(dim, int) for dim in shape):
            return Value.constant(np.array(shape, INT64))
        parts = [np.array([dim], INT64) if isinstance(dim, int) else self._open_size(dim, like) for dim in shape]
        return self.Concat(*parts, axis=0)

    def _open_size(self, dim: str, like: Sequence[Value]) -> Value:
        for value in like:
            if dim in value.shape:
                return self.Gather(self.Shape(value), [value.shape.index(dim)])
        raise Declined("it needs a size that is open", hint="give the input shapes with --inputs")

    def with_rank(self, x: Value, rank: int) -> Value:
        """`x` with axes of size 1 in front, as broadcasting would add them."""
        return x if x.rank >= rank else self.Unsqueeze(x, list(range(rank - x.rank)))

    def positions(self, x: Value, axis: int) -> Value:
        """0, 1, 2, ... along one axis of `x`, shaped to broadcast against it."""
        size = x.shape[axis]
        steps = (
            self.Range(0, self.Gather(self.Shape(x), axis), 1)
            if isinstance(size, str)
            else Value.constant(np.arange(size))
        )
        return self.reshape(steps, (steps.shape[0], *[1] * (x.rank - 1 - axis)))

    def slice(self, x: Value, parts: Mapping[int, slice]) -> Value:
        """Index some axes as NumPy does."""
        taken = {axis: part for axis, part in parts.items() if part != slice(None)}
        if not taken:
            return x
        steps = [part.step or 1 for part in taken.values()]
        pairs = list(zip(taken.values(), steps, strict=True))
        starts = [(0 if step > 0 else -1) if part.start is None else part.start for part, step in pairs]
        ends = [(END if step > 0 else -END) if part.stop is None else part.stop for part, step in pairs]
        return self.Slice(x, starts, ends, list(taken), steps if set(steps) != {1} else None)

    def pad(self, x: Value, widths: Sequence[Sequence[int]], fill: Operand = None, mode: str = "constant") -> Value:
        """Pad each axis by (before, after), in one of ONNX's modes or as NumPy's "symmetric"."""
        if not any(before or after for before, after in widths):
            return x
        pads = [int(pair[side]) for side in (0, 1) for pair in widths]
        if mode == "symmetric":
            return self.SymmetricPad(x, pads=pads)
        return self.Pad(x, pads, fill, mode=mode)

    def take(self, x: Value, indices: Value, axis: int = 0) -> Value:
        """A Gather whose indices are known not to count from the end."""
        return self.add("Gather", [x, indices], {"axis": axis, NON_NEGATIVE: None if indices.is_constant else True})[0]

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.Concat(*(self.Unsqueeze(part, [axis]) for part in parts), axis=axis)

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        return self.add("Split", [x, list(sizes)], {"axis": axis}, len(sizes))

    def requantize(self, x: Value, quant: Quantization | None) -> Value:
        """The numbers of `x`, rounded as `quant` says, or as floats."""
        if x.quant == quant:
            return x
        if x.is_constant:
            return Value.constant(quant.quantize(x.array) if quant else x.array, x.name, quant=quant)
        y = self.Requantize(x)
        y.quant = quant
        return y

    def stored_as(self, x: Value, quant: Quantization | None) -> Value:
        """Like `requantize`, but a result that was just built and has no reader yet is rounded by its own node."""
        if x.quant == quant or quant is None or x.uses:
            return self.requantize(x, quant)
        chain = [x]
        while (node := chain[-1].producer) and node in self.created and chain[-1].quant is None:
            if not keeps_quantization(node):
                for value in chain:
                    value.quant = quant
                return x
            if len(node.outputs) > 1 or node.inputs[0].sole_consumer is not node:
                break
            chain.append(node.inputs[0])
        return self.requantize(x, quant)


def _as_values(op: str, operands: Sequence[Operand]) -> list[Value | None]:
    variables = type_variables(op)

    def convert(position: int, operand: Operand) -> Value | None:
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray | np.generic):
            return Value.constant(operand)
        variable = variables[min(position, len(variables) - 1)]
        for place, other in enumerate(operands):
            if isinstance(other, Value) and variables[min(place, len(variables) - 1)] == variable:
                return Value.constant(np.asarray(operand, other.dtype))
        array = np.asarray(operand)
        return Value.constant(
            array.astype(
                np.float32 if array.dtype.kind == "f" and array.size else INT64 if array.dtype.kind != "b" else bool
            )
        )

    return [convert(position, operand) for position, operand in enumerate(operands)]


def _infer_expanded(node: Node) -> None:
    results = Builder().expand(node, [value and value.detached() for value in node.arguments])
    for output, result in zip(node.outputs, results, strict=False):
        output.dtype, output.dims = result.dtype, result.dims


def _inherit_quantization(node: Node) -> None:
    quant = node.inputs[0].quant if node.inputs else None
    if quant and quant.axis is not None and node.op == "Transpose":
        node.output.quant = quant.transposed(node.attrs["perm"])
    if quant is None or quant.axis is not None:
        return
    if node.op == "Gather" and quant.bits == 4 and node.inputs[0].is_constant:
        return  # Runtimes have 4 bits for weights only.
    if keeps_quantization(node) or (node.op == "Concat" and all(value.quant == quant for value in node.inputs)):
        for output in node.outputs:
            if output.dtype.kind == "f":
                output.quant = quant
