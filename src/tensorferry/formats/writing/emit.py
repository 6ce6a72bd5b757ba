"""One operator of a target's, as an entry of a writer's table gives it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from tensorferry.ir import DType, Value


@dataclass(eq=False)
class Emit:
    """An input is a value of the graph, None, or another `Emit`, which stands for its first result.

    Some targets also take arrays, numbers and lists.
    """

    op: str
    inputs: Sequence[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[Value] = ()
    """By default those of the node. A target that states every tensor's type needs them of a nested operator."""
    _: KW_ONLY
    then: Sequence[Emit] = ()
    """Operators that follow it, to give the node's other results."""
    version: int = 1
    """The least version of the operator that has its attributes."""
    native: Any = None
    """Whatever else one target's writer needs. Its table says what that is."""

    def __iter__(self) -> Iterator[Any]:
        """`op, inputs, attrs = emit`"""
        return iter((self.op, self.inputs, self.attrs))

    @property
    def dtype(self) -> DType:
        return self.outputs[0].dtype

    def flattened(self) -> list[Emit]:
        """It and all that is nested in it or follows it, each once, in an order of execution."""
        order: dict[Emit, None] = {}

        def visit(emit: Emit) -> None:
            for operand in emit.operands():
                if isinstance(operand, Emit) and operand not in order:
                    visit(operand)
            order[emit] = None

        for emit in (self, *self.then):
            visit(emit)
        return list(order)

    def operands(self) -> list[Any]:
        """The inputs, with the items of a list in its place."""
        return [item for operand in self.inputs for item in (operand if isinstance(operand, list) else [operand])]

    def values_read(self) -> list[Value]:
        return [item for emit in self.flattened() for item in emit.operands() if isinstance(item, Value)]
