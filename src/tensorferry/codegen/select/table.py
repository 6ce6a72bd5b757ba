"""A processor's kernels, which define what is legal for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.steps import Step
from tensorferry.errors import Declined, require
from tensorferry.formats.writing.table import Legality
from tensorferry.ir import Node


@dataclass(frozen=True)
class Kernel:
    ops: Collection[str]
    plan: Callable[[Node], Step]
    """It packs weights, which takes time. It may still decline a node that a later kernel in the table takes."""
    needs: Sequence[Callable[[Node], object]] = ()
    """Quick tests, which decline a node through `require`."""
    is_composite: bool = False
    """It reads what earlier nodes read and does their work too, so they may not be needed. It makes nothing legal."""
    goes_by_rows: bool = False
    """It is composite, and yet a stage of fused layers can use it."""

    def check(self, node: Node) -> None:
        for need in self.needs:
            need(node)


class KernelTable(Legality):
    """The first kernel that takes a node computes it, so the special ones come before the general ones."""

    title = "C"

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._by_op: dict[str, list[Kernel]] = {}
        self._composites: dict[str, list[Kernel]] = {}
        for kernel in kernels:
            for op in kernel.ops:
                (self._composites if kernel.is_composite else self._by_op).setdefault(op, []).append(kernel)

    def check(self, node: Node) -> None:
        """The most general kernel is asked first, and gives the reason if none takes the node."""
        if not node.is_opaque:
            for value in (*node.inputs, *node.outputs):
                require(value.is_static and value.container is None, "its shapes are known only as the model runs")
                require(value.stored_dtype.name in TYPES, f"C has no type for {value.dtype}")
        reasons = []
        for kernel in reversed(self._by_op.get(node.op, [])):
            try:
                return kernel.check(node)
            except Declined as reason:
                reasons.append(reason)
        raise reasons[0] if reasons else self.no_such_operator(node)

    def step(self, node: Node, *, may_be_fused: bool = True) -> Step:
        """For a legal node. Composite kernels are tried first; if it `may_be_fused`, only those that go by rows."""
        composites = [kernel for kernel in self._composites.get(node.op, []) if kernel.goes_by_rows or not may_be_fused]
        *special, general = [*composites, *self._by_op[node.op]]
        for kernel in special:
            with contextlib.suppress(Declined):
                kernel.check(node)
                return kernel.plan(node)
        general.check(node)
        return general.plan(node)


def reals(node: Node) -> None:
    require(node.inputs[0].dtype == "float32", f"its kernel does not take {node.inputs[0].dtype}")


def in_int8(node: Node) -> None:
    require(node.output.quant and node.output.stored_dtype == "int8", "its kernel is for int8")


def quantized(node: Node) -> None:
    require(node.output.quant and node.output.stored_dtype in ("int8", "int16"), "its kernel is for int8 and int16")


def not_in_int16(node: Node) -> None:
    require(node.output.stored_dtype != "int16", "its kernel is for int8 and float32")
