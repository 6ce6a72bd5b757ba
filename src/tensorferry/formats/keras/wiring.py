"""How the layers of one model call each other, in the spellings of Keras 2 and Keras 3."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorferry.errors import InvalidModelError
from tensorferry.formats.keras.specs import Link, Spec, plain

_T = TypeVar("_T")
_CONSTANT = "_CONSTANT_VALUE"


@dataclass
class Call:
    """`layer(*args, **kwargs)`, with a `Link` for each tensor."""

    layer: Spec
    node: int
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass
class Wiring:
    inputs: list[Link]
    calls: list[Call]
    outputs: list[Link]

    def used_outputs(self) -> dict[tuple[str, int], int]:
        """How many outputs each call has, as far as anything reads them."""
        counts: dict[tuple[str, int], int] = {}
        for link in leaves([self.outputs, [[call.args, call.kwargs] for call in self.calls]], Link):
            counts[link.layer, link.node] = max(counts.get((link.layer, link.node), 0), link.index + 1)
        return counts


def mapped(item: Any, kind: type[_T], function: Callable[[_T], Any]) -> Any:
    """Nested arguments with `function` applied to each `kind` in them. Like Keras, it takes a dict in sorted order."""
    if isinstance(item, kind):
        return function(item)
    if isinstance(item, list):
        return [mapped(part, kind, function) for part in item]
    if isinstance(item, slice):
        return slice(*mapped([item.start, item.stop, item.step], kind, function))
    if isinstance(item, dict) and "class_name" not in item:
        return {key: mapped(item[key], kind, function) for key in sorted(item)}
    return item


def leaves(item: Any, kind: type[_T]) -> list[_T]:
    found: list[_T] = []
    mapped(item, kind, found.append)
    return found


def wiring_of(model: Spec) -> Wiring:
    if not model.layers:
        raise InvalidModelError(f"the model '{model.name}' has no layers")
    return _chain(model) if model.class_name in ("Sequential", "Pipeline") else _network(model)


def _chain(model: Spec) -> Wiring:
    first = model.layers[0]
    links = [Link(first.name if first.class_name == "InputLayer" else f"{first.name}_input")]
    calls, seen = [], collections.Counter[str]()
    for layer in model.layers:
        if layer.class_name != "InputLayer":
            calls.append(Call(layer, seen[layer.name], [links[-1]], {}))
            links.append(Link(layer.name, seen[layer.name]))
            seen[layer.name] += 1
    return Wiring(links[:1], calls, links[-1:])


def _network(model: Spec) -> Wiring:
    names = {layer.name for layer in model.layers}
    if len(names) < len(model.layers):
        raise InvalidModelError(f"two layers of the model '{model.name}' have the same name")
    inputs, outputs = (
        leaves(_linked(plain(model.config[key]), names), Link) for key in ("input_layers", "output_layers")
    )
    calls = [
        Call(layer, number, *_arguments(node, names))
        for layer in model.layers
        for number, node in enumerate(layer.entry.get("inbound_nodes") or ())
    ]
    # Keras 3 counts the calls of a nested network from 1 among the outputs, and from 0 everywhere else.
    nested = {
        layer.name
        for layer in model.layers
        if "output_layers" in layer.config and any(isinstance(node, dict) for node in layer.entry["inbound_nodes"])
    }
    outputs = [Link(link.layer, link.node - (link.layer in nested), link.index) for link in outputs]
    wiring = Wiring(inputs, calls, outputs)
    # Calls are not always numbered from 0: in Keras 2, that number is taken by a nested model's own inputs.
    numbers = collections.defaultdict(list)
    for name, number in sorted(wiring.used_outputs()):
        numbers[name].append(number)
    for call in calls:
        if len(numbers[call.layer.name]) == len(call.layer.entry["inbound_nodes"]):
            call.node = numbers[call.layer.name][call.node]
    return wiring


def _arguments(node: Any, names: Collection[str]) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return list(plain(node["args"])), dict(plain(node["kwargs"]))
    kwargs: dict[str, Any] = {}
    return [_linked(plain(node), names, kwargs)], kwargs


def _linked(item: Any, names: Collection[str], kwargs: dict[str, Any] | None = None) -> Any:
    """Keras 2 writes a tensor as [layer, node, index], and the keywords of a call after each of its first tensors."""
    match item:
        case [str(name), int(node), index, *rest] if len(rest) < 2 and (name in names or kwargs is not None):
            if rest and kwargs is not None:
                kwargs.update(_linked(rest[0] or {}, names))
            return index if name == _CONSTANT else Link(name, node, int(index))
        case list():
            return [_linked(part, names, kwargs) for part in item]
        case slice():
            return slice(*_linked([item.start, item.stop, item.step], names))
        case dict() if "class_name" not in item:
            return {key: _linked(value, names, kwargs) for key, value in item.items()}
    return item
