"""The layers that a profile times, and the text in which a board prints it. docs/board.md describes that."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote

from tensorferry.ir import Node
from tensorferry.ir.facts import macs
from tensorferry.ir.graph import nodes_between
from tensorferry.text import shortened

if TYPE_CHECKING:
    from tensorferry.codegen.plan.program import Program

MARK, VERSION = "tensorferry-profile", 1
_LONGEST_NAME = 120
_LINE = re.compile(rf"{MARK} (begin|layer|end)((?: [a-z]{{1,20}}=[\w.~/:+%-]{{0,2000}}){{1,20}});", re.ASCII)


class TimedLayer(NamedTuple):
    op: str
    """With a + between operators that one kernel computes together."""
    type: str
    name: str
    macs: int

    def fields(self) -> str:
        return " ".join(
            f"{key}={quote(str(item), safe='/:+', errors='replace')}" for key, item in self._asdict().items()
        )


STATE = TimedLayer("State", "", "state", 0)
"""Moving the state to where the next call finds it."""


def printed_name(name: str) -> str:
    """Names take flash, so a long one loses its middle."""
    return shortened(name, _LONGEST_NAME)


def timed_layers(program: Program) -> dict[Node | None, TimedLayer]:
    """In the order of execution, by the node whose step it is. None stands for the state."""
    steps = program.layers.steps
    stored = {value for node, step in steps.items() for value in (*node.outputs, *step.tensors)}
    stages = {member.stage.nodes[-1]: member.stage.nodes for group in program.groups for member in group.members}
    layers: dict[Node | None, TimedLayer] = {}
    for node, step in program.steps.items():
        if step.calls:
            own = stages.get(node, [node])
            nodes = [*nodes_between(stored, (x for each in own for x in each.inputs)), *own]
            main, ops = max(reversed(nodes), key=macs), list(dict.fromkeys(n.op.rpartition("::")[2] for n in nodes))
            name = printed_name(program.graph.main_layer(main) or main.output.label)
            layers[node] = TimedLayer("+".join(ops), node.output.stored_dtype.name, name, sum(map(macs, nodes)))
    return {**layers, None: STATE} if program.graph.state else layers


@dataclass
class Printout:
    model: str
    """The digest of the model that the code was written from."""
    cpu: str
    runs: int
    hertz: int
    layers: list[tuple[TimedLayer, int]]
    """Each with its ticks in all the runs."""


class Unreadable(NamedTuple):
    reason: str


def printouts_in(log: str) -> Iterator[Printout | Unreadable]:
    """One for each that begins. Anything may stand before, after and between their lines."""
    begun: list[re.Match[str]] = []
    for line in _LINE.finditer(log):
        if line[1] == "begin" and begun:
            yield Unreadable("it breaks off")
        if line[1] == "begin":
            begun = [line]
        elif begun and line[1] == "layer":
            begun.append(line)
        elif begun:
            yield _parsed(begun, line)
            begun = []
    if begun:
        yield Unreadable("it breaks off")


def _fields(line: re.Match[str]) -> dict[str, str]:
    return {key: unquote(item) for key, _, item in (field.partition("=") for field in line[2].split())}


def _number(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**64:
        raise ValueError(text)
    return number


def _parsed(lines: list[re.Match[str]], end: re.Match[str]) -> Printout | Unreadable:
    head, *layers = map(_fields, lines)
    if head.get("version") != str(VERSION):
        return Unreadable(f"it has version {head.get('version')}, and this release reads version {VERSION}")
    if _fields(end).get("crc") != str(zlib.crc32("".join(f"{line[0]}\n" for line in lines).encode())):
        return Unreadable("lines or characters of it were lost or changed")
    try:
        timed = [(TimedLayer(f["op"], f["type"], f["name"], _number(f["macs"])), _number(f["ticks"])) for f in layers]
        return Printout(head["model"], head["cpu"], _number(head["runs"]), _number(head["hertz"]), timed)
    except (KeyError, ValueError):
        return Unreadable("a field is missing or is no number")
