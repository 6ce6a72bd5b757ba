"""The choices of `--cpu` for WebAssembly."""

from __future__ import annotations

from dataclasses import replace

from tensorferry.codegen.select.processor import PROCESSORS, Processor
from tensorferry.codegen.select.vector.instructions import InstructionSet
from tensorferry.codegen.select.vector.processor import VectorProcessor
from tensorferry.errors import UsageError

_SIMD128 = InstructionSet(
    "simd128",
    flags=("-msimd128",),
    macros=("__wasm_simd128__",),
    features=(),
    headers=("wasm",),
    lanes=4,
    registers=14,  # Of V8's 15 on x86-64, which has the fewest, one is for a product.
    dot=2,
    dot_instructions=2,
    dot_input="int16",
    loads_come_first=True,
)
_RELAXED_SIMD = replace(
    _SIMD128,
    name="relaxed-simd",
    flags=(*_SIMD128.flags, "-mrelaxed-simd"),
    macros=(*_SIMD128.macros, "__wasm_relaxed_simd__"),
)
WASM_PROCESSORS = {**{item.name: VectorProcessor(item) for item in (_SIMD128, _RELAXED_SIMD)}, **PROCESSORS}


def wasm_processor(name: str | None) -> Processor:
    if name and name not in WASM_PROCESSORS:
        raise UsageError(f"WebAssembly has no --cpu {name}", hint=f"choose one of {', '.join(WASM_PROCESSORS)}")
    return WASM_PROCESSORS[name or _SIMD128.name]
