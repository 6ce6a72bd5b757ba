"""Which results share the memory of their first argument, and how a write to one reaches that argument."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.pytorch.reads import shapes
from tensorferry.formats.pytorch.reads.activations import DROPOUTS
from tensorferry.formats.pytorch.reads.indexing import scatter_through, select_scatter, slice_scatter
from tensorferry.formats.pytorch.reads.table import (
    arithmetic_on_sizes,
)
from tensorferry.formats.pytorch.schema import Call, TensorType, referenced
from tensorferry.formats.reading.operators.complex_numbers import is_complex
from tensorferry.formats.reading.operators.sizes import reshaped, sizes_of
from tensorferry.ir import Builder, Value
from tensorferry.ir.types import inverse


def _ops(names: str) -> frozenset[str]:
    return frozenset(f"aten.{name}" for name in names.split())


_DROPOUTS = _ops(DROPOUTS)
_CONVERSIONS = _ops("to type_as")
_UNLESS_COPIED = _CONVERSIONS | _ops("contiguous flatten ravel reshape reshape_as")
_RESHAPES = (
    _UNLESS_COPIED
    | _DROPOUTS
    | _ops("alias detach lift_fresh positive resolve_conj resolve_neg")
    | _ops("_unsafe_view atleast_1d atleast_2d squeeze unflatten unsqueeze view view_as")
)
_TRANSPOSES = _ops("mT moveaxis movedim numpy_T permute swapaxes swapdims t transpose")
_SPLITS = _ops("chunk split split_with_sizes unsafe_chunk unsafe_split unsafe_split_with_sizes")
_OTHERS = _ops("as_strided broadcast_to diagonal expand expand_as narrow select slice tensor_split unbind unfold")
_OF_LISTS = _ops("broadcast_tensors einsum meshgrid")
_OF_COMPLEX = _ops("_conj conj imag real view_as_complex view_as_real")
VIEWS = _RESHAPES | _TRANSPOSES | _SPLITS | _OTHERS | _OF_LISTS | _OF_COMPLEX


def _name(call: Call) -> str:
    return ".".join(call.op.split(".")[:2])


def viewed(call: Call, types: Mapping[str, TensorType]) -> list[int]:
    """For each result, the tensor that it is a view of, by place. Empty if they have memory of their own."""
    name, tensors = _name(call), [name for name in referenced(call.args) if name in types]
    if name not in VIEWS or not tensors or (name == "aten.einsum" and len(tensors) > 1):
        return []
    if name in _DROPOUTS and all(call.args[1:]):
        return []
    if name in _UNLESS_COPIED:
        old, new = types[tensors[0]], types[call.results[0]]
        is_forced = call.keywords.get("copy") or [flag for flag in call.args if isinstance(flag, bool)][1:] == [True]
        if is_forced or any(
            getattr(old, fact) != getattr(new, fact) for fact in ("stored_dtype", "device", "memory_order")
        ):
            return []
    return [place * (name in _OF_LISTS) for place in range(len(call.results))]


def write_through(b: Builder, call: Call, take_view: Callable[[Builder, list[Any]], list[Value]]) -> Value:
    """The call's first argument, with new numbers in one view. `take_view` repeats the call."""
    assert call.written_view
    name, (x, *rest) = _name(call), call.args
    place = call.written_view.place
    part: Value = call.written_view.part
    is_followed = name in VIEWS - _OF_LISTS - _OF_COMPLEX and not is_complex(x)
    require(is_followed, "its result is changed in place, which must also reach its input")
    if name in _RESHAPES:
        return part if part.shape == x.shape else reshaped(b, part, sizes_of(b, x))
    if name in _TRANSPOSES:
        (moved,) = take_view(Builder(), [Value(shape=range(2, x.rank + 2)), *rest])
        return b.transpose(part, inverse([size - 2 for size in moved.static_shape]))
    if name in _SPLITS:
        parts = take_view(b, call.args)
        return b.Concat(*parts[:place], part, *parts[place + 1 :], axis=(*rest, 0)[1])
    if name in ("aten.slice", "aten.select"):
        return (slice_scatter if name == "aten.slice" else select_scatter)(b, x, part, *rest)
    if name == "aten.unbind":
        return select_scatter(b, x, part, (*rest, 0)[0], place)
    if name == "aten.narrow":
        start = shapes.from_the_front(b, x, *rest[:2])
        return slice_scatter(b, x, part, rest[0], start, arithmetic_on_sizes(b, "Add", start, rest[2]))
    return scatter_through(b, x, part, lambda numbered: take_view(b, [numbered, *rest])[place])
