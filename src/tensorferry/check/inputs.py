"""What the check runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorferry.check.layers import is_float_array
from tensorferry.check.sides import Side, to_source
from tensorferry.errors import TensorferryError
from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.runtime import MissingRuntimeError
from tensorferry.execute.samples import Sample, sample_rounds
from tensorferry.ir import Graph
from tensorferry.ir.semantics.families import POOLS
from tensorferry.options import Data, DataOptions
from tensorferry.rewrite.input_shapes import with_input_shapes
from tensorferry.rewrite.layout.images import image_layouts

_MOST_OF_THE_USERS, _MOST_CALLS = 10, 32


class GivenInputs(NamedTuple):
    samples: Sequence[Sample] = ()
    """Real numbers in the source's layout. With none, they are drawn."""
    title: str = "random inputs"
    is_complete: bool = False
    """Whether the model is meant for no other inputs, so that zeros and large numbers are not tried."""
    notes: Sequence[str] = ()


def calibration_inputs(graph: Graph, samples: Sequence[Sample]) -> GivenInputs:
    """They were read for `graph`, whose layout may be another than the source's."""
    converted = [list(map(to_source, graph.inputs, sample)) for sample in samples]
    return GivenInputs(converted, "calibration samples") if samples else GivenInputs()


def users_inputs(data: Data | GivenInputs, graph: Graph, options: DataOptions) -> GivenInputs:
    """Some samples from all over the data, or the start of a stream, for a graph as it was read."""
    if isinstance(data, GivenInputs):
        return data
    from tensorferry.data import open_dataset

    dataset = open_dataset(data, graph, options, image_layouts(graph))
    samples = list(dataset[:_MOST_CALLS] if graph.state else dataset.spread(_MOST_OF_THE_USERS))
    return GivenInputs(samples, "samples of --check-data", is_complete=True, notes=dataset.notes)


def usable_samples(side: Side, graph: Graph, given: Sequence[Sample]) -> list[Sample]:
    """Those on which the model runs, and among them those with finite outputs, if there are any."""
    failures: list[Exception] = []
    giving_nothing: list[Sample] = []
    for drawn in [given] if given else sample_rounds(graph):
        if not given and _is_too_small(graph, drawn[0]):
            continue
        running, finite, is_empty = [], [], True
        for arrays in drawn:
            sample = list(arrays) if given else list(map(to_source, graph.inputs, arrays))
            try:
                (outputs,) = side.outputs([sample])
            except MissingRuntimeError:
                raise
            except Exception as error:
                failures.append(error)
                continue
            side.remember(sample, outputs)
            running.append(sample)
            is_empty &= any(isinstance(y, np.ndarray) and not y.size for y in outputs)
            if all(np.isfinite(y).all() for y in outputs if is_float_array(y)):
                finite.append(sample)
        if not is_empty:
            return finite or running
        giving_nothing = giving_nothing or finite or running
    if not giving_nothing:
        raise next(iter(failures), ExecutionError("no input was found that it takes"))
    return giving_nothing


def _is_too_small(graph: Graph, sample: Sample) -> bool:
    """Runtimes disagree on a pooling window that is larger than its input."""
    if not any(node.op in POOLS and not node.output.is_static for node in graph.nodes):
        return False
    shapes = {value: array.shape for value, array in zip(graph.inputs, sample, strict=True)}
    if all(value.dims and value.dims[1:] == shape[1:] for value, shape in shapes.items()):
        return False
    try:
        with_input_shapes(graph, shapes)
    except TensorferryError:
        return True
    return False
