"""In-place operators, and writes through views, spelled as calls that change nothing."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorferry.errors import UnsupportedError
from tensorferry.formats.pytorch.program import Program
from tensorferry.formats.pytorch.reads.views import viewed
from tensorferry.formats.pytorch.schema import Call, Reference, WrittenView, referenced

_AUGMENTED = re.compile(r"__i(and|or|xor|lshift|rshift)__")
_ASSERTIONS = ("aten._assert", "aten._functional_assert", "aten.sym_constrain_range", "profiler.")


def functional_twin(op: str) -> str | None:
    """ "aten.add.Tensor" for "aten.add_.Tensor"; None for an operator that does not work in place."""
    namespace, name, *overload = op.split(".")
    if namespace == "aten" and (augmented := _AUGMENTED.fullmatch(name)):
        return ".".join([namespace, f"__{augmented[1]}__", *overload])
    is_in_place = namespace == "aten" and name.endswith("_") and not name.endswith("__")
    return ".".join([namespace, name[:-1], *overload]) if is_in_place else None


class _View(NamedTuple):
    parent: str
    argument: str
    """What the call has for its parent."""
    call: Call
    place: int
    """Among the call's results."""
    base: str


class FunctionalProgram:
    """A write gives the tensor that owns the memory a new name, and each view is taken again when it is next read."""

    def __init__(self, program: Program, is_known: Callable[[str], bool]) -> None:
        self.calls: list[Call] = []
        self.types = dict(program.types)
        self._branches, self._is_known = program.branches, is_known
        self._views: dict[str, _View] = {}
        self._same: dict[str, str] = {}
        """The result of an in-place call is the tensor that it changed."""
        self._writes = Counter[str]()
        self._latest: dict[str, tuple[str, int]] = {}
        """A tensor's newest name, and how many writes its base had had by then."""
        self._serial = itertools.count(1)
        for call in program.calls:
            if not call.op.startswith(_ASSERTIONS):
                self._add(call)

    def is_written(self, name: str) -> bool:
        return self._writes[name] > 0

    def current(self, name: str) -> str:
        """The name of what a tensor holds after the calls so far."""
        name = self._same.get(name, name)
        latest, writes = self._latest.get(name, (name, 0))
        if (view := self._views.get(name)) and writes < self._writes[view.base]:
            latest = self._new_name(name)
            self._add_view_call(view, [latest if other == name else "" for other in view.call.results])
            self._holds(name, latest)
        return latest

    def _base(self, name: str) -> str:
        return self._views[name].base if name in self._views else name

    def _holds(self, name: str, latest: str) -> None:
        self._latest[name] = latest, self._writes[self._base(name)]

    def _new_name(self, name: str) -> str:
        fresh = f"{name}#{next(self._serial)}"
        self.types[fresh] = self.types[name]
        return fresh

    def _add(self, original: Call) -> None:
        call = original.mapped(lambda name: Reference(self.current(name)))
        twin = functional_twin(call.op)
        pure = dataclasses.replace(call, op=twin) if twin and self._is_known(twin) else call
        tensors = [name for name in referenced(original.arguments) if name in self.types]
        if not self._is_known(pure.op):
            self._add_unknown(call, self._may_write(original, tensors), tensors)
        elif parents := viewed(pure, self.types):
            self.calls.append(pure)
            self._note_views(pure, [tensors[place] for place in parents])
        elif twin:
            self.calls.append(call)
            self._write(tensors[0], call.results[0], call)
            self._same[call.results[0]] = self._same.get(tensors[0], tensors[0])
        else:
            self.calls.append(call)

    def _may_write(self, call: Call, tensors: list[str]) -> list[str]:
        """The file does not say what an operator changes. ATen's show it by their name, or take it as `out=`."""
        if not call.op.startswith("aten."):
            return tensors
        written = [*call.args[: bool(functional_twin(call.op))], *call.keywords.values()]
        return [name for name in referenced(written) if name in self.types]

    def _add_unknown(self, call: Call, written: list[str], tensors: list[str]) -> None:
        """It is an error wherever its work could show: in its results, in what it may write, and through a view."""
        changed = list(map(self._new_name, written))
        self.calls.append(dataclasses.replace(call, results=[*call.results, *changed]))
        for name, new in zip(written, changed, strict=True):
            self._write(name, new, call)
        if tensors and isinstance(call.args[0] if call.args else None, Reference):
            self._note_views(call, tensors[:1] * len(call.results))

    def _note_views(self, call: Call, parents: Sequence[str]) -> None:
        for place, (name, given) in enumerate(zip(call.results, parents, strict=True)):
            if name in self.types:
                parent = self._same.get(given, given)
                self._views[name] = _View(parent, self.current(parent), call, place, self._base(parent))
                self._holds(name, name)

    def _write(self, name: str, new: str, call: Call) -> None:
        name = self._same.get(name, name)
        base, updated = self._base(name), {name: new}
        if self._is_known(functional_twin(call.op) or "") and self._branches.get(call.name) != self._branches.get(base):
            raise UnsupportedError(f"a branch of torch.cond changes '{base}' in place, which lies outside it")
        while view := self._views.get(name):
            name, part = view.parent, Reference(updated[name])
            updated[name] = self._new_name(name)
            self._add_view_call(
                view,
                [updated[name]],
                written_view=WrittenView(view.call, view.place, part),
                name=call.name,
                module=call.module,
            )
        self._writes[base] += 1
        for tensor, latest in updated.items():
            self._holds(tensor, latest)

    def _add_view_call(self, view: _View, results: list[str], **changes: Any) -> None:
        """The call that made a view, on what its parent holds now."""
        now = self.current(view.parent)
        call = view.call.mapped(lambda name: Reference(now if name == view.argument else name))
        self.calls.append(dataclasses.replace(call, results=results, **changes))
