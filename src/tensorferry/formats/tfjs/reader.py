"""A model.json as the Keras model or the GraphDef that it holds."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, UsageError
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.keras.saved import SavedKeras, parse_json
from tensorferry.formats.reading.source import Source
from tensorferry.formats.tfjs import MODEL_FILE
from tensorferry.formats.tfjs.shards import read_weights
from tensorferry.ir import Array
from tensorferry.options import FormatOptions
from tensorferry.text import uncommented


def read_tfjs(path: Path, options: FormatOptions) -> Source:
    file = file_inside(path, MODEL_FILE) if path.is_dir() else path
    model = parse_json(uncommented(map_file(file)), "it")
    if not isinstance(model, dict) or not isinstance(topology := model.get("modelTopology"), dict):
        raise InvalidModelError("it has no modelTopology", hint="give the model.json that the TF.js converter wrote")
    weights, files = read_weights(file, model.get("weightsManifest") or ())
    if "node" in topology and options.define:
        raise UsageError("--define is for layers models, and this is a graph model")
    source = _graph_model(model, weights, options) if "node" in topology else _layers_model(topology, weights, options)
    source.files = files if file == path else [file, *files]
    source.details |= {key: str(model[key]) for key in ("format", "generatedBy", "convertedBy") if model.get(key)}
    return source


def _layers_model(topology: Any, weights: Mapping[str, Array], options: FormatOptions) -> Source:
    from tensorferry.formats.keras.layers.table import TFJS
    from tensorferry.formats.keras.reader import KerasSource
    from tensorferry.formats.keras.weights import ByName, Stored

    stored = [Stored(name, array) for name, array in weights.items()]
    # A model that TF.js itself saved states TF.js's version, and is written like one of Keras 2.
    version = "3" if str(topology.get("keras_version")).startswith("3") else "2"
    config = topology.get("model_config", topology)
    return KerasSource(SavedKeras(config, ByName(stored), version, TFJS), options.define)


def _graph_model(model: Any, weights: Mapping[str, Array], options: FormatOptions) -> Source:
    from tensorferry.formats.keras.layers.ops.graph_nodes import graph_def_from
    from tensorferry.formats.tensorflow.functions import alias, tensor_name
    from tensorferry.formats.tensorflow.graphdef import source_from_graph_def

    source = source_from_graph_def(graph_def_from(model["modelTopology"]), weights, options)
    signature = model.get("signature") or (model.get("userDefinedMetadata") or {}).get("signature") or {}
    inputs, outputs = (
        {tensor_name(key): tensor_name(info.get("name", key)) for key, info in (signature.get(side) or {}).items()}
        for side in ("inputs", "outputs")
    )
    source.former_names |= inputs
    listed = [name for name in dict.fromkeys(inputs.values()) if name in source.inputs]
    if len(listed) == len(source.inputs):
        source.inputs, source.inputs_are_ordered = listed, True
    taken = {*source.inputs, *(name for layer in source.layers for name in layer.outputs)}
    source.layers += [alias(key, name, key) for key, name in outputs.items() if key not in taken]
    source.outputs = [name if key in taken else key for key, name in outputs.items()]
    return source
