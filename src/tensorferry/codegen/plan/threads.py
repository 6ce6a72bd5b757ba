"""Each large call's rows, divided among threads."""

from __future__ import annotations

from dataclasses import replace

from tensorferry.codegen.select.steps import CACHE_LINE, Call, Division, Scratch, Step

_LEAST_WORK = 100_000
"""For each range, in multiply-accumulates. Starting and joining the threads takes about as long."""
_STARTS = (0, 5 / 8, 7 / 8)
"""Of the ranges in a thread's share. Large ones are efficient, and small last ones let the threads end together."""


def divided(step: Step, work: int, threads: int) -> Step:
    """Ranges then run in any order, so the output cannot overlap an input."""
    most = work // (_LEAST_WORK * max(len(step.calls), 1))
    calls = [_divided(call, most, threads) for call in step.calls]
    return Step(calls) if any(call.division for call in calls) else step


def _divided(call: Call, most_ranges: int, threads: int) -> Call:
    grains = len(call.rows) // call.grain
    most_ranges = min(most_ranges, grains)
    if (workers := min(threads, most_ranges)) < 2:
        return call
    share = 1 if call.has_halo else min(most_ranges // workers, len(_STARTS))
    shares = ((worker + start) / workers for worker in range(workers) for start in _STARTS[:share])
    starts = (min(round(part * len(call.rows) / call.grain), grains - 1) for part in shares)
    cuts = (*(call.rows.start + start * call.grain for start in starts), call.rows.stop)
    operands = {
        name: Scratch(workers * (item.size + -item.size % CACHE_LINE)) if isinstance(item, Scratch) else item
        for name, item in call.operands.items()
    }
    return replace(call, operands=operands, division=Division(threads, workers, cuts))
