"""Each runtime's forms of the quantization schemes."""

from __future__ import annotations

import dataclasses
from typing import Any

from tensorferry.ir.semantics.families import op_names
from tensorferry.quantization.schemes import SCHEMES, Scheme

_INT8, _WIDE = SCHEMES["int8"], SCHEMES["int16x8"]
_FUNCTIONS = op_names("Cos Erf Gelu Mish Sin Softplus Softsign")
"""These are rounded once, and not after each step: TFLite Micro looks them up, and XNNPACK computes them in float.
Swish and HardSigmoid are faster in both as two integer operators.
"""


def _with_fewer_bits(int8: Scheme) -> dict[str, Scheme]:
    return {"int8": int8, "int4": dataclasses.replace(int8, name="int4", weights=SCHEMES["int4"].weights)}


def _all_in_integers(kernels: frozenset[str], wide_kernels: frozenset[str], **changes: Any) -> dict[str, Scheme]:
    wide = dataclasses.replace(_WIDE, kernels=wide_kernels | {"ReduceSum", "Rsqrt"}, spells_norms=True, **changes)
    spelled = _INT8.spelled | {"Attention"}
    int8 = dataclasses.replace(_INT8, kernels=kernels, spelled=spelled, wider=wide, spells_norms=True, **changes)
    int8 = dataclasses.replace(int8, float_regions="none", heads="wider", alternatives=("int16x8",))
    return {
        **_with_fewer_bits(int8),
        "int16x8": dataclasses.replace(wide, spelled=wide.spelled | {"Attention", "Gelu"}),
    }


SCHEMES_BY_RUNTIME = {
    "micro": _all_in_integers(_INT8.kernels | _FUNCTIONS | {"ReduceMax", "ReduceMin"}, _WIDE.kernels - {"Exp"}),
    "ethos-u": _all_in_integers(
        _INT8.kernels - {"LogSoftmax", "Where"}, _WIDE.kernels - {"MatMul", "Where"}, needs_integer_outputs=True
    ),
    "xnnpack": _with_fewer_bits(
        dataclasses.replace(
            _INT8,
            kernels=_INT8.kernels - {"MatMul", "LogSoftmax", "Softmax"} | _FUNCTIONS,
            float_regions="all",
            alternatives=("dynamic",),
        )
    ),
    "gpu": _with_fewer_bits(dataclasses.replace(_INT8, alternatives=("dynamic",))),
}
