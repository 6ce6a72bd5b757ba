import numpy as np
import pytest

from tensorferry.data import open_dataset
from tensorferry.options import DataOptions

from support import graph_of


@pytest.fixture
def opened():
    """The dataset for a model with these inputs, which are called x0, x1..."""

    def open_for(data, *inputs, **options):
        graph = graph_of(lambda b, *values: [b.Identity(v) for v in values], *inputs)
        return open_dataset(data, graph, DataOptions(**options))

    return open_for


@pytest.fixture
def loaded(opened):
    """All the samples for a lone input, joined along the batch."""
    return lambda data, value, **options: np.concatenate([sample[0] for sample in opened(data, value, **options)])
