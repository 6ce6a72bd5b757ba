"""The names of a model's classes, as the user gives them."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from tensorferry.errors import TensorferryError
from tensorferry.ir import Graph
from tensorferry.ir.types import format_shape
from tensorferry.options import Labels
from tensorferry.text import decode, read_at_most

_MOST_BYTES = 2**24
_STRUCTURED = (".csv", ".json", ".pbtxt", ".tsv", ".yaml", ".yml")
_FORM = "--labels takes a text file with one label on each line, in the order of the classes"


def labels_for(graph: Graph, given: Labels) -> list[str]:
    """A classifier must have a score for each. Other outputs do not tell how many classes there are."""
    labels = _read(Path(given)) if isinstance(given, str | PathLike) else list(map(str, given))
    if not labels:
        raise TensorferryError("there are no labels", hint=_FORM)
    y = graph.outputs[0]
    is_classifier = len(graph.outputs) == 1 and y.dtype.kind == "f" and y.elements in y.static_shape
    if is_classifier and len(labels) not in (y.elements, max(y.elements, 2)):
        raise TensorferryError(
            f"there are {len(labels):,} labels, and '{y.label}' is {format_shape(y.shape)}",
            hint="a first class such as 'background' may be missing or too many"
            if abs(len(labels) - y.elements) == 1
            else _FORM,
        )
    if not is_classifier:
        graph.notes.append(f"the {len(labels):,} labels are taken as they are: the outputs do not tell their number")
    return labels


def _read(path: Path) -> list[str]:
    if path.suffix.lower() in _STRUCTURED:
        raise TensorferryError(f"cannot read labels from a {path.suffix} file", hint=_FORM)
    text = decode(read_at_most(path, _MOST_BYTES, _FORM)).rstrip()
    labels = [line.strip() for line in text.split("\n")] if text else []
    if "" in labels:
        hint = "remove the line, or name the class that it stands for"
        raise TensorferryError(f"line {labels.index('') + 1} of {path} is empty", hint=hint)
    return labels
