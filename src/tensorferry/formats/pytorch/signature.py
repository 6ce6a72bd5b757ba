"""What goes into a program and what comes out of it: the user's tensors, the stored ones, and those that change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import UnsupportedError
from tensorferry.formats.pytorch.archive import Archive
from tensorferry.formats.pytorch.mutation import FunctionalProgram
from tensorferry.formats.pytorch.schema import Reference, chosen, decode
from tensorferry.formats.reading.wrong_file_hints import HOW_TO_EXPORT

_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_MUTATED = {"buffer_mutation": "buffer_name", "parameter_mutation": "parameter_name"}
_NUMBER_TYPES = {"as_sym_int": "int64", "as_sym_float": "float32", "as_sym_bool": "bool"}


class Inputs:
    def __init__(self, specs: Sequence[Mapping[str, Any]], archive: Archive) -> None:
        self.of_user: list[str] = []
        self.numbers: dict[str, str] = {}
        """The type of each of those that is no tensor."""
        self.stored: dict[str, str] = {}
        """For a parameter, a buffer or a constant: its dotted name in the archive."""
        self._firsts: dict[str, str] = {}
        """Tied weights are one input, the first of them."""
        self._by_key: dict[str, str] = {}
        by_identity: dict[object, str] = {}
        for kind, spec in map(chosen, specs):
            if kind in _STORED:
                name, key = spec["arg"]["name"], spec[_STORED[kind]]
                self._firsts[name] = self._by_key[key] = by_identity.setdefault(archive.identity_of(key), name)
                self.stored.setdefault(self._firsts[name], key)
            elif kind == "user_input" and isinstance(argument := decode(spec["arg"]), Reference):
                self.of_user.append(argument.name)
                if number_type := _NUMBER_TYPES.get(chosen(spec["arg"])[0]):
                    self.numbers[argument.name] = number_type
            elif kind not in ("user_input", "constant_input"):
                raise UnsupportedError(
                    f"it takes a {kind.replace('_', ' ')}, which only PyTorch has", hint=HOW_TO_EXPORT
                )

    def reference(self, name: str) -> Reference:
        return Reference(self._firsts.get(name, name))

    def holding(self, key: str) -> str:
        return self._by_key[key]


class Outputs:
    def __init__(self, specs: Sequence[Mapping[str, Any]], inputs: Inputs, program: FunctionalProgram) -> None:
        self._inputs, self._program = inputs, program
        self.tensors: dict[str, str] = {}
        """The tensor that ends up in each output."""
        self.nodes: dict[str, str] = {}
        """PyTorch's node whose result holds an output when the call has ended."""
        self.notes: list[str] = []
        changed = {name: name for name in (*inputs.stored, *inputs.of_user) if program.is_written(name)}
        for kind, spec in map(chosen, specs):
            if kind == "user_output":
                self._add_result(decode(spec["arg"]))
            elif kind == "user_input_mutation":
                changed[spec["user_input_name"]] = spec["arg"]["name"]
            elif kind in _MUTATED:
                changed[inputs.holding(spec[_MUTATED[kind]])] = spec["arg"]["name"]
            else:
                raise UnsupportedError("it is a graph for training, with a loss or gradients", hint=HOW_TO_EXPORT)
        self.state = {name: self._final(node) for name, node in changed.items() if name in inputs.stored}
        """The tensor that ends up in each buffer that changes."""
        for name, node in changed.items():
            if name in inputs.of_user and self._final(node) not in self.tensors.values():
                self._add(f"{name}_updated", node)
                self.notes.append(
                    f"the model changes its input '{name}' in place; the output '{name}_updated' holds that"
                )

    def _final(self, node: str) -> str:
        return self._program.current(self._inputs.reference(node).name)

    def _add(self, name: str, node: str) -> None:
        is_taken = name in self.tensors or name in self._inputs.of_user
        name = f"{name}_output_{len(self.tensors)}" if is_taken else name
        self.tensors[name], self.nodes[name] = self._final(node), node

    def _add_result(self, item: Any) -> None:
        if isinstance(item, Reference):
            self._add(item.name, item.name)
        elif item is not None:
            self.notes.append(f"the model also returns the constant {item!r:.60}, which is left out")
