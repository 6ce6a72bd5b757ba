"""Layers named after the PyTorch modules that they came from, such as `features.3.conv`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.formats.reading.source import Layer


def _without_call(path: str) -> str:
    """A module's second call ends in "@1"."""
    return path.partition("@")[0]


def layer_names(operators: Sequence[tuple[str, str]]) -> list[str]:
    """For (module path, own name) pairs. A module without others in it is one layer, however many operators it has."""
    paths = {_without_call(path) for path, _ in operators}
    containers = {"", *(path[:at] for path in paths for at, letter in enumerate(path) if letter == ".")}
    return [
        path if _without_call(path) not in containers else f"{path}.{own}" if path else own for path, own in operators
    ]


def result_of_module(layers: Sequence[Layer], module: str) -> str | None:
    """The last tensor that a module's first call computes, unless `module` names another call."""
    inside = (layer for layer in reversed(layers) if layer.name == module or layer.name.startswith(f"{module}."))
    return next((name for layer in inside for name in layer.outputs if name), None)
