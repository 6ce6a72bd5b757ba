"""Which runtimes take a TFLite file whole, whoever wrote it. Nothing is run: their profiles are asked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tflite.runtimes import ethos_u, gpu, micro, xnnpack
from tensorferry.formats.tflite.runtimes.profile import Profile, all_tensors
from tensorferry.formats.tflite.schema import CUSTOM, indices, operator_name, options_as_attrs, tensor_value
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value

PROFILES = {profile.name: profile for profile in (micro.PROFILE, ethos_u.PROFILE, xnnpack.PROFILE, gpu.PROFILE)}

_FOLDED = ("DENSIFY", "DEQUANTIZE")
"""The delegates do these to constants as they load a model."""


def problems_by_runtime(model: Any, buffers: Sequence[memoryview | None]) -> dict[str, list[str]]:
    """Every operator of any graph that a runtime does not take, with the reason."""
    try:
        operators = operators_in(model, buffers)
    except UnsupportedError as error:
        return {name: [error.message] for name in PROFILES}
    found = {name: _problems(profile, operators) for name, profile in PROFILES.items()}
    if found["ethos-u"] and not any(y.quant for operator in operators for y in operator.outputs):
        found["ethos-u"] = ["the Ethos-U computes on quantized integers only"]
    for operator in operators:  # Linked tensors wait for the garbage collector, and may hold copies of the weights.
        for value in all_tensors(operator):
            value.data = None
    return found


def _problems(profile: Profile, operators: Sequence[Emit]) -> list[str]:
    problems = []
    for operator in operators:
        if reason := _obstacle(profile, operator):
            name = next((value.name for value in all_tensors(operator)[::-1]), "")
            problems.append(f"{operator.op.removeprefix(CUSTOM)} '{name}': {reason}")
    return problems


def _obstacle(profile: Profile, operator: Emit) -> str | None:
    try:
        return profile.obstacle(operator)
    except (LookupError, ValueError):
        return "its inputs or its options are not what its kernel takes"


def operators_in(model: Any, buffers: Sequence[memoryview | None]) -> list[Emit]:
    """With the sizes that the file states for open ones, which is what these runtimes go by."""
    operators = []
    for subgraph in model.subgraphs:
        tensors: list[Value | None] = [
            _tensor(subgraph, index, buffers) for index in range(len(subgraph.tensors or ()))
        ]
        tensors.append(None)  # An input that is left out has the index -1.
        for item in subgraph.operators or ():
            code = model.operatorCodes[item.opcodeIndex]
            inputs, outputs = ([tensors[i] for i in indices(side)] for side in (item.inputs, item.outputs))
            name, results = operator_name(code), list(filter(None, outputs))
            operators.append(Emit(name, inputs, options_as_attrs(item.builtinOptions), results, version=code.version))
            Node(name, inputs, operators[-1].attrs, results)  # This links the tensors, for conditions on neighbours.
            if name in _FOLDED and inputs[0] and inputs[0].is_constant:
                tensors[item.outputs[0]] = _as_constant(results[0])
    return operators


def _tensor(subgraph: Any, index: int, buffers: Sequence[memoryview | None]) -> Value:
    tensor = subgraph.tensors[index]
    name = tensor.name.decode(errors="replace") if isinstance(tensor.name, bytes) else tensor.name
    value = tensor_value(subgraph, tensor, name or f"tensor_{index}", buffers)
    value.dims = tuple(indices(tensor.shape))
    return value


def _as_constant(value: Value) -> Value:
    return Value.constant(np.broadcast_to(np.zeros((), value.stored_dtype), value.static_shape), value.name)
