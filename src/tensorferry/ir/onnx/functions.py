"""ONNX nodes as nodes of ours, and operators spelled out through the function bodies that ONNX defines for them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tensorferry.errors import Declined, InvalidModelError, require
from tensorferry.ir.builder import END, Builder
from tensorferry.ir.dims import open_dim
from tensorferry.ir.nodes import Node, Value
from tensorferry.ir.onnx import protos
from tensorferry.ir.onnx.choices import unknown_choice
from tensorferry.ir.semantics.inference import infer
from tensorferry.ir.semantics.registry import OPERATORS, defaults_of, schema_defaults
from tensorferry.ir.types import OPSET, DType

_OLDEST_USABLE_BODY = 18  # Older bodies give reductions their axes as attributes.
_CONSTANT_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def add_standard(
    b: Builder, op: str, opset: int, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int
) -> list[Value]:
    """An operator of ONNX's own domain at opset 21 or later. It is opaque if it uses something that is new since."""
    if op == "Constant":
        ((kind, content),) = attrs.items()
        return [Value.constant(np.asarray(content, object if "string" in kind else _CONSTANT_TYPES.get(kind)))]
    if op == "CastLike" and inputs[0] and inputs[1]:
        return [b.cast(inputs[0], inputs[1].dtype)]
    if op == "Mod" and not attrs.get("fmod") and inputs[0] and inputs[1] and inputs[0].dtype.kind == "f":
        # Floats have had a remainder with the divisor's sign only after the vocabulary's opset.
        rest, divisor = b.Mod(*inputs, fmod=1), inputs[1]
        return [b.Where(b.Less(b.Mul(b.Sign(rest), b.Sign(divisor)), 0), b.Add(rest, divisor), rest)]
    theirs, ours = protos.schema_of(op, opset), protos.schema_of(op)
    if theirs is None or theirs.deprecated:
        raise Declined(f"ONNX has no such operator at opset {opset}")
    unknown = unknown_choice(op, attrs)
    if unknown and theirs.since_version <= OPSET:
        raise InvalidModelError(unknown)
    if op in OPERATORS and (op != "Attention" or _is_plain_attention(inputs, attrs, outputs)):
        return b.add(op, inputs, attrs, outputs)
    defaults = schema_defaults(op, opset)
    changed = {name: value for name, value in attrs.items() if name not in defaults or value != defaults[name]}
    is_later = theirs.since_version > OPSET
    if ours and (
        not is_later or (not unknown and changed.keys() <= ours.attributes.keys() and allows_types(ours, inputs))
    ):
        return b.add(
            op,
            inputs,
            {name: value for name, value in attrs.items() if name in ours.attributes or name in changed},
            outputs,
        )
    results = b.opaque(
        f"{protos.STANDARD_DOMAIN}::{op}", inputs, {**defaults, **attrs}, [Value() for _ in range(outputs)]
    )
    node = results[0].producer
    assert node is not None
    infer(node, theirs)
    node.attrs = {name: protos.attribute_proto(name, value, theirs) for name, value in attrs.items()}
    node.attrs[protos.LATER_OPSET] = opset
    return results


def _is_plain_attention(inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int) -> bool:
    """ONNX's operator can also split heads, keep a cache, pad a mask and show its scores. Ours has none of that."""
    query, key, _, mask, *cache = [*inputs, None]
    if any(cache) or outputs > 1 or not attrs.keys() <= defaults_of("Attention").keys() or not query or not key:
        return False
    if any(value.dims is None for value in inputs if value) or query.rank != 4:
        return False
    is_sized = all(isinstance(dim, int) for dim in (query.shape[1], query.shape[3], key.shape[1]))
    return is_sized and (not mask or mask.shape[-1:] == key.shape[2:3])


def allows_types(schema: onnx.defs.OpSchema, inputs: Sequence[Value | None], outputs: Sequence[Value] = ()) -> bool:
    """Whether one version of an operator takes this many inputs, and these element types."""
    sides = [
        (inputs, _allowed_types(schema.name, schema.since_version, "inputs")),
        (outputs, _allowed_types(schema.name, schema.since_version, "outputs")),
    ]
    return len(inputs) <= schema.max_input and all(
        value is None or value.container is not None or _type_name(value.dtype) in allowed[min(place, len(allowed) - 1)]
        for values, allowed in sides
        for place, value in enumerate(values)
    )


