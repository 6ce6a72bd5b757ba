"""A TFLite model as C++ source for TFLite Micro: an aligned array, its op resolver, and the size of its arena."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tensorferry.codegen.emit.literals import header_beside, numbers, prefix_of
from tensorferry.formats.tflite.runtimes.micro import CUSTOM_OPERATORS
from tensorferry.formats.tflite.schema import CUSTOM

_RESOLVER_NAMES = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    **{CUSTOM + op: name for op, name in CUSTOM_OPERATORS.items()},
}
"""Where its method is not named after the operator."""

_HEADER = """\
// A model for TFLite Micro, written by tensorferry.
#ifndef {upper}_MODEL_H
#define {upper}_MODEL_H

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

#define {upper}_MODEL_BYTES {model_bytes}
{arena}
// For tflite::GetModel.
extern const unsigned char {prefix}_model[{upper}_MODEL_BYTES];

using {prefix}_op_resolver = tflite::MicroMutableOpResolver<{count}>;

// Adds exactly the operators that the model has.
TfLiteStatus {prefix}_add_ops({prefix}_op_resolver &resolver);

#endif
"""
_ARENA = """\
// Measured with the reference kernels on a 64-bit host, for an arena that is aligned to 16 bytes.
// Optimized kernels, such as CMSIS-NN's, can need more for their scratch.
#define {upper}_ARENA_BYTES {arena_bytes}
"""
_SOURCE = """\
#include "{header}"

TfLiteStatus {prefix}_add_ops({prefix}_op_resolver &resolver) {{
{additions}    return kTfLiteOk;
}}

alignas(16) const unsigned char {prefix}_model[{upper}_MODEL_BYTES] = {{
{numbers}}};
"""


def resolver_method(op: str) -> str:
    return "Add" + _RESOLVER_NAMES.get(op, op.title().replace("_", ""))


def write_array(model: bytes, ops: Iterable[str], arena_bytes: int | None, path: Path) -> None:
    header, prefix, methods = header_beside(path), prefix_of(path), sorted(set(map(resolver_method, ops)))
    names = {"prefix": prefix, "upper": prefix.upper(), "header": header.name}
    arena = _ARENA.format(**names, arena_bytes=arena_bytes) if arena_bytes else ""
    header.write_text(_HEADER.format(**names, model_bytes=len(model), arena=arena, count=len(methods)), "utf-8")
    additions = "".join(f"    TF_LITE_ENSURE_STATUS(resolver.{method}());\n" for method in methods)
    path.write_text(
        _SOURCE.format(**names, additions=additions, numbers=numbers(np.frombuffer(model, np.uint8))), "utf-8"
    )


def read_array(path: Path) -> bytes:
    """The model in a file that `write_array` wrote."""
    listed = path.read_text("utf-8").rpartition("{")[2].partition("}")[0]
    return np.fromstring(listed.strip().rstrip(","), np.uint8, sep=",").tobytes()
