"""How much each layer loses, and raising the worst to more bits."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence

from tensorferry.progress import progress
from tensorferry.quantization.fit.recipes import Recipe, Tuner
from tensorferry.quantization.judge.loss import Loss
from tensorferry.quantization.plan.placement import Exceptions, Placement
from tensorferry.quantization.schemes import Scheme

_MOST_SECOND_THOUGHTS = 8
_STANDARD_ERRORS = 2


def _layers(tuner: Tuner) -> dict[str, list[str]]:
    """The results of each layer's integer operators, by name."""
    layers = Placement(tuner.placement.graph, tuner.placement.scheme, tuner.exceptions).layers()
    return {name: [node.output.name for node in nodes] for name, nodes in layers.items()}


def sensitivity(tuner: Tuner, recipe: Recipe) -> dict[str, float]:
    """The model's SQNR with only one layer quantized, for each layer; the worst comes first."""
    layers, found = _layers(tuner), {}
    for name in progress(layers, "sensitivity"):
        in_float = {result: None for other, results in layers.items() if other != name for result in results}
        found[name] = tuner.judge.loss(tuner.assemble(recipe, in_float).graph).sqnr
    return dict(sorted(found.items(), key=lambda item: item[1]))


def sure_sqnr(loss: Loss) -> float:
    """A lower confidence bound on the SQNR, so that a search does not stop where few samples happen to flatter."""
    return loss.sqnr - _STANDARD_ERRORS * loss.spread


def raise_until(tuner: Tuner, recipe: Recipe, order: Sequence[str], target: float) -> tuple[Exceptions, dict[str, str]]:
    """The fewest layers that were found to meet `target` if raised: as exceptions, and by name with their scheme.

    Sixteen bits come before float, since they keep the model on integers.
    """
    layers, wider = _layers(tuner), tuner.placement.scheme.wider

    def exceptions(raised: Sequence[str], scheme: Scheme | None) -> Exceptions:
        return {result: scheme for name in raised for result in layers[name]}

    @functools.cache
    def suffices(raised: tuple[str, ...], scheme: Scheme | None) -> bool:
        return sure_sqnr(tuner.judge.loss(tuner.build(recipe, exceptions(raised, scheme)).graph)) >= target

    scheme = wider if wider and suffices(tuple(order), wider) else None
    count = bisect.bisect(range(len(order)), False, lo=1, key=lambda count: suffices(tuple(order[:count]), scheme))
    raised = tuple(order[:count])
    for name in raised[-2::-1][:_MOST_SECOND_THOUGHTS]:
        if suffices(fewer := tuple(other for other in raised if other != name), scheme):
            raised = fewer
    chosen = exceptions(raised, scheme)
    on_integers = Placement(tuner.placement.graph, tuner.placement.scheme, {**tuner.exceptions, **chosen}).layers()
    return chosen, {name: scheme.name if scheme and name in on_integers else "float" for name in raised}
