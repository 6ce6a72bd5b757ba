"""Opens a GraphDef, a checkpoint or a SavedModel."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError
from tensorferry.formats.base import Probe
from tensorferry.formats.io.files import file_inside, map_file
from tensorferry.formats.io.messages import parse_binary, parse_text
from tensorferry.formats.reading.source import Source
from tensorferry.formats.reading.wrong_file_hints import explain
from tensorferry.formats.tensorflow.graphdef import source_from_graph_def
from tensorferry.formats.tensorflow.io import recognition
from tensorferry.formats.tensorflow.io.bundle import Bundle
from tensorferry.formats.tensorflow.io.protos import pb
from tensorferry.formats.tensorflow.metagraph import serving_graph, signature_names, source_from_meta_graph
from tensorferry.options import FormatOptions
from tensorferry.text import decode

_LATEST = re.compile(r'^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', re.MULTILINE)


def parse_file(kind: Any, path: Path) -> Any:
    """Beside its graph a meta graph holds much that only training needs, and that we do not declare."""
    data, probe = map_file(path), Probe(path)
    if stranger := explain(probe, surely=True):
        raise stranger
    if recognition.first_text_field(probe.head) is None or recognition.starts_with_node(probe.head):
        return parse_binary(kind, data)
    return parse_text(kind, data, allow_unknown_field=kind is not pb.GraphDef)


def checkpoint_files(path: Path) -> tuple[Path, Path | None] | None:
    """A checkpoint's graph and the index of its variables; None if `path` is a bare graph."""
    graphs = recognition.meta_graph_files(Probe(path))
    if not graphs:
        if recognition.is_part_of_checkpoint(path):
            hint = "give the .meta file that was saved with it, or export a SavedModel"
            raise InvalidModelError(f"{path} belongs to a checkpoint that holds weights but no graph", hint=hint)
        return None
    folder = graphs[0].parent
    state = folder / "checkpoint"
    latest = _LATEST.search(decode(map_file(state))) if state.is_file() else None
    newest = latest[1] if latest else None
    graph = graphs[0] if len(graphs) == 1 else next((file for file in graphs if file.stem == newest), None)
    if graph is None:
        raise TensorferryError(f"{folder} holds several checkpoints", hint=f"give one, such as {graphs[-1]}")
    indexes = {file.stem: file for file in folder.glob("*.index")}
    # The graph is often saved once, and the variables under the number of each step.
    steps = [stem for stem in indexes if re.fullmatch(rf"{re.escape(graph.stem)}-\d+", stem)]
    stem = graph.stem if graph.stem in indexes else newest if newest in steps else steps[0] if len(steps) == 1 else None
    return graph, file_inside(folder, indexes[stem].name) if stem else None


def read_graph_file(path: Path, options: FormatOptions) -> Source:
    files = checkpoint_files(path)
    if files is None:
        return source_from_graph_def(parse_file(pb.GraphDef, path), {}, options)
    graph, index = files
    if not index and graph.with_suffix("").is_file():
        hint = "restore it in TensorFlow and save it again"
        raise UnsupportedError("its variables are in the single file that TensorFlow wrote before 0.12", hint=hint)
    source = source_from_meta_graph(parse_file(pb.MetaGraphDef, graph), Bundle(index) if index else None, options)
    source.files.append(graph)
    if index and (index.stem != graph.stem or path.is_dir()):
        source.notes.append(f"the variables are those of {index.stem}")
    return source


def saved_model_file(path: Path) -> Path:
    file = recognition.saved_model_file(Probe(path)) if path.is_dir() else path
    if file is None:
        raise InvalidModelError(f"{path} holds no {recognition.SAVED_MODEL_FILES[0]}")
    return file_inside(path, file.name) if path.is_dir() else file


def read_saved_model(path: Path, options: FormatOptions) -> Source:
    file = saved_model_file(path)
    meta = serving_graph(parse_file(pb.SavedModel, file))
    if not signature_names(meta) and options.outputs is None and meta.graph_def.library.function:
        hint = "save it with one: tf.saved_model.save(model, folder, signatures=...), or model.export(folder) in Keras"
        raise UnsupportedError("it has no signature, so nothing says what to compute", hint=hint)
    index = file_inside(file.parent, "variables/variables.index")
    source = source_from_meta_graph(meta, Bundle(index) if index.exists() else None, options)
    source.files.append(file)
    return source
