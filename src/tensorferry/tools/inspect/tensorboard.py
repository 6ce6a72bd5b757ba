"""A model's operators as an event file, which TensorBoard shows under Graphs."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorferry.formats.io.messages import Messages
from tensorferry.formats.tensorflow.io.checksum import masked_crc32c
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.io.tensors import shape_proto
from tensorferry.ir.naming import Namer
from tensorferry.tools.inspect.listing import Entry

FILE_NAME = "events.out.tfevents.0.tensorferry"
_events = Messages("tensorboard", {"Event": {1: "double wall_time", 3: "string file_version", 4: "bytes graph_def"}})


def write_events(path: Path, operators: Sequence[Entry]) -> None:
    graph = _graph_def(operators).SerializeToString(deterministic=True)
    with path.open("wb") as file:
        for event in (_events.Event(file_version="brain.Event:2"), _events.Event(graph_def=graph)):
            record = event.SerializeToString()
            for piece in (struct.pack("<Q", len(record)), record):
                file.write(piece + struct.pack("<I", masked_crc32c(piece)))


def _legal(name: str) -> str:
    """In the name of an input, a colon picks a result and a caret marks a dependency."""
    return re.sub(r"/+", "/", re.sub(r"[^A-Za-z0-9_./-]", "_", name)).strip("/") or "_"


def _graph_def(operators: Sequence[Entry]) -> Any:
    graph, namer = pb.GraphDef(versions=pb.VersionDef(producer=22)), Namer(_legal)
    names = [namer(operator["name"]) for operator in operators]
    edges = {
        tensor["name"]: f"{name}:{place}" if place else name
        for name, operator in zip(names, operators, strict=True)
        for place, tensor in enumerate(operator["outputs"])
    }

    def add(name: str, op: str, results: Sequence[Entry], facts: dict[str, Any]) -> Any:
        node = graph.node.add(name=name, op=op)
        shapes = [each["shape"] and ["" if dim is None else dim for dim in each["shape"]] for each in results]
        node.attr["_output_shapes"].list.shape.extend(map(shape_proto, shapes))
        types: dict[str, Any] = {
            key: results[0][key] for key in ("dtype", "scale", "zero_point") if results and key in results[0]
        }
        for key, fact in {**types, **facts}.items():
            node.attr[key].s = (fact if isinstance(fact, str) else json.dumps(fact)).encode(errors="replace")
        return node

    for name, operator in zip(names, operators, strict=True):
        for tensor in operator["inputs"]:
            if tensor["name"] not in edges:
                edges[tensor["name"]] = namer(tensor["name"])
                add(edges[tensor["name"]], "Const" if tensor.get("constant") else "Placeholder", [tensor], {})
        facts = {key: fact for key, fact in operator["attributes"].items() if not key.startswith("_")}
        node = add(name, operator["op"], operator["outputs"], facts)
        node.input.extend(edges[tensor["name"]] for tensor in operator["inputs"])
    return graph
