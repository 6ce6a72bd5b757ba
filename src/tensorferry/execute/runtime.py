"""What runs a model: a framework's own engine, or one of our executors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.ir import Array


class MissingRuntimeError(UnsupportedError):
    """The runtime is not installed, or cannot be used for a reason that says nothing against the model."""


@dataclass(frozen=True)
class Figures:
    """What an engine tells of a model. A subclass's fields become keys of `--json`."""

    def rows(self) -> dict[str, str]:
        """The same for people."""
        return {}


@dataclass(frozen=True)
class Measurements(Figures):
    """Of one inference on an emulated microcontroller."""

    instructions: int
    code_bytes: int
    flash_bytes: int
    stack_bytes: int


class Runtime(ABC):
    """A loaded model. Arrays are in the order of the graph's inputs and outputs, and integers where it is quantized."""

    name: str
    """What to call the engine in a summary, with its version."""
    tolerance = 0.0
    """The error, relative to a tensor's largest number, that its own approximations may add."""
    orders_ties = True
    """Whether the earlier of two detections with equal scores comes first."""
    measured: Figures | None = None
    """Of its last call, if the engine can tell."""
    notes: Sequence[str] = ()
    """What the user should know of how the file is run."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """One call. State carries over to the next."""

    def trace(self, inputs: Sequence[Array]) -> dict[str, Array] | None:
        """Like `run`, but gives every tensor by name, as integers or real numbers; None if the engine cannot."""
        return None

    def run_from_start(self, calls: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The outputs of consecutive calls, after a reset."""
        self.reset()
        return [self.run(inputs) for inputs in calls]

    def trace_from_start(self, calls: Sequence[Sequence[Array]]) -> list[dict[str, Array]] | None:
        """The same for `trace`."""
        self.reset()
        traces = []
        for inputs in calls:
            if (arrays := self.trace(inputs)) is None:
                return None
            traces.append(arrays)
        return traces

    def exact_twin(self) -> Runtime | None:
        """An executor of ours that this engine must equal bit for bit, if there is one."""
        return None

    def deployments(self) -> list[Deployment]:
        """The model loaded as users will load it, where `run` uses other settings than theirs."""
        return []

    def reset(self) -> None:  # noqa: B027
        """Put the state back to its start."""


class AdaptedRuntime(Runtime):
    """Another runtime, behind other inputs or outputs."""

    def __init__(self, inner: Runtime) -> None:
        self._inner = inner
        self.name, self.tolerance, self.orders_ties = inner.name, inner.tolerance, inner.orders_ties

    def reset(self) -> None:
        self._inner.reset()


class Deployment(NamedTuple):
    runtime: Runtime
    is_warned_of: bool = False
    """Whether the summary says that these settings can give wrong results."""
    is_asked_for: bool = False
    """Whether the file was written for it, so that one wrong result is too many."""
