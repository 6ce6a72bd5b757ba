"""A model in its own format's terms, before anything is translated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tensorferry.ir import Array, Builder, Graph, Value


@dataclass(eq=False)
class Layer:
    """One of the source's operators. Tensors are linked by name, and "" is an input that is left out."""

    op: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attrs: dict[str, Any] = field(default_factory=dict)
    raw: Any = None
    """Whatever else the reader needs to translate it."""

    def __str__(self) -> str:
        return f"{self.op} '{self.name}'"


class Variable(NamedTuple):
    """State: the tensor that holds its value when a call ends, and its value before the first call, as stored."""

    updated: str
    initial: Array


class Source(ABC):
    """A reader fills these in. `reading.build_graph` then cuts, orders, translates, and lists what cannot be."""

    inputs_are_ordered = True
    """If not, the order of `--inputs` is taken."""
    counts_indices_from_end = False
    """Whether the format lets an index that is computed as the model runs be negative, as ONNX does."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.tensors: dict[str, Value] = {}
        """Every input, variable and constant, and any other tensor whose type the file states."""
        self.state: dict[str, Variable] = {}
        self.files: list[Path] = []
        """Files that were read beside the one that the user named, and must not be overwritten either."""
        self.details: dict[str, Any] = {}
        """Facts for `inspect`, as JSON: the producer, the version, signatures."""

    @abstractmethod
    def translate(self, b: Builder, layer: Layer, inputs: list[Any]) -> Sequence[Any]:
        """The layer's results. Beside values they may be objects of the reader's own, which later layers receive."""

    def accept_inputs(self, inputs: Mapping[str, Value]) -> None:  # noqa: B027
        """The inputs, with the shapes that the user chose, before any layer is translated. It may refuse them."""

    def knows(self, layer: Layer) -> bool:
        """Whether the operator has a translation. It is asked of the layers that an earlier failure hides."""
        return True

    def resolve(self, name: str) -> str:
        """The tensor that a user may mean by a name that is no tensor's, with or without ":0"."""
        return next((layer.outputs[0] for layer in self.layers if layer.name == name and layer.outputs), name)

    def default_outputs(self, inputs: Sequence[str]) -> list[str]:
        """The outputs when the user names none. `inputs` are those that the user named."""
        return self.outputs

    def explain(self, failed: Sequence[Layer]) -> str | None:
        """A hint that is better than the general one, for layers that cannot be translated."""
        return None

    def verbatim(self) -> Source | None:
        """The same model with every operator opaque, if the format's writer can copy those."""
        return None

    def has_stated_sizes(self, graph: Graph) -> bool:
        """Whether the inputs' fixed sizes are those that the file's other tensors were sized for."""
        return True

    def runtime_problems(self) -> Mapping[str, Sequence[str]]:
        """For each of the format's runtimes, what that one does not take of the file."""
        return {}

    def once_checked(self, note: str) -> str:
        """A note of the reader's, as it stands once the model's own runtime has agreed."""
        return note

    def finish(self, graph: Graph) -> None:  # noqa: B027
        """Last touches to the graph that was built."""
