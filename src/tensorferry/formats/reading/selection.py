"""The user's choice of inputs and outputs, in the names of a source."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping, Sequence

from tensorferry.errors import TensorferryError, UsageError
from tensorferry.formats.reading.source import Source
from tensorferry.options import InputShapes, StatePairs

Sizes = tuple[int | None, ...]
"""A shape in which None leaves a dimension as the model has it."""

_SHAPE = re.compile(r"(?:\d+|\?|-1)(?:[xX×](?:\d+|\?|-1))*")  # noqa: RUF001


def _items(given: str | Sequence[str]) -> list[str]:
    return [item.strip() for item in (given.split(",") if isinstance(given, str) else given) if item.strip()]


def _parse_input(item: str) -> tuple[str, Sizes | None]:
    name, equals, shape = item.rpartition("=")
    if shape == "scalar" and equals:
        return name, ()
    if _SHAPE.fullmatch(shape) and (equals or not shape.isdigit()):
        return name, tuple(int(size) if size.isdigit() else None for size in re.split(r"[^\d?-]", shape))
    if equals:
        raise UsageError(
            f"'{shape}' is no shape", hint="write it like --inputs image=1x96x96x3, with ? for an open size"
        )
    return item, None


def chosen_inputs(source: Source, known: Collection[str], given: InputShapes | None) -> dict[str, Sizes | None]:
    if isinstance(given, Mapping):
        pairs = [(name, None if shape is None else tuple(shape)) for name, shape in given.items()]
    else:
        pairs = [_parse_input(item) for item in _items(given or ())]
    chosen: dict[str, Sizes | None] = {}
    for name, shape in pairs:
        if not name and len(source.inputs) != 1:
            raise UsageError(f"say which input the shape is for: the model has {', '.join(source.inputs) or 'none'}")
        if shape and any(size is not None and size < 1 for size in shape):
            raise UsageError(f"the sizes of the input '{name or source.inputs[0]}' must be positive")
        tensor = _find(source, known, name) if name else source.inputs[0]
        if tensor in chosen:
            raise UsageError(f"the input '{tensor}' is given twice")
        chosen[tensor] = shape
    return chosen


def chosen_outputs(source: Source, known: Collection[str], given: str | Sequence[str] | None) -> list[str]:
    return [_find(source, known, name) for name in _items(given or ())]


def _find(source: Source, known: Collection[str], name: str) -> str:
    bare = name.removesuffix(":0")
    for candidate in (name, bare, f"{name}:0"):
        if candidate in known:
            return candidate
    for candidate in map(source.resolve, (name, bare)):
        if candidate in known:
            return candidate
    close = difflib.get_close_matches(name, list(known)[:20000], 3)
    hint = f"did you mean {' or '.join(close)}?" if close else "`tensorferry inspect` lists the names"
    raise TensorferryError(f"the model has no tensor '{name}'", hint=hint)


def chosen_state(source: Source, known: Collection[str], given: StatePairs | None) -> dict[str, str]:
    """From each input to the output that it takes."""
    if isinstance(given, Mapping):
        items = [(name, "=", updated) for name, updated in given.items()]
    else:
        items = [item.partition("=") for text in _items(given or ()) for item in _items(text)]
    pairs: dict[str, str] = {}
    for name, equals, updated in items:
        if not (name and updated):
            raise UsageError(f"'{name}{equals}{updated}' is no pair", hint="write it like --state h_in=h_out")
        if (tensor := _find(source, known, name.strip())) in pairs:
            raise UsageError(f"the state '{tensor}' is given twice")
        if tensor in source.outputs and tensor not in source.inputs:
            raise UsageError(f"'{tensor}' is an output", hint=f"the input comes first: --state {updated}={name}")
        pairs[tensor] = _find(source, known, updated.strip())
    return pairs
