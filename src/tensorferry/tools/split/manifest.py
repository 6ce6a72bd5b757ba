"""The manifest of a split model: its parts in order, wired by the names of tensors."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from tensorferry import pipeline, text
from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, first_line
from tensorferry.execute.runtime import Runtime
from tensorferry.formats.base import Format
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.registry import all_formats
from tensorferry.ir import Array, Graph, Node, Origin, Quantization, State, Value
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.options import FormatOptions
from tensorferry.tools.models import Model, open_file

NAME = "manifest.json"
KIND = "tensorferry-parts"
VERSION = 1
_HEAD_BYTES = 4096


def find(path: Path) -> Path | None:
    """The manifest that `path` is, or that it holds."""
    file = path / NAME if path.is_dir() else path
    try:
        if file.is_file():
            with file.open("rb") as stream:
                head = text.decode(stream.read(_HEAD_BYTES)).lstrip()
            if head.startswith("{") and (file.name == NAME or f'"{KIND}"' in head):
                return file if f'"{KIND}"' in text.decode(map_file(file)) else None
    except OSError:
        pass  # Reading it as a model will say what is wrong.
    return None


def write(path: Path, inputs: Sequence[Any], outputs: Sequence[Any], parts: Sequence[Any]) -> None:
    content = {"format": KIND, "version": VERSION, "inputs": inputs, "outputs": outputs, "parts": parts}
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def wire(entry: Mapping[str, Any]) -> str:
    """The name of the tensor that an input or output of a part carries."""
    return str(entry.get("source_name", entry["name"]))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InvalidModelError(f"cannot read the manifest {path}: {reason}", hint="split the model again") from None


def read(path: Path) -> dict[str, Any]:
    with _reading(path):
        content: dict[str, Any] = json.loads(text.decode(map_file(path)))
        if content["version"] > VERSION:
            message = f"{path} is a manifest of version {content['version']}, and this release reads up to {VERSION}"
            raise UnsupportedError(message, hint="upgrade tensorferry")
        known = {_value(entry).name for entry in content["inputs"]}
        for part in content["parts"]:
            if missing := [wire(entry) for entry in part["inputs"] if wire(entry) not in known]:
                raise ValueError(f"nothing gives '{missing[0]}' before {part['file']} needs it")
            if part["format"] not in all_formats():
                raise ValueError(f"there is no format '{part['format']}'")
            for name in (part["file"], part.get("model", ""), *part["files"]):
                file_inside(path.parent, name)
            known.update(_value({**entry, "name": wire(entry)}).name for entry in part["outputs"])
        if missing := [entry["name"] for entry in content["outputs"] if _value(entry).name not in known]:
            raise ValueError(f"no part gives the output '{missing[0]}'")
    return content


def files_of(path: Path) -> list[Path]:
    names = [name for part in read(path)["parts"] for name in part["files"]]
    return [path, *(path.parent / name for name in names)]


def _value(entry: Mapping[str, Any]) -> Value:
    shape = entry["shape"]
    dims = shape and [(open_dim() if axis else BATCH) if n is None else int(n) for axis, n in enumerate(shape)]
    is_quantized = isinstance(entry.get("scale"), float)
    quant = Quantization(entry["scale"], entry["zero_point"], entry["dtype"]) if is_quantized else None
    value = Value(str(entry["name"]), "float32" if "scale" in entry else entry["dtype"], dims, quant=quant)
    value.origin = Origin(value.name)
    return value


def open_parts(path: Path, chosen: str | Sequence[str] | None = None) -> Model:
    """As one model, whose graph has only its inputs and outputs. Any tensor between two parts can be `chosen`."""
    content = read(path)
    between = {wire(entry): {**entry, "name": wire(entry)} for part in content["parts"] for entry in part["outputs"]}
    entries = {**between, **{entry["name"]: entry for entry in content["outputs"]}}
    names = chosen.split(",") if isinstance(chosen, str) else chosen or [entry["name"] for entry in content["outputs"]]
    if unknown := [name for name in names if name not in entries]:
        raise TensorferryError(f"no part gives '{unknown[0]}'", hint=f"they give {', '.join(entries)}")
    inputs = list(map(_value, content["inputs"]))
    node = Node("manifest::parts", inputs, {}, [_value(entries[name]) for name in names])
    model = Model(_Parts(), path, Graph(inputs, node.outputs), files=files_of(path), runs_in_its_own=True)
    model.notes = cast(Chain, model.side.runtime).notes
    return model


def _carry_state(graph: Graph, entries: Sequence[Mapping[str, Any]]) -> None:
    """An ONNX file has its state as outputs, and as inputs whose initializers are the start."""
    outputs = {value.name: value for value in graph.outputs}
    graph.state = [State(_value(entry), outputs.pop(entry["output"]), np.zeros(0)) for entry in entries]
    graph.outputs = list(outputs.values())


class _Parts(Format):
    name = title = "manifest"

    def runtime(self, path: Path, graph: Graph, options: FormatOptions) -> Runtime:
        return Chain(path, graph)


class Chain(Runtime):
    """Each part in its own runtime."""

    def __init__(self, path: Path, graph: Graph) -> None:
        self._graph, self._scratch = graph, tempfile.TemporaryDirectory(prefix="tensorferry-")
        self.notes: list[str] = []
        with _reading(path):
            self.parts = [self._open(path.parent, entry) for entry in read(path)["parts"]]
        self.name = ", ".join(dict.fromkeys(part.side.runtime.name for part in self.parts))
        self.tolerance = sum(part.side.runtime.tolerance for part in self.parts)
        self.notes += [note for part in self.parts for note in part.notes]

    def _open(self, folder: Path, entry: Mapping[str, Any]) -> Model:
        form = all_formats()[entry["format"]]
        if form.can_read:
            # A format without a list of outputs would leave out one that is read inside the part too.
            outputs = None if form.keeps_order else [each["name"] for each in entry["outputs"]]
            model = open_file(
                file_inside(folder, entry["file"]), FormatOptions(source_format=form.name, outputs=outputs)
            )
        else:
            # Code that comes with a model is never run: it is written again, from the model that it was written from.
            path = Path(tempfile.mkdtemp(dir=self._scratch.name), Path(entry["file"]).name)
            source = file_inside(folder, entry.get("model", entry["file"]))
            written = pipeline.convert(source, path, target_format=form.name, verify=False)
            model = Model(form, path, written.graph, is_written=True)
        if "state" in entry and not model.graph.state:
            _carry_state(model.graph, entry["state"])
        for values, entries in ((model.graph.inputs, entry["inputs"]), (model.graph.outputs, entry["outputs"])):
            by_name = {value.name: value for value in values}
            is_named = all(each["name"] in by_name for each in entries)
            if not is_named and len(values) != len(entries):
                raise InvalidModelError(f"{entry['file']} has other inputs or outputs than the manifest says")
            for value in values:
                value.origin = None
            for place, each in enumerate(entries):
                value = by_name[each["name"]] if is_named else values[place]
                value.origin = Origin(wire(each), tuple(each["perm"]) if "perm" in each else None)
        if stray := [value.name for value in model.graph.inputs if value.origin is None]:
            raise InvalidModelError(f"the manifest gives {entry['file']} nothing for its input '{stray[0]}'")
        return model

    def reset(self) -> None:
        for part in self.parts:
            part.side.runtime.reset()

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """The tensors between the parts, as real numbers."""
        tensors = {value.name: value.to_real(x) for value, x in zip(self._graph.inputs, inputs, strict=True)}
        for part in self.parts:
            results = part.call([tensors[value.label] for value in part.graph.inputs])
            tensors.update((value.label, y) for value, y in zip(part.graph.outputs, results, strict=True))
        return tensors

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = self.trace(inputs)
        return [np.asarray(value.to_stored(tensors[value.name])) for value in self._graph.outputs]
