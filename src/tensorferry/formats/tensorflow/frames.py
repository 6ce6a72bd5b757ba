"""TensorFlow 1's control flow: loops become While layers, and a branch's constants learn which branch that is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorferry.errors import InvalidModelError
from tensorferry.formats.reading.source import Layer
from tensorferry.formats.tensorflow.functions import Extras, alias, is_assignment
from tensorferry.ir import limits


@dataclass
class Body:
    """A piece of graph that is translated each time it is called."""

    arguments: list[str]
    results: list[str]
    producers: Mapping[str, Layer]
    assignments: list[Layer] = field(default_factory=list)
    order: list[Layer] | None = None


class _Variable(NamedTuple):
    """The tensors that hold a loop's variable before it, after a step, and after the last step."""

    initial: str
    updated: str
    result: str


def kind(layer: Layer) -> str:
    """The operator, without its form for references to variables."""
    return layer.op.removeprefix("Ref")


def producers_of(layers: list[Layer]) -> dict[str, Layer]:
    return {name: layer for layer in layers for name in layer.outputs}


def origin_of(name: str, producers: Mapping[str, Layer]) -> str:
    """The tensor that `name` merely passes on."""
    for _ in range(limits.DEEPEST_NESTING):
        layer = producers.get(name)
        if not layer or not layer.inputs or kind(layer) not in ("Enter", "Identity", "Switch"):
            break
        name = layer.inputs[0]
    return name


def structured(layers: list[Layer]) -> list[Layer]:
    """`layers` without cycles, and with the control inputs that choose a branch among their inputs."""
    frames: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        if kind(layer) == "Enter":
            frames[layer.attrs["frame_name"]].append(layer)
    producers = producers_of(layers)
    if frames:
        readers: dict[str, list[Layer]] = defaultdict(list)
        for layer in layers:
            for name in dict.fromkeys(layer.inputs):
                readers[name].append(layer)
        added = [new for name, enters in frames.items() for new in _loop(name, enters, producers, readers)]
        producers |= producers_of(added)
        layers = [layer for layer in (*layers, *added) if all(producers[name] is layer for name in layer.outputs)]
    for layer in layers:
        guards = [name for name in layer.raw.controls if _is_pivot(name, producers)]
        layer.inputs, layer.raw.guards = [*layer.inputs, *guards], len(guards)
    return layers


def _is_pivot(name: str, producers: Mapping[str, Layer]) -> bool:
    layer = producers.get(name)
    source = producers.get(layer.inputs[0]) if layer and layer.op == "Identity" and layer.inputs else None
    return bool(source and kind(source) == "Switch")


def _loop(
    frame: str, enters: list[Layer], producers: Mapping[str, Layer], readers: Mapping[str, list[Layer]]
) -> list[Layer]:
    """Each variable runs Enter, Merge, Switch, the body, NextIteration and Merge again, and leaves by an Exit."""

    def following(name: str, op: str) -> list[Layer]:
        return [layer for layer in readers[name] if kind(layer) == op]

    added, variables, condition = [], {}, None
    for enter in enters:
        merges = [] if enter.attrs.get("is_constant") else following(enter.outputs[0], "Merge")
        current = (merges or [enter])[0].outputs[0]
        returning = [producers[name] for merge in merges[:1] for name in merge.inputs if name != enter.outputs[0]]
        result = f"{enter.name} when the loop ends"
        variables[current] = _Variable(enter.inputs[0], returning[0].inputs[0] if returning else current, result)
        for switch in following(current, "Switch") if merges else ():
            if (test := producers[switch.inputs[1]]).op == "LoopCond":
                condition = test.inputs[0]
                added.append(alias(switch.name, current, switch.outputs[1]))
                added += [alias(end.name, result, end.outputs[0]) for end in following(switch.outputs[0], "Exit")]
    if condition is None:
        raise InvalidModelError(f"the loop '{frame}' has no condition")
    # Training brings in more constants, such as stacks for the gradients, which nothing but control inputs lead to.
    changing = [variable.updated for name, variable in variables.items() if variable.updated != name]
    reached = _reached([condition, *changing], producers, variables)
    arguments = [name for name, variable in variables.items() if name in reached or variable.updated != name]
    initial, updated, results = (list(column) for column in zip(*(variables[name] for name in arguments), strict=True))
    assignments = [layer for name in arguments for layer in readers[name] if _assigns(layer, name)]
    attrs = {"cond": Body(arguments, [condition], producers), "body": Body(arguments, updated, producers, assignments)}
    return [Layer("While", frame, initial, results, attrs, Extras({}, [])), *added]


def _reached(ends: list[str], producers: Mapping[str, Layer], starts: Container[str]) -> set[str]:
    work, seen = list(ends), set()
    for name in work:
        if name not in seen and name not in starts and name in producers:
            work += producers[name].inputs
        seen.add(name)
    return seen


def _assigns(layer: Layer, variable: str) -> bool:
    return is_assignment(layer.op) and layer.inputs[0] == variable
