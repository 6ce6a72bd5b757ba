"""Values, and the nodes that link them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensorferry.errors import Declined, InvalidModelError
from tensorferry.ir.dims import Dim, Shape
from tensorferry.ir.quantization import Quantization
from tensorferry.ir.semantics.families import weight_roles
from tensorferry.ir.types import (
    FLOAT32,
    Array,
    DType,
    Perm,
    fixed_product,
    format_shape,
    inverse,
    is_identity,
    permuted,
)

if TYPE_CHECKING:
    import onnx


REFUSAL = "why it is opaque"
"""The attribute of an opaque node that says what kept its reader from translating it."""
UNTYPED_INPUT = "the type of its input is not known"
"""A refusal that is no fault of the operator's own."""
NON_NEGATIVE = "indices are not negative"
"""The attribute of a Gather or a GatherND whose source promises that. No file holds it."""


class Origin(NamedTuple):
    """The tensor of the source model that a value holds, transposed by `perm` if that is given."""

    name: str
    perm: Perm | None = None

    def transposed(self, perm: Perm) -> Origin:
        total = perm if self.perm is None else permuted(self.perm, perm)
        return Origin(self.name, None if is_identity(total) else total)

    def from_source(self, array: Array) -> Array:
        return array if self.perm is None else array.transpose(self.perm)

    def to_source(self, array: Array) -> Array:
        return array if self.perm is None else array.transpose(inverse(self.perm))


class Value:
    """A tensor: an input, a constant, or the result of a node.

    A quantized value stands for real numbers, so its `dtype` is float32 and its `stored_dtype` an integer type.
    A node reads the real numbers of its inputs, and its result is rounded as its output's `quant` says.
    """

    __slots__ = (
        "container",
        "data",
        "dims",
        "dtype",
        "is_output",
        "name",
        "origin",
        "producer",
        "quant",
        "symbolic",
        "uses",
    )

    def __init__(
        self,
        name: str = "",
        dtype: npt.DTypeLike = FLOAT32,
        shape: Sequence[Dim] | None = None,
        *,
        quant: Quantization | None = None,
    ) -> None:
        self.name = name
        self.dtype: DType = FLOAT32 if quant else np.dtype(dtype)
        self.dims: Shape | None = None if shape is None else tuple(shape)
        """The shape, or None if even the rank is unknown."""
        self.quant = quant
        self.data: Array | None = None
        """What a constant stores: the integers, if it is quantized. Never modified in place."""
        self.origin: Origin | None = None
        self.producer: Node | None = None
        self.uses: dict[Node, int] = {}
        self.is_output = False
        self.symbolic: Array | None = None
        """For shape arithmetic: each element as a number, an expression in open sizes, or None if unknown."""
        self.container: onnx.TypeProto | None = None
        """The type of an ONNX sequence, map or optional, which only passes through."""

    @classmethod
    def constant(cls, data: npt.ArrayLike, name: str = "", *, quant: Quantization | None = None) -> Value:
        array = np.asarray(data)
        if quant and not quant.fits(array.shape):
            raise InvalidModelError(f"'{name}' has the shape {format_shape(array.shape)}, which does not fit {quant}")
        value = cls(name, array.dtype, array.shape, quant=quant)
        value.data = array
        return value

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise Declined(f"the rank of '{self.label}' is unknown", hint="give the input shapes with --inputs")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return self.dims is not None and all(isinstance(dim, int) for dim in self.dims)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return tuple(self.size(axis) for axis in range(self.rank))

    def size(self, axis: int) -> int:
        """The size of one axis, which must be fixed."""
        dim = self.shape[axis]
        if isinstance(dim, str):
            reason = f"axis {axis % self.rank} of '{self.label}' must have a fixed size"
            raise Declined(reason, hint="give the input shapes with --inputs")
        return dim

    @property
    def elements(self) -> int:
        """The number of elements, with open dimensions taken as 1."""
        return fixed_product(self.dims or ())

    @property
    def stored_dtype(self) -> DType:
        return self.quant.dtype if self.quant else self.dtype

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def stored(self) -> Array:
        """A constant's elements as they are stored."""
        if self.data is None:
            raise Declined(f"'{self.label}' must be a constant")
        return self.data

    @property
    def array(self) -> Array:
        """A constant's elements as the numbers they stand for."""
        return self.to_real(self.stored)

    def to_real(self, stored: Array) -> Array:
        return self.quant.dequantize(stored) if self.quant else stored

    def to_stored(self, real: Array) -> Array:
        return self.quant.quantize(real) if self.quant else real

    def ints(self) -> list[int]:
        return [int(item) for item in self.stored.reshape(-1)]

    @property
    def scalar(self) -> float | None:
        """The number in a constant of one element; otherwise None."""
        return float(self.array.item()) if self.data is not None and self.data.size == 1 else None

    @property
    def consumers(self) -> list[Node]:
        return list(self.uses)

    @property
    def sole_consumer(self) -> Node | None:
        """The one node that reads this value, if nothing else does and it is no output."""
        return next(iter(self.uses)) if len(self.uses) == 1 and not self.is_output else None

    def produced_by(self, *ops: str) -> Node | None:
        return self.producer if self.producer and self.producer.op in ops else None

    @property
    def label(self) -> str:
        """The name to show a user: the source's, where there is one."""
        if self.origin:
            return self.origin.name
        return self.name or (self.producer.name if self.producer else "")

    def share_origin(self) -> None:
        """Tell the input of a Transpose what it holds, since it may outlive this value."""
        transpose = self.produced_by("Transpose")
        if self.origin and transpose and "perm" in transpose.attrs:
            x = transpose.inputs[0]
            if x.origin is None and x.producer and x.quant == self.quant:
                x.origin = self.origin.transposed(inverse(transpose.attrs["perm"]))

    def detached(self) -> Value:
        """A copy that no node produces or reads."""
        twin = Value(self.name, self.dtype, self.dims, quant=self.quant)
        twin.data, twin.origin, twin.symbolic, twin.container = self.data, self.origin, self.symbolic, self.container
        return twin

    def __repr__(self) -> str:
        return f"<{self.label or 'value'}: {self.quant or self.dtype} {format_shape(self.dims)}>"


