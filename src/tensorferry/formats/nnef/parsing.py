"""Khronos's parser, which also inlines fragments. What it gives is copied into plain data.

Fragments and expressions can recurse or grow without end, so a text that has them is parsed in a process with limits.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import subprocess
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

from tensorferry.errors import InvalidModelError, UnsupportedError, first_line
from tensorferry.execute.runtime import MissingRuntimeError
from tensorferry.formats.nnef import GRAPH, QUANTIZATION
from tensorferry.ir import limits

_SECONDS = 10
_MEMORY_BYTES = 2 * 2**30
_WITHOUT_MEANING = re.compile(r"""#.*|'[^']*+'|"[^"]*+\"""")


class Operation(NamedTuple):
    """Among the `inputs`, a string names a tensor, and anything else but a list is a literal."""

    name: str
    inputs: list[Any]
    attrs: dict[str, Any]
    outputs: list[str]
    dtype: str | None


class Document(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]
    operations: list[Operation]
    quantization: dict[str, dict[str, Any]]


def flat(items: list[Any]) -> list[Any]:
    return [leaf for item in items for leaf in (flat(item) if isinstance(item, list) else [item])]


def parse(text: str, quantization: str | None, inlined: Collection[str], kept: Collection[str]) -> Document:
    """Inlines the standard fragments `inlined`, and those that the text defines unless they are `kept`."""
    code = _WITHOUT_MEANING.sub("", text)
    if "\0" in text + (quantization or ""):
        raise InvalidModelError(f"{GRAPH} or {QUANTIZATION} is no text")
    for part in (code, _WITHOUT_MEANING.sub("", quantization or "")):
        depths = itertools.accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", part))
        if max(depths, default=0) > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"its text is nested more than {limits.DEEPEST_NESTING} deep")
    if re.search(r"\bextension\s+tract_", code):
        raise UnsupportedError("it uses tract's own extensions to NNEF", hint="convert the model that it was made from")
    try:
        import nnef  # noqa: F401
    except ImportError:
        raise MissingRuntimeError("Khronos's parser is not installed", hint="pip install 'tensorferry[nnef]'") from None
    defined = set(re.findall(r"\bfragment\s+(\w+)", code))
    job = [text, quantization, sorted(defined.union(inlined).difference(kept))]
    answer = _in_own_process(job) if re.search(r"\bextension\b", code) else _parsed(*job)
    if isinstance(answer, str):
        raise InvalidModelError(answer.replace("'input'", GRAPH, 1).replace("'quantization'", QUANTIZATION, 1))
    name, inputs, outputs, operations, entries = answer
    return Document(name, inputs, outputs, [Operation(*fields) for fields in operations], entries)


def _parsed(*job: Any) -> Any:
    """The fields of a `Document`, or else what is wrong."""
    import nnef

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [plain(part) for part in item]
        return item.tolist() if hasattr(item, "tolist") else str(item) if isinstance(item, str) else item

    try:
        graph = nnef.parse_string(job[0], job[1], lowered=job[2])
    except Exception as error:
        return first_line(error)
    operations = [
        [
            item.name,
            plain(list(item.inputs.values())),
            {name: plain(value) for name, value in item.attribs.items()},
            flat(plain(list(item.outputs.values()))),
            item.dtype,
        ]
        for item in graph.operations
    ]
    tensors = [tensor for tensor in graph.tensors.values() if tensor.quantization]
    entries = {tensor.name: {key: plain(value) for key, value in tensor.quantization.items()} for tensor in tensors}
    return [graph.name, graph.inputs, graph.outputs, operations, entries]


def _in_own_process(job: list[Any]) -> Any:
    seconds = _SECONDS + len(job[0]) // 2**20
    with contextlib.suppress(subprocess.SubprocessError):
        command = [sys.executable, "-P", "-m", __name__]
        done = subprocess.run(command, input=json.dumps(job).encode(), capture_output=True, timeout=seconds, check=True)
        return json.loads(done.stdout)
    return f"its fragments recurse without end, or need more than {seconds} s or {_MEMORY_BYTES >> 30} GiB to inline"


def _serve() -> None:
    import nnef  # noqa: F401

    job = json.load(sys.stdin)
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(ValueError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    json.dump(_parsed(*job), sys.stdout)


if __name__ == "__main__":
    _serve()
