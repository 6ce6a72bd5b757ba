"""Models of classical machine learning, which ONNX can hold and no other target can."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tensorferry.errors import TensorferryError, UnsupportedError, UsageError
from tensorferry.formats.base import Format
from tensorferry.ir import Graph

ML_DOMAIN = "ai.onnx.ml"
_ESTIMATORS = tuple(f"{ML_DOMAIN}::{kind}" for kind in ("TreeEnsemble", "SVM", "Linear"))
"""The domain's other operators prepare features and labels, also around a neural network."""


@contextlib.contextmanager
def refusing_classical_models(graph: Graph, reader: Format, writer: Format) -> Iterator[None]:
    """Gives the real reason for whatever else fails first. It is not refused outright, since a plugin may know it."""
    try:
        yield
    except UsageError:
        raise
    except TensorferryError:
        if writer.name == reader.name or not (
            found := [node for node in graph.nodes if node.op.startswith(_ESTIMATORS)]
        ):
            raise
        raise UnsupportedError(
            f"the model is no neural network: it is a classical one ({ML_DOMAIN}), which {writer.title} cannot hold",
            problems=map(str, found),
            hint="run it in ONNX Runtime; for C, export the estimator with a tool such as emlearn or m2cgen",
        ) from None
