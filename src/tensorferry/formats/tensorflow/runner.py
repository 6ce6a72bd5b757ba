"""A GraphDef, a checkpoint or a SavedModel in TensorFlow, run in a session as TensorFlow Serving does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.execute.quiet import native_logs_hidden
from tensorferry.execute.runtime import Deployment, MissingRuntimeError, Runtime
from tensorferry.formats.tensorflow import files
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.metagraph import DEFAULT_SIGNATURE, chosen_signature, serving_graph
from tensorferry.ir import Array, Graph, Value


def _import_tensorflow() -> Any:
    try:
        import tensorflow
    except ImportError:
        raise MissingRuntimeError("TensorFlow is not installed (pip install tensorflow-cpu)") from None
    return tensorflow


class TensorFlowRuntime(Runtime):
    def __init__(self, path: Path, graph: Graph, signature: str | None, *, is_saved_model: bool) -> None:
        with native_logs_hidden():
            self._tf = _import_tensorflow()
            v1 = self._tf.compat.v1
            self.name = f"TensorFlow {self._tf.__version__}"
            self._folder = files.saved_model_file(path).parent if is_saved_model else None
            self._session = v1.Session(graph=self._tf.Graph(), config=v1.ConfigProto(allow_soft_placement=True))
            with self._session.graph.as_default():
                meta = self._load(v1, path)
        # `--signature` is the source's, and a written model has only the default one.
        name = meta and chosen_signature(meta, signature if signature and signature in meta.signature_def else None)
        inputs, outputs = (meta.signature_def[name].inputs, meta.signature_def[name].outputs) if name else ({}, {})
        self._graph = graph
        self._inputs = [self._tensor(value, inputs) for value in graph.inputs]
        self._outputs = [self._tensor(value, outputs) for value in graph.outputs]

    def _load(self, v1: Any, path: Path) -> Any:
        """Returns the meta graph, if there is one."""
        if self._folder:
            tags = serving_graph(files.parse_file(pb.SavedModel, files.saved_model_file(path))).meta_info_def.tags
            return v1.saved_model.load(self._session, list(tags), str(self._folder), clear_devices=True)
        if checkpoint := files.checkpoint_files(path):
            graph, index = checkpoint
            saver = v1.train.import_meta_graph(str(graph), clear_devices=True)
            if saver and index:
                saver.restore(self._session, str(index.with_suffix("")))
            return files.parse_file(pb.MetaGraphDef, graph)
        graph_def = v1.GraphDef.FromString(files.parse_file(pb.GraphDef, path).SerializeToString())
        self._tf.import_graph_def(graph_def, name="")
        return None

    def _tensor(self, value: Value, keys: Mapping[str, Any]) -> Any:
        key = value.name if value.name in keys else value.name.removesuffix(":0")
        name = keys[key].name if key in keys else key if ":" in key else f"{key}:0"
        try:
            return self._session.graph.get_tensor_by_name(name)
        except (KeyError, ValueError):
            raise MissingRuntimeError(f"TensorFlow cannot reach '{value.name}' inside a function") from None

    def deployments(self) -> list[Deployment]:
        if not self._folder:
            return []
        with native_logs_hidden():
            return [Deployment(_Function(self._tf, self._tf.saved_model.load(str(self._folder)), self._graph))]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with native_logs_hidden():
            results = self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))
        return [np.asarray(result) for result in results]


class _Function(Runtime):
    """Called as a function, a SavedModel goes through other optimizers than in a session."""

    name = "TensorFlow, called as a function"

    def __init__(self, tensorflow: Any, model: Any, graph: Graph) -> None:
        self._tf, self._model, self._graph = tensorflow, model, graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with native_logs_hidden():
            feeds = {value.name: self._tf.constant(x) for value, x in zip(self._graph.inputs, inputs, strict=True)}
            results = self._model.signatures[DEFAULT_SIGNATURE](**feeds)
        return [np.asarray(results[value.name]) for value in self._graph.outputs]
