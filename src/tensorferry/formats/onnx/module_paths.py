"""The PyTorch module that a node came from, as PyTorch's two exporters record it."""

from __future__ import annotations

import re

import onnx

_SCOPES = "pkg.torch.onnx.name_scopes"
"""A list as Python prints it: the modules from the outside in, then the node."""


def module_path(node: onnx.NodeProto) -> tuple[str, str] | None:
    """The path, and the node's own name."""
    if scopes := next((entry.value for entry in node.metadata_props if entry.key == _SCOPES), None):
        *modules, own = re.findall(r"'([^']*)'", scopes) or [""]
        return (modules[-1], own) if modules else None
    if not node.name.startswith("/"):
        return None
    # The older exporter has "/features/features.3/conv/Conv", where a numbered module repeats the name before it.
    *modules, own = node.name[1:].split("/")
    parts: list[str] = []
    for module in modules:
        if parts and module.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(module)
    return ".".join(parts), own
