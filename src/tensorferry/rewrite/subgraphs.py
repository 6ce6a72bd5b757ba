"""ONNX's If, Loop and Scan as plain operators, for the targets that have no control flow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tensorferry.errors import require
from tensorferry.ir import Builder, Node, Value, limits
from tensorferry.ir.onnx import protos
from tensorferry.ir.onnx.functions import add_standard, either
from tensorferry.ir.types import OPSET
from tensorferry.rewrite.folding import fold_built

CONTROL_FLOW = frozenset(f"{protos.STANDARD_DOMAIN}::{op}" for op in ("If", "Loop", "Scan"))
Scope = Mapping[str, Value]
Body = Callable[[Sequence[Value]], list[Value]]


def unrolled(b: Builder, node: Node, arguments: Sequence[Value | None]) -> list[Value]:
    """What an opaque node of `CONTROL_FLOW` gives for these arguments, the last of which its bodies capture."""
    names = node.attrs.get(protos.CAPTURES, ())
    own = len(arguments) - len(names)
    scope = {name: value for name, value in zip(names, arguments[own:], strict=True) if value}
    attributes = [item for item in node.attrs.values() if isinstance(item, onnx.AttributeProto)]
    return _Unroller(b).translate(node.op.rpartition(":")[2], arguments[:own], attributes, len(node.outputs), scope)


class _Unroller:
    def __init__(self, b: Builder) -> None:
        self._b, self._steps = b, 0

    def translate(
        self, op: str, inputs: Sequence[Any], attributes: Sequence[onnx.AttributeProto], outputs: int, scope: Scope
    ) -> list[Value]:
        attrs = {item.name: protos.attribute_value(item) for item in attributes}
        bodies = {name: self._body(item, scope) for name, item in attrs.items() if isinstance(item, onnx.GraphProto)}
        if bodies:
            unroll: Any = {"If": self._branch, "Loop": self._loop, "Scan": self._scan}.get(op)
            require(unroll, f"it holds a {op}")
            return list(unroll(*inputs, **{**attrs, **bodies}))
        own = Builder(self._b.name)
        results = fold_built(own, add_standard(own, op, OPSET, inputs, attrs, outputs))
        self._b.created.update(own.created)
        return results

    def _body(self, graph: onnx.GraphProto, scope: Scope) -> Body:
        is_inside = all(tensor.data_location != tensor.EXTERNAL for tensor in graph.initializer)
        require(is_inside and not graph.sparse_initializer, "its constants are not stored in it")
        known = {**scope, **{item.name: Value.constant(onnx.numpy_helper.to_array(item)) for item in graph.initializer}}

        def call(inputs: Sequence[Value]) -> list[Value]:
            self._steps += 1  # Nested loops share one limit.
            is_small = self._steps <= limits.MOST_UNROLLED_STEPS and len(self._b.created) <= limits.MOST_NODES
            require(is_small, "it has too many steps to unroll")
            values = {**known, **{info.name: value for info, value in zip(graph.input, inputs, strict=True)}}
            for node in graph.node:
                require(not node.domain, f"it holds a {node.op_type}")
                operands = [values[name] if name else None for name in node.input]
                results = self.translate(node.op_type, operands, node.attribute, len(node.output), values)
                values.update(zip(node.output, results, strict=False))
            return [values[info.name] for info in graph.output]

        return call

    def _branch(self, condition: Value, *, then_branch: Body, else_branch: Body) -> list[Value]:
        """If the data decides, both are computed and one result is kept."""
        if condition.is_constant:
            return then_branch([]) if condition.scalar else else_branch([])
        pairs = zip(then_branch([]), else_branch([]), strict=True)
        return [either(self._b, self._b.reshape(condition, ()), *pair) for pair in pairs]

    def _loop(self, count: Value | None, condition: Value | None, *start: Value, body: Body) -> list[Value]:
        state, steps, goes_on = list(start), list[list[Value]](), condition or Value.constant(np.True_)
        while True:
            is_fixed = goes_on.is_constant and (not count or count.is_constant)
            require(is_fixed, "loops are unrolled, and this one has no fixed number of steps")
            if not goes_on.scalar or (count and len(steps) >= count.stored.item()):
                break
            again, *results = body([Value.constant(np.int64(len(steps))), goes_on, *state])
            state, goes_on = results[: len(start)], again if condition else goes_on
            steps.append(results[len(start) :])
        require(steps, "it has no steps")
        return [*state, *(self._b.stack(column, 0) for column in zip(*steps, strict=True))]

    def _scan(self, *inputs: Value, body: Body, num_scan_inputs: int, **options: Sequence[int]) -> list[Value]:
        def option(name: str, place: int) -> int:
            return options[name][place] if name in options else 0

        state, scanned, steps = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:], []
        length = scanned[0].size(option("scan_input_axes", 0))
        for t in range(length):
            cells = [length - 1 - t if option("scan_input_directions", i) else t for i in range(len(scanned))]
            items = [self._b.Gather(x, cells[i], axis=option("scan_input_axes", i)) for i, x in enumerate(scanned)]
            results = body([*state, *items])
            state = results[: len(state)]
            steps.append(results[len(state) :])
        require(steps, "it has no steps")
        return state + [
            self._b.stack(column[:: -1 if option("scan_output_directions", i) else 1], option("scan_output_axes", i))
            for i, column in enumerate(zip(*steps, strict=True))
        ]
