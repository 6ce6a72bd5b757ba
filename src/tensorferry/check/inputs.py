"""What the check runs on, other than random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorferry.check.sides import to_source
from tensorferry.execute.samples import Sample
from tensorferry.ir import Graph
from tensorferry.options import Data, DataOptions
from tensorferry.rewrite.layout.images import image_layouts

_MOST_OF_THE_USERS = 10


class GivenInputs(NamedTuple):
    samples: Sequence[Sample] = ()
    """Real numbers in the source's layout. With none, they are drawn."""
    title: str = "random inputs"


def calibration_inputs(graph: Graph, samples: Sequence[Sample]) -> GivenInputs:
    """They were read for `graph`, whose layout may be another than the source's."""
    converted = [list(map(to_source, graph.inputs, sample)) for sample in samples]
    return GivenInputs(converted, "calibration samples") if samples else GivenInputs()


def users_inputs(data: Data | GivenInputs, graph: Graph, options: DataOptions) -> GivenInputs:
    """Some samples from all over the data, for a graph as it was read."""
    if isinstance(data, GivenInputs):
        return data
    from tensorferry.data import open_dataset

    dataset = open_dataset(data, graph, options, image_layouts(graph))
    return GivenInputs(list(dataset.spread(_MOST_OF_THE_USERS)), "samples of --check-data")
