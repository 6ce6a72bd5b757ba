"""What graph.js draws, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.summary import format_tensor
from tensorferry.text import printable
from tensorferry.tools.inspect.listing import Entry
from tensorferry.tools.report.folding import Group, fold


def graph_data(operators: Sequence[Entry], remarks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """`boxes` are the inputs and then the operators, each after those that it `reads`. `remarks` add to each."""
    order = _in_order(operators)
    made: dict[str, int] = {}
    results = {tensor["name"] for place in order for tensor in operators[place]["outputs"]}
    boxes: list[dict[str, Any]] = []
    for tensor in (tensor for place in order for tensor in _read_by(operators[place])):
        if tensor["name"] not in results and made.setdefault(tensor["name"], len(boxes)) == len(boxes):
            boxes.append({"name": printable(tensor["name"]), "shape": _shape(tensor), "reads": []})
    inputs = len(boxes)
    for place in order:
        entry = operators[place]
        reads = list(dict.fromkeys(made[tensor["name"]] for tensor in _read_by(entry) if tensor["name"] in made))
        made.update((tensor["name"], len(boxes)) for tensor in entry["outputs"])
        box = {"row": place, "op": printable(entry["op"]), "name": printable(entry.get("layer") or entry["name"])}
        box |= {"result": printable(entry["outputs"][0]["name"]), "shape": _shape(entry["outputs"][0]), "reads": reads}
        boxes.append({**box, "macs": entry["macs"] or 0, "parameters": entry["parameters"], **remarks[place]})
    tree = fold([box["name"] for box in boxes], [box["reads"] for box in boxes], inputs)
    return {"boxes": boxes, "tree": _plain(tree)}


def _plain(member: Group | int) -> Any:
    return (
        {"label": member.label, "members": list(map(_plain, member.members))} if isinstance(member, Group) else member
    )


def _read_by(entry: Entry) -> list[Entry]:
    return [tensor for tensor in entry["inputs"] if not tensor.get("constant")]


def _shape(tensor: Entry) -> str:
    return format_tensor({"name": "", "dtype": tensor["dtype"] or "", "shape": tensor["shape"]}).strip()


def _in_order(operators: Sequence[Entry]) -> list[int]:
    """Those that make no constants. A file may list them in any order, and a loop among them is cut anywhere."""
    drawn = [place for place, entry in enumerate(operators) if not all(y.get("constant") for y in entry["outputs"])]
    producers = {tensor["name"]: place for place in drawn for tensor in operators[place]["outputs"]}
    order, seen = [], set()
    stack = [(place, False) for place in reversed(drawn)]
    while stack:
        place, is_ready = stack.pop()
        if is_ready:
            order.append(place)
        elif place not in seen:
            seen.add(place)
            names = [tensor["name"] for tensor in operators[place]["inputs"]]
            stack += [(place, True), *((producers[name], False) for name in reversed(names) if name in producers)]
    return order
