"""Users' data, as they have it, turned into what a model takes."""

from tensorferry.data.dataset import Batch, Dataset
from tensorferry.data.opening import open_dataset
from tensorferry.data.options import Data, DataOptions

__all__ = ["Batch", "Data", "DataOptions", "Dataset", "open_dataset"]
