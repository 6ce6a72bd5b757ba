"""Each large call's rows, divided among threads."""

from __future__ import annotations

from dataclasses import replace

from tensorferry.codegen.select.steps import Call, Scratch, Step

_LEAST_WORK = 100_000
"""For each thread, in multiply-accumulates. Starting and joining the threads takes about as long."""
_CACHE_LINE = 64


def divided(step: Step, work: int, threads: int) -> Step:
    """Ranges then run in any order, so the output cannot overlap an input."""
    most = min(threads, work // (_LEAST_WORK * max(len(step.calls), 1)))
    calls = [_divided(call, most) for call in step.calls]
    return Step(calls) if any(call.cuts for call in calls) else step


def _divided(call: Call, most: int) -> Call:
    grains = len(call.rows) // call.grain
    if (parts := min(most, grains)) < 2:
        return call
    cuts = [call.rows.start + grains * part // parts * call.grain for part in range(parts)]
    operands = {
        name: Scratch(parts * (item.size + -item.size % _CACHE_LINE)) if isinstance(item, Scratch) else item
        for name, item in call.operands.items()
    }
    return replace(call, operands=operands, cuts=(*cuts, call.rows.stop))
