"""A layer as Keras describes it in JSON."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError
from tensorferry.ir import limits

_OWN_PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow", "tensorflow_model_optimization")
_MODELS = ("Model", "Functional", "Sequential", "Pipeline")


@dataclass(frozen=True)
class Link:
    """Output `index` of the `node`-th call of a layer."""

    layer: str
    node: int = 0
    index: int = 0


class Spec:
    """One entry of a model's "layers": a layer, a wrapper around one, an operation of Keras 3, or a model."""

    def __init__(self, entry: Any, depth: int = 0) -> None:
        if depth > limits.DEEPEST_NESTING:
            raise InvalidModelError(f"its layers are nested more than {limits.DEEPEST_NESTING} deep")
        if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
            raise InvalidModelError("the description of a layer has no class_name")
        self.entry, self._depth = entry, depth
        self.original: Spec | None = None
        """The earlier entry for the same layer, if this one repeats it."""
        self._inner: dict[str, Spec] = {}
        config = entry.get("config") or {}
        # Before Keras 2.2.3 the config of a Sequential is just its layers.
        self.config: dict[str, Any] = {"layers": config} if isinstance(config, list) else dict(config)
        self.class_name: str = entry["class_name"].rpartition(">")[2]
        self.name = str(entry.get("name") or self.config.get("name") or self.class_name.lower())

    @property
    def is_custom(self) -> bool:
        """Whether the file says that the class is not Keras's own. An .h5 file tells that only of registered ones."""
        return not is_own_package(self.entry.get("module", "keras")) or ">" in self.entry["class_name"]

    @property
    def is_model(self) -> bool:
        return self.class_name in _MODELS and isinstance(self.config.get("layers"), list)

    def inner(self, key: str) -> Spec:
        if key not in self._inner:
            self._inner[key] = Spec(self.config[key], self._depth + 1)
        return self._inner[key]

    @functools.cached_property
    def layers(self) -> list[Spec]:
        """Those of a model."""
        return [Spec(entry, self._depth + 1) for entry in self.config["layers"]]

    @property
    def cells(self) -> list[Spec]:
        """Those of an RNN."""
        cell = self.inner("cell")
        if cell.class_name != "StackedRNNCells":
            return [cell]
        return [Spec(entry, self._depth + 1) for entry in cell.config["cells"]]

    @property
    def directions(self) -> list[Spec]:
        """The two layers of a Bidirectional."""
        forward = self.inner("layer")
        turned = {**forward.entry, "config": {**forward.config, "go_backwards": not forward.config.get("go_backwards")}}
        return [forward, Spec(self.config.get("backward_layer") or turned, self._depth + 1)]

    def inner_names(self) -> Iterator[str]:
        wrapped = [self.inner("layer")] if isinstance(self.config.get("layer"), dict) else []
        for layer in self.layers if self.is_model else wrapped:
            yield layer.name
            yield from layer.inner_names()


def is_own_package(module: object) -> bool:
    return str(module).partition(".")[0] in _OWN_PACKAGES


def plain(item: Any) -> Any:
    """JSON with the Python objects that Keras tagged in it: tuples as lists, slices, arrays, and links."""
    if isinstance(item, list):
        return [plain(part) for part in item]
    if not isinstance(item, dict):
        return item
    config: Any = item.get("config")
    match item.get("class_name"):
        case "__tuple__" | "TensorShape":
            return plain(item["items"] if "items" in item else config["value"] if isinstance(config, dict) else config)
        case "__ellipsis__":
            return ...
        case "__slice__":
            return slice(*(plain(config[key]) for key in ("start", "stop", "step")))
        case "__numpy__" | "__tensor__":
            return np.asarray(config["value"], config["dtype"] if config["dtype"] != "bfloat16" else "float32")
        case "__keras_tensor__":
            return Link(*config["keras_history"])
        case None if item.keys() == {"start", "stop", "step"}:
            return slice(plain(item["start"]), plain(item["stop"]), plain(item["step"]))
        case None:
            return {key: plain(value) for key, value in item.items()}
    return item