class Node:
    """One operator. `name` is that of the source's layer it came from.

    An operator outside the vocabulary is opaque, and its `op` is `domain::type`.
    """

    __slots__ = ("arguments", "attrs", "name", "op", "outputs")

    def __init__(
        self,
        op: str,
        arguments: Iterable[Value | None],
        attrs: Mapping[str, Any],
        outputs: Iterable[Value],
        name: str = "",
    ) -> None:
        self.op = op
        self.arguments = list(arguments)
        """The inputs by position; None stands for an optional one that is left out."""
        while self.arguments and self.arguments[-1] is None:
            self.arguments.pop()
        self.attrs = dict(attrs)
        self.outputs = list(outputs)
        self.name = name
        self.link()
        for value in self.outputs:
            value.producer = self

    @property
    def inputs(self) -> list[Value]:
        """The inputs that are present. Use `argument` for one that may follow an omitted one."""
        return list(filter(None, self.arguments))

    def argument(self, position: int) -> Value | None:
        return self.arguments[position] if position < len(self.arguments) else None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def weights(self) -> dict[str, Value]:
        """The inputs that are trained constants, by role: "weight", "recurrent weight" or "bias"."""
        roles = weight_roles(self.op).items()
        return {role: value for position, role in roles if (value := self.argument(position)) and value.is_constant}

    @property
    def is_opaque(self) -> bool:
        return "::" in self.op

    @property
    def is_live(self) -> bool:
        return any(value.uses or value.is_output for value in self.outputs)

    def replace_input(self, old: Value, new: Value) -> None:
        self.unlink()
        self.arguments = [new if value is old else value for value in self.arguments]
        self.link()

    def set_argument(self, position: int, new: Value) -> None:
        self.unlink()
        self.arguments += [None] * (position + 1 - len(self.arguments))
        self.arguments[position] = new
        self.link()

    def link(self) -> None:
        for value in self.inputs:
            value.uses[self] = value.uses.get(self, 0) + 1

    def unlink(self) -> None:
        for value in self.inputs:
            value.uses.pop(self, None)

    def __str__(self) -> str:
        return f"{self.op.rpartition('::')[2]} '{self.name or self.output.label}'"

    def __repr__(self) -> str:
        return f"<{self}>"
