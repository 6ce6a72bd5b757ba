"""Which operators each runtime does not take, from the sentences that `--json` has under `runtimes`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_PROBLEM = re.compile(r"(\S+) '(.*?)': (.*)", re.DOTALL)


class Refusal(NamedTuple):
    op: str
    """The file's own. It is empty for a reason that is about the whole model."""
    reason: str
    tensors: list[tuple[str, int | None]]
    """The result of each such operator, and the place of the page's operator that it belongs to."""


def refusals(runtimes: Mapping[str, Mapping[str, Any]], places: Mapping[str, int]) -> dict[str, list[Refusal]]:
    """`places` has the page's operator for the name of a tensor."""
    return {name: _grouped(entry["problems"], places) for name, entry in runtimes.items()}


def _grouped(problems: Sequence[str], places: Mapping[str, int]) -> list[Refusal]:
    found: defaultdict[tuple[str, str], list[tuple[str, int | None]]] = defaultdict(list)
    for problem in problems:
        if match := _PROBLEM.fullmatch(problem):
            found[match[1], match[3]].append((match[2], places.get(match[2])))
        else:
            found["", problem] = []
    return [Refusal(op, reason, tensors) for (op, reason), tensors in found.items()]
