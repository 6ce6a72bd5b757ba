"""Inputs that the user gave one value for good. The graph lacks them, but the source's runtime still asks for them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import UsageError
from tensorferry.execute.runtime import AdaptedRuntime, Runtime
from tensorferry.formats.base import Format
from tensorferry.formats.reading.feedback import as_in_the_file, with_feedback
from tensorferry.formats.reading.pixels import fed_with_pixels
from tensorferry.ir import Array, Graph, Value
from tensorferry.ir.types import compatible, format_shape
from tensorferry.options import FormatOptions

_KEY = "constants"


def as_constant(name: str, numbers: Any, declared: Value | None) -> Value:
    """`numbers` in the type of the tensor, and spread over its shape if that is fixed."""
    try:
        given = np.asarray(numbers)
        like = declared or Value(dtype={"b": "bool", "i": "int32"}.get(given.dtype.kind, "float32"))
        array = np.broadcast_to(given, like.static_shape if like.is_static else given.shape).astype(like.dtype)
        if compatible(like.dims, array.shape) and (like.dtype.kind == "f" or np.all(array == given)):
            return Value.constant(like.to_stored(array), name, quant=like.quant)
    except (TypeError, ValueError):
        pass
    kind = f"{declared.dtype} {format_shape(declared.dims)}" if declared else "a tensor of numbers"
    raise UsageError(f"'{name}' is {kind}, so it cannot be {numbers}")


def remember_constants(graph: Graph, inputs: Sequence[Value]) -> None:
    """`inputs` are all of the source's, in order."""
    if constants := {place: value.detached() for place, value in enumerate(inputs) if value.is_constant}:
        graph.metadata[_KEY] = constants


def source_runtime(form: Format, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
    """The runtime of the file that `graph` was read from."""
    return fed_with_pixels(
        graph, lambda own: with_feedback(_with_constants(form, path, as_in_the_file(own), options), own)
    )


def _with_constants(form: Format, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
    if not (constants := graph.metadata.get(_KEY)):
        return form.source_runtime(path, graph, options)
    whole = copy.copy(graph)
    whole.inputs = _merged(graph.inputs, constants)
    return _FedRuntime(
        form.source_runtime(path, whole, options), {place: value.stored for place, value in constants.items()}
    )


def _merged(items: Sequence[Any], by_place: Mapping[int, Any]) -> list[Any]:
    others = iter(items)
    return [by_place[place] if place in by_place else next(others) for place in range(len(items) + len(by_place))]


class _FedRuntime(AdaptedRuntime):
    def __init__(self, inner: Runtime, constants: Mapping[int, Array]) -> None:
        super().__init__(inner)
        self._constants = constants

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._inner.run(_merged(inputs, self._constants))

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        return self._inner.trace(_merged(inputs, self._constants))
