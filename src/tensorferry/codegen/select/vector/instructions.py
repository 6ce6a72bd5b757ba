"""What the generator knows of each instruction set."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    name: str
    flags: tuple[str, ...]
    macros: tuple[str, ...]
    """What a compiler defines when it may use them."""
    features: tuple[str, ...]
    """What NumPy calls them."""
    headers: tuple[str, ...]
    lanes: int
    registers: int
    dot: int
    """How many int8 products a dot product adds to each lane."""
    dot_instructions: int = 1
    dot_input: str = "int8"
    """The type that a dot product wants its input in. As uint8 that is greater by 128."""
    loads_come_first: bool = False
    """Whether all the loads of a loop's pass go before its arithmetic, so that each takes a register."""

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def is_arm(self) -> bool:
        return "__aarch64__" in self.macros


INSTRUCTION_SETS = (
    InstructionSet(
        "avx512-vnni",
        flags=("-mavx512bw", "-mavx512vl", "-mavx512vnni", "-mfma"),
        macros=("__AVX512BW__", "__AVX512VL__", "__AVX512VNNI__"),
        features=("AVX512BW", "AVX512VL", "AVX512VNNI"),
        headers=("avx512",),
        lanes=16,
        registers=32,
        dot=4,
        dot_input="uint8",
    ),
    InstructionSet(
        "avx2",
        flags=("-mavx2", "-mfma"),
        macros=("__AVX2__", "__FMA__"),
        features=("AVX2", "FMA3"),
        headers=("avx2",),
        lanes=8,
        registers=16,
        dot=2,
        dot_instructions=2,
        dot_input="int16",
    ),
    InstructionSet(
        "neon-dot",
        flags=("-march=armv8.2-a+dotprod",),
        macros=("__aarch64__", "__AARCH64EL__", "__ARM_FEATURE_DOTPROD"),
        features=("ASIMD", "ASIMDDP"),
        headers=("neon", "neon_dot"),
        lanes=4,
        registers=32,
        dot=4,
    ),
    InstructionSet(
        "neon",
        flags=("-march=armv8-a",),
        macros=("__aarch64__", "__AARCH64EL__", "__ARM_NEON"),
        features=("ASIMD",),
        headers=("neon", "neon_pairs"),
        lanes=4,
        registers=32,
        dot=2,
        dot_instructions=2,
    ),
)
"""The faster of two that one machine can have comes first."""
