"""Files that people mistake for a model we can read, and what to do about each."""

from __future__ import annotations

from tensorferry.errors import InvalidModelError
from tensorferry.formats.base import Probe

HOW_TO_EXPORT = """export the model with torch 2.9 or later, and convert that file:
  program = torch.export.export(model.eval(), (example,))
  torch.export.save(program, "model.pt2")"""


def explain(probe: Probe, *, surely: bool) -> InvalidModelError | None:
    """What the file is instead. With `surely`, only signs that no model of any format shows are trusted."""
    if probe.path.is_dir():
        return None
    found = _sure_sign(probe.head) if surely else _likely_sign(probe.head)
    return found and InvalidModelError(f"{probe.path} is {found[0]}", hint=found[1])


def _sure_sign(head: bytes) -> tuple[str, str] | None:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "empty", "download or save it again"
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the model itself", "fetch the model with `git lfs pull`"
    if text.startswith((b"<!doctype html", b"<html")):
        return "a web page, not a model", "download the raw file rather than the page that shows it"
    return None


def _likely_sign(head: bytes) -> tuple[str, str] | None:
    if head.startswith(b"PK\x03\x04") and any(
        part in head for part in (b"/data.pkl", b"/constants.pkl", b"/byteorder")
    ):
        return "a PyTorch checkpoint or TorchScript, which only PyTorch can run", HOW_TO_EXPORT
    if head[:1] == b"\x80" and head[1:2] in b"\x02\x03\x04\x05":
        return "a Python pickle, such as an older PyTorch checkpoint, and is never unpickled", HOW_TO_EXPORT
    if head[4:10] == b'\0\0\0\0{"' and (b'"dtype"' in head or b"__metadata__" in head):
        return "a safetensors file, which holds weights but no graph", f"load it in PyTorch, {HOW_TO_EXPORT}"
    if head.startswith(b"GGUF"):
        return "a GGUF file, which holds weights but no graph", "export the original model to ONNX"
    if head.startswith(b"\0asm"):
        return "WebAssembly, which is written but not read", "give the model that it was made from"
    if head.startswith(b"\x93NUMPY"):
        return "a NumPy array, not a model", "give samples with --calibration or --data"
    if head.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        return "an archive that is damaged, or is no zip", "unpack it and give the model inside"
    return None
