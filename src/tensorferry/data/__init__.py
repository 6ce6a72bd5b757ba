"""Users' data, as they have it, turned into what a model takes."""

from tensorferry.data.dataset import Batch, Dataset
from tensorferry.data.opening import open_dataset

__all__ = ["Batch", "Dataset", "open_dataset"]
