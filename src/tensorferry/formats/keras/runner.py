"""A Keras model in Keras itself. Loading can run code, so only models that we understand throughout are loaded."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensorferry.errors import first_line
from tensorferry.execute.quiet import native_logs_hidden
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.base import Probe
from tensorferry.formats.keras import is_json
from tensorferry.formats.keras.containers import open_model
from tensorferry.formats.keras.layers.functions import functions, named_activation
from tensorferry.formats.keras.layers.recurrent import cells
from tensorferry.formats.keras.layers.table import BUILT_IN, ONLY_FOR_TRAINING, Keras
from tensorferry.formats.keras.reader import KerasSource
from tensorferry.formats.keras.specs import Spec
from tensorferry.ir import Array, Graph
from tensorferry.options import Definitions

_HARMLESS = re.compile(
    r"__(tuple|slice|ellipsis|numpy|tensor|keras_tensor)__|TensorShape|\w*Policy|InputLayer|TimeDistributed"
    r"|Model|Functional|Sequential|Pipeline|StackedRNNCells|\w+Quantizer|\w+QuantizeConfig|(QuantizeAware|NoOp)Activation"
    r"|OutputOnlyConfig|ConstantSparsity|PolynomialDecay"
)
_TRAINING_MODULES = re.compile(r"\.(initializers|regularizers|constraints|init_ops)")


class KerasRuntime(Runtime):
    def __init__(self, path: Path, weights: Path | None, graph: Graph, define: Definitions | None = None) -> None:
        saved = open_model(path, weights)
        source = KerasSource(saved, define)
        if unknown := next(_code_in(saved.config, source.keras, _registered_classes(source)), None):
            raise MissingRuntimeError(f"loading it would run the code of {unknown}")
        if [x.name for x in graph.inputs] != source.inputs or {y.name for y in graph.outputs} - set(source.outputs):
            raise MissingRuntimeError("Keras runs the model only between its own inputs and outputs")
        if source.has_graph_nodes and len(graph.outputs) < len(source.outputs):
            raise MissingRuntimeError("Keras would run operators that were left out")
        self._chosen = [source.outputs.index(y.name) for y in graph.outputs]
        with native_logs_hidden(), warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as scopes:
            os.environ.setdefault("KERAS_BACKEND", "tensorflow")
            self._tf, keras = _imported("tensorflow"), _imported("keras" if source.keras.is_3 else "tf_keras")
            if any(layer.op.startswith(("Quantize", "Prune")) for layer in source.layers):
                tfmot = _imported("tensorflow_model_optimization")
                scopes.enter_context(tfmot.quantization.keras.quantize_scope())
                scopes.enter_context(tfmot.sparsity.keras.prune_scope())
            if is_json(Probe(path).head):
                self._model = keras.models.model_from_json(json.dumps(saved.config))
                self._model.load_weights(str(saved.files[0]))
            else:
                self._model = keras.models.load_model(str(path), compile=False)
        self.name = f"Keras {keras.__version__} on TensorFlow {self._tf.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = list(map(self._tf.constant, inputs))
        with native_logs_hidden(), warnings.catch_warnings(action="ignore"):
            given = self._tf.nest.pack_sequence_as(self._model.input, tensors) if len(tensors) > 1 else tensors[0]
            results = self._tf.nest.flatten(self._model(given, training=False))
        return [np.asarray(results[place]) for place in self._chosen]

    def reset(self) -> None:
        for layer in self._model._flatten_layers(include_self=False):
            if getattr(layer, "stateful", False) and not hasattr(layer, "layers"):
                layer.reset_states()


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.replace("_", "-")
        raise MissingRuntimeError(f"it needs `pip install {package}` ({first_line(error)})") from None


def _registered_classes(source: KerasSource) -> list[Any]:
    """The entries of defined layers whose class the user gave Keras. That code is the user's, and not the file's."""
    keras = sys.modules.get("keras" if source.keras.is_3 else "tf_keras")
    known = keras.utils.get_custom_objects() if keras else {}
    entries = [layer.raw.spec.entry for layer in source.defined if layer.op != "Lambda"]
    return [entry for entry in entries if (entry.get("registered_name") or entry["class_name"]) in known]


def _code_in(config: Any, keras: Keras, trusted: Sequence[Any]) -> Iterator[str]:
    """The names of all the objects in a config that are not known to be Keras's own."""
    pending = [("", config)]
    while pending:
        key, item = pending.pop()
        if isinstance(item, list):
            pending += [(key, part) for part in item]
        elif isinstance(item, dict):
            pending += [pair for pair in item.items() if pair[0] != "compile_config"]
            if "class_name" in item and item not in trusted and not _is_own(key, item, keras):
                yield str(item["class_name"])


def _is_own(key: str, item: dict[str, Any], keras: Keras) -> bool:
    kind, module = item["class_name"], item.get("module")
    if kind == "function":
        return (
            module in ("builtins", "keras.activations")
            and named_activation(str(item["config"]), True).name in functions
        )
    spec = Spec({"class_name": kind, "module": module or "keras", "config": {}})
    if spec.is_custom:
        return False
    if key.endswith(ONLY_FOR_TRAINING):
        return not kind.startswith("__") and (not module or bool(_TRAINING_MODULES.search(module)))
    return bool(_HARMLESS.fullmatch(kind)) or kind in cells or keras.operator(Spec(item)) in BUILT_IN
