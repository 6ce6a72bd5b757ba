"""What it costs when a target cannot hold a model's own quantization."""

from __future__ import annotations

from collections.abc import Sequence

from tensorferry.errors import first_line
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.samples import Sample, random_samples
from tensorferry.ir import Graph
from tensorferry.quantization.judge.loss import Judge


def loss_note(title: str, before: Graph, after: Graph, samples: Sequence[Sample]) -> str:
    change = f"warning: {title} cannot hold the source's numbers exactly"
    try:
        loss = Judge(before, samples or random_samples(before)).loss(after)
    except ExecutionError as error:
        return f"{change}, and the loss could not be measured: {first_line(error)}"
    where = f"{len(samples)} of your samples" if samples else "random inputs (--check-data gives real ones)"
    advice = "; quantize the float model for this target instead" if loss.is_poor else ""
    return f"{change}: {loss} against the source, on {where}{advice}"
