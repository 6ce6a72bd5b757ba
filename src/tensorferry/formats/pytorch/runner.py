"""An exported program run by PyTorch itself, one node at a time, so that its inner tensors can be seen."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensorferry.execute.runtime import MissingRuntimeError, Runtime
from tensorferry.formats.pytorch.reader import METADATA, Names
from tensorferry.ir import Array, Graph, Value

_BFLOAT16_ERROR = 5e-2
_ABSENT = object()
"""What a node gives that depends on an input that was cut off."""


class TorchRuntime(Runtime):
    def __init__(self, path: Path, graph: Graph) -> None:
        self.name = f"PyTorch {torch.__version__}"
        self._graph = graph
        self._names: Names = graph.metadata[METADATA]
        self.tolerance = _BFLOAT16_ERROR if self._names.has_bfloat16 else 0
        if any(node.op in ("NonMaxSuppression", "RoiAlign") for node in graph.nodes):
            importlib.import_module("torchvision")
        with path.open("rb") as file:
            self._program = torch.export.load(file)
        self._nodes = {node.name: node for node in self._program.graph.nodes}
        for value in (*graph.inputs, *graph.outputs):
            if self._node_name(value) not in self._nodes and value.name not in self._names.finals:
                raise MissingRuntimeError(f"PyTorch has no node of its own for '{value.name}'")
        self.reset()

    def _node_name(self, value: Value) -> str:
        return self._names.nodes.get(value.label, value.label)

    def reset(self) -> None:
        signature, stored = self._program.graph_signature, {**self._program.constants, **self._program.state_dict}
        copies = {
            id(tensor): tensor.detach().clone() if self._graph.state else tensor.detach() for tensor in stored.values()
        }
        self._stored = {
            spec.arg.name: copies[id(stored[spec.target])] if spec.target else getattr(spec.arg, "value", _ABSENT)
            for spec in signature.input_specs
        }
        by_target = {spec.target: spec.arg.name for spec in signature.input_specs if spec.target}
        self._updates = {
            by_target[spec.target]: spec.arg.name for spec in signature.output_specs if spec.target in by_target
        }

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        seen = self._call(inputs, self._graph.outputs)
        return [seen[value.name] for value in self._graph.outputs]

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array]:
        return self._call(inputs, [value for value in self._graph.values if value.origin and not value.origin.perm])

    def _call(self, inputs: Sequence[Array], wanted: Sequence[Value]) -> dict[str, Array]:
        pairs = zip(map(self._node_name, self._graph.inputs), inputs, strict=True)
        given = self._stored | {name: _as_argument(self._nodes[name], array) for name, array in pairs}
        finals = {value.name: self._names.finals[value.label] for value in wanted if value.label in self._names.finals}
        inner = {self._node_name(value): value.name for value in wanted if value.name not in finals}
        interpreter = torch.fx.Interpreter(self._program.graph_module)
        results, seen = interpreter.env, {}
        kept = {*finals.values(), *self._updates.values()}
        with torch.no_grad():
            for name, node in self._nodes.items():
                if name in given or node.op == "output" or any(results[x] is _ABSENT for x in node.all_input_nodes):
                    results[node] = given.get(name, _ABSENT)
                else:
                    results[node] = interpreter.run_node(node)
                if name in inner and results[node] is not _ABSENT:
                    seen[inner[name]] = _as_array(results[node])
                for used in interpreter.user_to_last_uses.get(node, ()):
                    if used.name not in kept:
                        del results[used]
        self._stored |= {name: results[self._nodes[node]] for name, node in self._updates.items()}
        return seen | {name: _as_array(results[self._nodes[node]]) for name, node in finals.items()}


def _as_argument(node: Any, array: Array) -> Any:
    example = node.meta["val"]
    return torch.tensor(array, dtype=example.dtype) if isinstance(example, torch.Tensor) else array.item()


def _as_array(result: Any) -> Array:
    """A copy, since a later operator may work in place."""
    tensor = torch.as_tensor(result)
    return np.array((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())
