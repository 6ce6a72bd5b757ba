"""Which of TensorFlow's files a path is, and the others that belong to it."""

from __future__ import annotations

import re
from pathlib import Path

from tensorferry.formats.base import Probe
from tensorferry.formats.io import wire
from tensorferry.text import decode

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_CHECKPOINT_FILE = re.compile(r"(.+)\.(?:index|data-\d{5}-of-\d{5})")
_OPERATOR = re.compile(rb"[A-Za-z_][\w>]*")
_FIRST_FIELD = re.compile(r"(?:\s|#.*\n)*+(\w+)\s*[:{<]")


def first_text_field(head: bytes) -> str | None:
    """None for a binary file."""
    text = decode(head)
    if found := _FIRST_FIELD.match(text):
        return found[1]
    return "" if text.lstrip().startswith("#") and "\0" not in text else None


def _first(message: bytes | memoryview, number: int) -> memoryview:
    fields = (field for field in wire.leading_fields(message) if field.number == number and field.kind == wire.BYTES)
    return next((field.payload for field in fields), memoryview(b""))


def starts_with_node(head: bytes | memoryview) -> bool:
    """MACE's operators begin alike, but have their type where a node has its device."""
    node = _first(head, 1)
    device = bytes(_first(node, 4))
    is_device = not device or b"/" in device or b":" in device
    return bytes(head[:1]) == bytes(node[:1]) == b"\n" and bool(_OPERATOR.fullmatch(_first(node, 2))) and is_device


def is_graph(probe: Probe) -> bool:
    field = first_text_field(probe.head)
    is_text = field in ("node", "library", "versions") or (field == "" and probe.path.suffix == ".pbtxt")
    return is_text or starts_with_node(probe.head)


def is_meta_graph(head: bytes | memoryview) -> bool:
    if first_text_field(bytes(head)) in ("meta_info_def", "graph_def"):
        return True
    first_operator = _first(_first(_first(_first(head, 1), 2), 1), 1)
    is_listed = head[:1] == b"\n" and bool(_OPERATOR.fullmatch(first_operator))
    return is_listed or starts_with_node(_first(head, 2))


def meta_graph_files(probe: Probe) -> list[Path]:
    """The graphs of the checkpoints that a folder, or any file of one, stands for."""
    path = probe.path
    if path.is_dir() or path.name == "checkpoint":
        return sorted(file for file in (path if path.is_dir() else path.parent).glob("*.meta") if file.is_file())
    if named := _CHECKPOINT_FILE.fullmatch(path.name):
        return [meta] if (meta := path.with_name(f"{named[1]}.meta")).is_file() else []
    return [path] if is_meta_graph(probe.head) or (path.suffix == ".meta" and not is_graph(probe)) else []


def is_part_of_checkpoint(path: Path) -> bool:
    named = _CHECKPOINT_FILE.fullmatch(path.name)
    return bool(named) and (path.suffix != ".index" or any(path.parent.glob("*.data-*-of-*")))


def saved_model_file(probe: Probe) -> Path | None:
    if probe.path.is_dir():
        return next((file for name in SAVED_MODEL_FILES if (file := probe.path / name).is_file()), None)
    if first_text_field(probe.head) in ("saved_model_schema_version", "meta_graphs"):
        return probe.path
    is_saved = probe.head[:1] in b"\x08\x12" and is_meta_graph(_first(probe.head, 2))
    return probe.path if is_saved or (probe.path.name in SAVED_MODEL_FILES and not is_graph(probe)) else None