@functools.cache
def _allowed_types(op: str, opset: int, side: str) -> list[set[str]]:
    """By way of the constraints, since a parameter's own `types` cannot be read in onnx 1.20."""
    schema = protos.schema_of(op, opset)
    assert schema is not None
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    return [set(allowed.get(formal.type_str, [formal.type_str])) for formal in getattr(schema, side)]


@functools.cache
def _type_name(dtype: DType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(protos.element_type_of(dtype)).lower()})"


def inline_definition(b: Builder, node: Node) -> list[Value] | None:
    """The node as ONNX's own definition spells it, if there is one."""
    domain, _, op = node.op.rpartition("::")
    opset = node.attrs.get(protos.LATER_OPSET, OPSET)
    schema = protos.schema_of(op, opset) if domain in ("", protos.STANDARD_DOMAIN) else None
    body = schema and _function_body(schema, node, opset)
    if not body:
        return None
    given = {**schema_defaults(op, opset), **{name: _unwrapped(value) for name, value in node.attrs.items()}}
    values: dict[str, Value | None] = dict(zip(body.input, node.arguments, strict=False))
    for inner in body.node:
        if any(protos.bodies(inner)):
            return None
        attrs = {
            a.name: given.get(a.ref_attr_name) if a.ref_attr_name else protos.attribute_value(a)
            for a in inner.attribute
        }
        attrs = {name: value for name, value in attrs.items() if value is not None}
        results = add_standard(
            b, inner.op_type, opset, [values.get(name) for name in inner.input], attrs, len(inner.output)
        )
        values.update(zip(inner.output, results, strict=True))
    found = [values.get(name) for name in body.output[: len(node.outputs)]]
    return [value or old for value, old in zip(found, node.outputs, strict=True)]


def either(b: Builder, condition: Value, taken: Value, otherwise: Value) -> Value:
    """One of two results that are both computed."""
    if taken.shape == otherwise.shape:
        return b.Where(condition, taken, otherwise)
    require(taken.rank == otherwise.rank, "the rank of its result depends on the data")
    for empty, full, ends in ((taken, otherwise, (0, END)), (otherwise, taken, (END, 0))):
        if empty.shape == (0, *full.shape[1:]):
            y = b.Slice(full, [0], b.Where(condition, *(np.array([end], np.int64) for end in ends)))
            y.dims = (open_dim(), *full.shape[1:])
            return y
    # Where would broadcast, so the elements of both are lined up, and those of one are cut out.
    first, both = (
        b.Unsqueeze(b.Size(taken), [0]),
        b.Concat(b.reshape(taken, (-1,)), b.reshape(otherwise, (-1,)), axis=0),
    )
    kept = b.Slice(both, b.Where(condition, 0, first), b.Where(condition, first, b.Shape(both)))
    y = b.Reshape(kept, b.Where(condition, b.Shape(taken), b.Shape(otherwise)), allowzero=1)
    y.dims = tuple(a if a == z else open_dim() for a, z in zip(taken.shape, otherwise.shape, strict=True))
    return y


def _unwrapped(value: Any) -> Any:
    return protos.attribute_value(value) if isinstance(value, onnx.AttributeProto) else value


def _function_body(schema: Any, node: Node, opset: int) -> Any:
    def newest(versions: Sequence[int]) -> int | None:
        return max((version for version in versions if _OLDEST_USABLE_BODY <= version <= opset), default=None)

    if version := newest(schema.function_opset_versions):
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    if version := newest(schema.context_dependent_function_opset_versions):
        names = {value: f"v{number}" for number, value in enumerate((*node.inputs, *node.outputs))}
        call = protos.node_proto(node, names, schema).SerializeToString()
        types = [
            (protos.type_proto(value) if value else onnx.TypeProto()).SerializeToString() for value in node.arguments
        ]
        return onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(version, call, types)
        )
    return None
