"""The parts of an exported program's JSON: types, arguments and calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.ir import DType
from tensorferry.ir.types import FLOAT32

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_DTYPES: dict[int, Any] = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1)),
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: BFLOAT16,
    28: "uint16",
    29: ml_dtypes.float8_e4m3fn,
    30: ml_dtypes.float8_e5m2,
    31: ml_dtypes.float8_e4m3fnuz,
    32: ml_dtypes.float8_e5m2fnuz,
    34: "uint32",
    35: "uint64",
}
_STRIDED = 7
_LITERALS = frozenset(
    {"as_bool", "as_bools", "as_int", "as_int_lists", "as_ints", "as_string", "as_strings"}
    | {"as_device", "as_layout", "as_memory_format", "as_operator"}
)
_SYMBOLIC = frozenset({"as_sym_bool", "as_sym_float", "as_sym_int", "as_optional_tensor"})
_SYMBOLIC_LISTS = frozenset(f"{kind}s" for kind in _SYMBOLIC)


def _stored_dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"the element type {code} is not known")
    dtype: DType = np.dtype(_DTYPES[code])
    return dtype


def _computed_in(dtype: DType) -> DType:
    """No edge runtime computes in bfloat16, and float32 holds it exactly."""
    return FLOAT32 if dtype == BFLOAT16 else dtype


def expression_of(size: Mapping[str, Any]) -> int | str:
    return int(size["as_int"]) if "as_int" in size else str(size["as_expr"]["expr_str"])


def example_of(size: Mapping[str, Any]) -> int:
    """A size that the data decides has no example, and is taken to be above 1."""
    return int(size["as_int"] if "as_int" in size else (size["as_expr"].get("hint") or {"as_int": 2})["as_int"])


@dataclass(frozen=True)
class TensorType:
    """What the file records of a tensor. Strides and offset are those of the example, in elements."""

    stored_dtype: DType
    sizes: tuple[int | str, ...]
    """Numbers, or expressions as SymPy's `srepr` writes them."""
    example_sizes: tuple[int, ...]
    strides: tuple[int, ...] = ()
    offset: int = 0
    device: str = "cpu"

    @classmethod
    def parse(cls, meta: Mapping[str, Any]) -> TensorType:
        if meta["layout"] != _STRIDED:
            raise UnsupportedError("it has a sparse tensor")
        return cls(
            _stored_dtype(meta["dtype"]),
            tuple(map(expression_of, meta["sizes"])),
            tuple(map(example_of, meta["sizes"])),
            tuple(map(example_of, meta["strides"])),
            example_of(meta["storage_offset"]),
            meta["device"]["type"],
        )

    @property
    def dtype(self) -> DType:
        return _computed_in(self.stored_dtype)

    @property
    def memory_order(self) -> list[tuple[int, int]]:
        """The (size, stride) of each axis, with neighbours joined where they can be. A reshaped view keeps this."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.example_sizes, self.strides, strict=True):
            if size != 1:
                joins = runs and runs[-1][1] == size * stride
                runs.append((size * runs.pop()[0] if joins else size, stride))
        return runs


@dataclass(frozen=True)
class Reference:
    """An argument that an input or another call gives: a tensor, or a number that depends on open sizes."""

    name: str


@dataclass(frozen=True)
class Subgraph:
    json: Mapping[str, Any] = field(repr=False)


def chosen(union: Mapping[str, Any]) -> tuple[str, Any]:
    """A union is an object with one key."""
    (member,) = union.items()
    return member


def decode(argument: Mapping[str, Any]) -> Any:
    """One of the schema's unions, as a Python value."""
    kind, item = chosen(argument)
    if kind in _LITERALS:
        return item
    if kind in _SYMBOLIC:
        return decode(item)
    if kind in _SYMBOLIC_LISTS:
        return list(map(decode, item))
    match kind:
        case "as_none":
            return None
        case "as_name":
            return Reference(item)
        case "as_tensor":
            return Reference(item["name"])
        case "as_tensors":
            return [Reference(tensor["name"]) for tensor in item]
        case "as_float":
            return float(item)  # Infinities are strings.
        case "as_floats":
            return list(map(float, item))
        case "as_complex":
            return complex(float(item["real"]), float(item["imag"]))
        case "as_scalar_type":
            return _computed_in(_stored_dtype(item))
        case "as_graph":
            return Subgraph(item["graph"])
    return UnknownArgument(kind.removeprefix("as_"))


@dataclass(frozen=True)
class UnknownArgument:
    """It makes its call an error, which matters only if an output needs that call."""

    kind: str


def flattened(item: Any) -> list[Any]:
    return [leaf for part in item for leaf in flattened(part)] if isinstance(item, list) else [item]


def referenced(item: Any) -> list[str]:
    return [leaf.name for leaf in flattened(item) if isinstance(leaf, Reference)]


def substituted(item: Any, lookup: Callable[[str], Any]) -> Any:
    if isinstance(item, list):
        return [substituted(part, lookup) for part in item]
    return lookup(item.name) if isinstance(item, Reference) else item


class WrittenView(NamedTuple):
    call: Call
    """As it first took the view."""
    place: int
    part: Any
    """The view's new numbers."""


@dataclass(frozen=True)
class Call:
    op: str
    """Such as "aten.add.Tensor", or "aten.relu" for a default overload."""
    args: list[Any]
    keywords: dict[str, Any]
    results: list[str]
    name: str = ""
    module: str = ""
    """The path of the innermost module that made the call."""
    written_view: WrittenView | None = None
    """If set, the call is undone: its result is its first argument, with new numbers in one of its views."""

    @property
    def arguments(self) -> list[Any]:
        return [*self.args, *self.keywords.values(), *([self.written_view.part] if self.written_view else [])]

    def mapped(self, lookup: Callable[[str], Any]) -> Call:
        """With each reference replaced."""
        return dataclasses.replace(
            self,
            args=substituted(self.args, lookup),
            keywords={key: substituted(item, lookup) for key, item in self.keywords.items()},
            written_view=self.written_view and self.written_view._replace(part=lookup(self.written_view.part.name)),
        )
