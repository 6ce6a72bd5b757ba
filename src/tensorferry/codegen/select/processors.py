"""The choices of `--cpu`. Each is imported when it is chosen."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from tensorferry.errors import UsageError

if TYPE_CHECKING:
    from tensorferry.codegen.select.processor import Processor

_MODULES = {
    "portable": "processor",
    **dict.fromkeys(("avx2", "avx512-vnni", "neon", "neon-dot", "native"), "vector.processor"),
    **dict.fromkeys(("cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"), "cortex_m"),
}
"""The module whose `PROCESSORS` has each name."""
NAMES = tuple(_MODULES)
_FASTER_IN_FLOAT = {"portable": "native on a PC, neon on a phone, cortex-m55 on that core"}
_FASTER_ON_INTEGERS = {
    "portable": "native on a PC, neon-dot on a phone, or the name of a Cortex-M",
    "avx2": "avx512-vnni, if the processor has that",
    "neon": "neon-dot, from the Cortex-A55 on",
}


def much_faster_than(name: str, *, is_quantized: bool) -> str | None:
    """The choices that take half the time or less."""
    return (_FASTER_ON_INTEGERS if is_quantized else _FASTER_IN_FLOAT).get(name)


def processor_named(name: str | None) -> Processor:
    name = name or "portable"
    if name not in _MODULES:
        raise UsageError(f"there is no --cpu {name}", hint=f"choose one of {', '.join(NAMES)}")
    processor: Processor = importlib.import_module(f"{__package__}.{_MODULES[name]}").PROCESSORS[name]
    return processor
