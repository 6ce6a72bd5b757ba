"""A process of its own for the engines that abort on a file they dislike, or that log as they shut down.

It is run as a script and imports nothing of tensorferry. Each request is a pickled method name with its arguments.
"""

from __future__ import annotations

import csv
import io
import math
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_SOFTWARE_VULKAN = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
_ARENA_ALIGNMENT = 16


class Micro:
    """TFLite Micro, with its reference kernels."""

    def open(self, path: str, arena_bytes: int, keeps_tensors: bool = False) -> None:
        from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

        config = InterpreterConfig.kPreserveAllTensors if keeps_tensors else InterpreterConfig.kAllocationRecording
        self._micro = Interpreter.from_file(path, arena_size=arena_bytes, intrepreter_config=config)

    def least_arena(self, path: str, enough: int) -> int:
        """Found by trying, since preparing the kernels can take more than the interpreter says that it uses."""
        fails, loads = 0, math.ceil(enough / _ARENA_ALIGNMENT)
        self.open(path, loads * _ARENA_ALIGNMENT)
        while loads - fails > 1:
            middle = (fails + loads) // 2
            fails, loads = (fails, middle) if self._loads(path, middle * _ARENA_ALIGNMENT) else (middle, loads)
        return loads * _ARENA_ALIGNMENT

    def _loads(self, path: str, arena_bytes: int) -> bool:
        """In a child, because some kernels crash where an allocation fails."""
        if child := os.fork():
            return not os.waitpid(child, 0)[1]
        try:
            self.open(path, arena_bytes)
            os._exit(0)
        finally:
            os._exit(1)

    def reset(self) -> None:
        self._micro.reset()

    def run(self, inputs: Sequence[Any], outputs: int) -> list[Any]:
        for place, array in enumerate(inputs):
            self._micro.set_input(array, place)
        self._micro.invoke()
        return [self._micro.get_output(place) for place in range(outputs)]

    def tensors(self, indices: Sequence[int]) -> list[Any]:
        return [self._micro.GetTensor(index, 0)["tensor_data"] for index in indices]


class Gpu:
    """LiteRT's GPU delegate, with no CPU to fall back on."""

    def open(self, path: str, in_software: bool) -> None:
        if in_software and _SOFTWARE_VULKAN.exists():
            os.environ.setdefault("VK_ICD_FILENAMES", str(_SOFTWARE_VULKAN))
        from ai_edge_litert.compiled_model import CompiledModel
        from ai_edge_litert.hardware_accelerator import HardwareAccelerator
        from ai_edge_litert.options import Options

        options = Options(HardwareAccelerator.GPU)
        options.gpu_options.enforce_f32 = True
        self._model = CompiledModel.from_file(path, options=options)

    def run(self, signature: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> list[Any]:
        """`outputs` has the shape and the type of each."""
        sources = {key: self._model.create_input_buffer_by_name(signature, key) for key in inputs}
        results = {key: self._model.create_output_buffer_by_name(signature, key) for key in outputs}
        for key, array in inputs.items():
            sources[key].write(array)
        self._model.run_by_name(signature, sources, results)
        return [results[key].read(math.prod(shape), dtype).reshape(shape) for key, (shape, dtype) in outputs.items()]


class Vela:
    """Arm's compiler for the Ethos-U."""

    def compile(self, path: str, folder: str, accelerator: str) -> dict[str, str]:
        """Leaves the compiled file in `folder`, and gives Vela's estimates."""
        from ethosu.vela import vela

        if vela.main([path, "--output-dir", folder, "--accelerator-config", accelerator]):
            raise RuntimeError("it stopped")
        with next(Path(folder).glob("*.csv")).open(newline="") as summary:
            return next(csv.DictReader(summary))


def _serve(engine: object) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    requests = io.BufferedReader(io.FileIO(sys.stdin.fileno()))
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply: tuple[Any, str | None] = getattr(engine, method)(*arguments), None
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        sys.stdout.flush()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve({"micro": Micro, "gpu": Gpu, "vela": Vela}[sys.argv[1]]())
