"""What quantizing gives, and what is said about it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph, Node, Quantization
from tensorferry.options import QuantizeOptions
from tensorferry.quantization.calibrate.calibration import Calibration
from tensorferry.quantization.judge.loss import Loss
from tensorferry.quantization.judge.purposes import FIGURES
from tensorferry.quantization.plan.overrides import some
from tensorferry.quantization.plan.placement import layer_name
from tensorferry.quantization.schemes import Range, Scheme

_SAMPLES_TO_CHECK, _CALLS_TO_CHECK = 3, 12
_MOST_SENSITIVE_SHOWN = 8


class Layer(NamedTuple):
    """The quantizers of one of the source's layers."""

    activation: Quantization | None
    """Of its result, after the ReLU that is fused with it. None if that is float."""
    parameters: dict[str, Quantization]
    """By role: "weight", "recurrent weight" or "bias"."""


@dataclass(frozen=True)
class QuantizationReport:
    scheme: str
    recipe: str
    loss: Loss | None
    raised: Mapping[str, str] = field(default_factory=dict)
    """The layers that were given more bits, each with its scheme."""
    sensitivity: Mapping[str, float] | None = None
    """The SQNR with only one layer quantized, worst first."""
    samples: int = 0
    held_out: int = 0
    outputs: int = 1

    def to_json(self) -> dict[str, Any]:
        keys: dict[str, Any] = {"scheme": self.scheme, "recipe": self.recipe, "samples": self.samples}
        if self.loss:
            keys |= {"held_out": self.held_out, "sqnr_db": self.loss.sqnr, "sqnr_spread_db": self.loss.spread}
            keys |= {key: self.loss.figures.get(key) for key, _ in FIGURES.values()}
            keys["outputs"] = [{"name": y.name, "kind": y.purpose.kind, "sqnr_db": y.sqnr} for y in self.loss.outputs]
        if self.raised:
            keys["raised"] = dict(self.raised)
        if self.sensitivity is not None:
            keys["sensitivity"] = dict(self.sensitivity)
        return keys

    def rows(self) -> dict[str, str]:
        rows = {"quantized": f"{self.scheme}: {self.recipe}"}
        if self.loss:
            where = f"{self.held_out} of the {self.samples} samples" if self.held_out else "the calibration sample"
            worst = f" (at '{self.loss.output}', the worst output)" if self.outputs > 1 else ""
            rows["loss"] = f"{self.loss}{worst} against float on {where}"
        if self.raised:
            names = {to: [name for name in self.raised if self.raised[name] == to] for to in self.raised.values()}
            rows["raised"] = "; ".join(f"{some(own)} to {to}" for to, own in names.items())
        layers = list((self.sensitivity or {}).items())[:_MOST_SENSITIVE_SHOWN]
        return rows | {f"worst {rank}": f"{db:.1f} dB from {name}" for rank, (name, db) in enumerate(layers, 1)}


@dataclass
class Quantized:
    graph: Graph
    """With float inputs and outputs, where the source had them."""
    samples: list[Sample] = field(default_factory=list)
    """A few calibration samples, for the check."""
    report: QuantizationReport | None = None
    """None if nothing was quantized anew."""
    layers: dict[str, Layer] = field(default_factory=dict)
    sensitivity: Callable[[], dict[str, float]] | None = None
    with_ranges: Callable[[Mapping[str, Range]], Quantized] | None = None
    save_encodings: Callable[[Path], None] | None = None

    def save_side_files(self, options: QuantizeOptions) -> None:
        """For when all else has succeeded."""
        if options.save_encodings and self.save_encodings:
            self.save_encodings(Path(options.save_encodings))

    def record(self, report: QuantizationReport, calibration: Calibration, advice: str) -> None:
        """`advice` is what may help if the loss is large, beside better samples."""
        self.report = dataclasses.replace(
            report,
            samples=calibration.count,
            held_out=report.loss.samples if report.loss and calibration.held_out else 0,
            outputs=len(self.graph.outputs),
        )
        self.graph.notes += calibration.notes
        is_stream = bool(self.graph.state)
        self.samples = calibration.judged[:_CALLS_TO_CHECK] if is_stream else calibration.fitted[:_SAMPLES_TO_CHECK]
        if report.loss and report.loss.is_poor:
            self.graph.notes.append(
                f"warning: the quantized model is far from the float one ({report.loss}); check that the samples are "
                f"prepared as in training{advice}"
            )


def float_note(scheme: Scheme, nodes: Collection[Node]) -> list[str]:
    counts = Counter(node.op.rpartition("::")[2] for node in nodes)
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return [f"{scheme.name} leaves these in float: {listed}"] if nodes else []


def layers_of(graph: Graph, recurrent: Collection[str] = ()) -> dict[str, Layer]:
    """`recurrent` names the unrolled layers: in those, a later Dense on one step has the recurrent weight."""
    found: dict[str, Layer] = {}
    for node in graph.nodes:
        if node.op == "Requantize":
            continue
        name, after = layer_name(node), node.output.sole_consumer
        roles = found[name].parameters if name in found else {}
        for role, value in node.weights.items():
            is_later = role == "weight" and name in recurrent and "weight" in roles and node.output.rank == 2
            if value.quant:
                roles.setdefault("recurrent weight" if is_later else role, value.quant)
        is_fused = after and after.op in ("Clip", "Relu") and not node.output.quant
        found[name] = Layer(after.output.quant if after and is_fused else node.output.quant, roles)
    for name in graph.absorbed:
        heir = found.get(graph.heir_of(name))
        if heir and not (name in found and found[name].parameters):
            found[name] = heir
    return found
