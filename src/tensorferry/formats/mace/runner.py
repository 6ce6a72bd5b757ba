"""A model in `mace_run`, the program that comes with MACE's engine."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorferry.execute.floating import ExecutionError
from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.mace import PROGRAM
from tensorferry.formats.mace.reader import MaceSource, kernel_type, portable_faults
from tensorferry.formats.mace.schema import weights_file
from tensorferry.ir import Array, Graph, Value

_TIMEOUT_SECONDS = 600


def _file_name(value: Value) -> str:
    return re.sub(rb"[^0-9A-Za-z]", b"_", value.name.encode()).decode()


class MaceRuntime(Runtime):
    name = PROGRAM

    def __init__(self, path: Path, graph: Graph) -> None:
        if not shutil.which(PROGRAM):
            raise MissingRuntimeError(f"{PROGRAM} is not on PATH")
        self._path, self._graph, self._source = path.absolute(), graph, MaceSource(path)
        if reason := self._obstacle():
            raise MissingRuntimeError(reason)

    def _obstacle(self) -> str | None:
        source, ends = self._source, [*self._graph.inputs, *self._graph.outputs]
        if foreign := {kernel_type(layer) for layer in source.layers} & {"int8", "int16"}:
            return f"MACE's CPU runtime has no {min(foreign)} kernels"
        if (faults := portable_faults(source.layers)) and not platform.machine().lower().startswith(("arm", "aarch")):
            return f"MACE's uint8 {faults} is wrong on {platform.machine()}"
        is_whole = {v.name: v.dims for v in self._graph.inputs} == {n: source.tensors[n].dims for n in source.inputs}
        if not is_whole or any(value.name not in source.outputs for value in self._graph.outputs):
            return f"{PROGRAM} runs only a whole model, at the size that it states"
        if len(set(map(_file_name, ends))) < len(ends) or any("," in value.name for value in ends):
            return f"{PROGRAM} cannot tell the names of the inputs and outputs apart"
        return None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        graph = self._graph
        with tempfile.TemporaryDirectory() as folder:
            (given := Path(folder, "inputs")).mkdir()
            (results := Path(folder, "outputs")).mkdir()
            for value, array in zip(graph.inputs, inputs, strict=True):
                # A folder of inputs spares its benchmark of the CPU, but it opens the single files all the same.
                array.tofile(given / _file_name(value))
                array.tofile(f"{given}_{_file_name(value)}")
            flags: dict[str, object] = {"model_file": self._path, "input_file": given, "input_dir": given}
            flags |= {"output_dir": results, "model_data_file": weights_file(self._path) if self._source.files else ""}
            # It takes every file whose name starts with the first input's for another sample.
            flags |= self._flags("input", sorted(graph.inputs, key=lambda value: -len(_file_name(value))))
            flags |= self._flags("output", graph.outputs)
            _call([PROGRAM, "--num_threads=1", *(f"--{name}={value}" for name, value in flags.items())])
            return [np.fromfile(results / _file_name(y), y.dtype).reshape(y.static_shape) for y in graph.outputs]

    def _flags(self, side: str, values: Sequence[Value]) -> dict[str, str]:
        return {
            f"{side}_node": ",".join(value.name for value in values),
            f"{side}_shape": ":".join(",".join(map(str, value.shape)) for value in values),
            f"{side}_data_type": ",".join(value.dtype.name for value in values),
            f"{side}_data_format": ",".join(self._source.boundary[value.name].name for value in values),
        }


def _call(command: list[str]) -> None:
    """After an error that is not fatal, the program tries again for ever."""
    if shutil.which("stdbuf"):
        command = ["stdbuf", "-oL", *command]  # It aborts without flushing the reason.
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        assert process.stdout is not None
        timer = threading.Timer(_TIMEOUT_SECONDS, process.kill)
        timer.start()
        try:
            complaint = next((line for line in process.stdout if line.startswith("F ") or "retry ..." in line), None)
            status = None if complaint else process.wait()
        finally:
            timer.cancel()
            process.kill()
    if status != 0:
        raise ExecutionError(complaint or f"{PROGRAM} ended with status {status}")
