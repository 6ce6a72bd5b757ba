"""Translates one layer, in whatever branch it is, and the functions that loops and conditions call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.tensorflow.frames import Body, kind, producers_of, structured
from tensorferry.formats.tensorflow.functions import FunctionName, Library, is_assignment
from tensorferry.formats.tensorflow.reads import reads
from tensorferry.formats.tensorflow.reads.complex_numbers import meets_complex, translate_complex
from tensorferry.formats.tensorflow.reads.control import DEAD, Guarded, guarded
from tensorferry.ir import Array, Builder, limits
from tensorferry.rewrite.folding import fold_built

Stored = Callable[[Layer], Array | None]
"""Gives the value of a constant or a variable that is kept outside the graph."""


class Evaluator:
    def __init__(self, library: Library, stored: Stored = lambda layer: None) -> None:
        self._library, self._stored = library, stored
        self._bodies: dict[tuple[str, str], Body] = {}
        self._depth = self._steps = self._translated = 0

    def translate(self, b: Builder, layer: Layer, inputs: Sequence[Any]) -> list[Any]:
        operands = inputs[: len(inputs) - layer.raw.guards]
        if kind(layer) == "Merge":
            return reads.translate(b, layer.op, operands, layer.attrs)
        if any(item is DEAD for item in inputs):
            return [DEAD] * len(layer.outputs)
        if not self._depth:
            self._steps = 0
        conditions = frozenset().union(*(item.conditions for item in inputs if isinstance(item, Guarded)))
        operands = [item.value if isinstance(item, Guarded) else item for item in operands]
        offered = {**layer.raw.offered, "calls": self, "stored": lambda: self._stored(layer)}
        translate = translate_complex if meets_complex(layer.op, operands, offered) else reads.translate
        results = translate(b, layer.op, operands, layer.attrs, **offered)
        return [guarded(result, conditions) for result in fold_built(b, results)] if conditions else results

    def count_step(self) -> None:
        """Nested loops share one limit."""
        self._steps += 1
        if self._steps > limits.MOST_UNROLLED_STEPS:
            raise UnsupportedError(f"loops are unrolled, and this one takes over {limits.MOST_UNROLLED_STEPS} steps")

    def call(self, b: Builder, function: FunctionName | Body, arguments: Sequence[Any]) -> list[Any]:
        body = function if isinstance(function, Body) else self._body(function)
        if body.assignments:
            raise UnsupportedError(f"{body.assignments[0]} in it changes a variable, and state is not supported")
        if body.order is None:
            body.order = _order(body)
        self._translated += len(body.order) + 1
        if self._depth > limits.DEEPEST_NESTING or self._translated > limits.MOST_NODES:
            raise UnsupportedError("it nests too deeply, or makes too many operators once it is unrolled")
        values = dict(zip(body.arguments, arguments, strict=True))
        self._depth += 1
        try:
            for layer in body.order:
                values.update(zip(layer.outputs, self._inside(b, layer, values), strict=False))
        finally:
            self._depth -= 1
        return [values[name] for name in body.results]

    def _inside(self, outer: Builder, layer: Layer, values: dict[str, Any]) -> list[Any]:
        b = Builder(outer.name)
        try:
            if missing := [name for name in layer.inputs if name not in values]:
                raise UnsupportedError(f"its input '{missing[0]}' is a result that is not supported")
            return fold_built(b, self.translate(b, layer, [values[name] for name in layer.inputs]))
        except TensorferryError as error:
            if not error.message.startswith("at "):
                error.message = f"at {layer}: {error.message}"
            raise

    def _body(self, called: FunctionName) -> Body:
        key = called.name, str(sorted((name, str(value)) for name, value in called.attrs.items()))
        if key not in self._bodies:
            arguments, results, layers = self._library.function(called)
            assignments = [layer for layer in layers if is_assignment(layer.op)]
            self._bodies[key] = Body(arguments, results, producers_of(structured(layers)), assignments)
        return self._bodies[key]


def _order(body: Body) -> list[Layer]:
    given, order = set(body.arguments), []
    is_done: dict[Layer, bool] = {}
    stack: list[tuple[Layer | None, Iterator[str]]] = [(None, iter(body.results))]
    while stack:
        layer, pending = stack[-1]
        for name in pending:
            if name in given:
                continue
            producer = body.producers.get(name)
            if producer is None or is_done.get(producer) is False:
                raise InvalidModelError(f"in its body, '{name}' depends on itself or on nothing")
            if producer not in is_done:
                is_done[producer] = False
                stack.append((producer, iter(producer.inputs)))
                break
        else:
            stack.pop()
            if layer:
                is_done[layer] = True
                order.append(layer)
    return order
