"""What would help a model that quantizing has ruined, found by trying it."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from tensorferry.ir import Node
from tensorferry.ir.semantics.families import WEIGHTED
from tensorferry.quantization.fit.assembly import Assembly
from tensorferry.quantization.fit.recipes import Recipe, Tuner
from tensorferry.quantization.judge.loss import results, sqnr
from tensorferry.quantization.plan.placement import Exceptions, operands
from tensorferry.quantization.schemes import SCHEMES

_WORTH_TELLING = 3.0
"""Decibels."""
_LAYERS_TO_KEEP, _SAMPLES_TO_TRACE = 3, 2


def remedies(tuner: Tuner, recipe: Recipe, assembly: Assembly) -> list[str]:
    """The best first, each with the loss that it leaves on the held-out samples."""
    placement, plain = tuner.placement, Recipe(recipe.ranges, recipe.is_tuned)
    trials: dict[str, Exceptions] = {}
    for name in placement.scheme.alternatives:
        other = SCHEMES[name] if name == "dynamic" else placement.scheme.wider
        trials[f"--quantize {name}"] = {
            node.output.name: other if other and (other.activations or node.op in WEIGHTED) else None
            for node in placement.schemes
        }
    layers = placement.layers()
    if worst := _noisiest_layers(tuner, assembly, layers):
        flags = " ".join(f"--keep-float {shlex.quote(name)}" for name in worst)
        trials[flags] = {node.output.name: None for name in worst for node in layers[name]}
    least = tuner.judge.loss(assembly.graph).sqnr + _WORTH_TELLING
    losses = {flags: tuner.judge.loss(tuner.assemble(plain, exceptions).graph) for flags, exceptions in trials.items()}
    helpful = sorted(
        (flags for flags, loss in losses.items() if loss.sqnr > least), key=lambda flags: -losses[flags].sqnr
    )
    return [f"{flags} gives about {min(losses[flags].sqnr, 99):.0f} dB" for flags in helpful]


def _noisiest_layers(tuner: Tuner, assembly: Assembly, layers: Mapping[str, Sequence[Node]]) -> list[str]:
    """Those across which the share of noise grows the most."""
    source = assembly.placement
    own = {name: nodes for name, nodes in source.layers().items() if name in layers}
    values = list(
        dict.fromkeys(x for nodes in own.values() for x in (*operands(nodes[0]), nodes[-1].output) if x.producer)
    )
    if len(own) < 2:
        return []
    few = tuner.calibration.judged[:_SAMPLES_TO_TRACE]
    exact, rounded = (
        results(source.graph, few, values),
        results(assembly.graph, few, [assembly.twins[x] for x in values]),
    )
    shares = {x: 10 ** (-sqnr(zip(a, z, strict=True)) / 10) for x, a, z in zip(values, exact, rounded, strict=True)}
    growth = {
        name: shares[nodes[-1].output] - max((shares.get(x, 0) for x in operands(nodes[0])), default=0)
        for name, nodes in own.items()
    }
    return sorted(growth, key=growth.__getitem__, reverse=True)[: min(_LAYERS_TO_KEEP, len(own) - 1)]
