"""Calls of kernels as C statements, with the constants and the functions that they need."""

from __future__ import annotations

import textwrap

import numpy as np

from tensorferry.codegen.emit import literals, structs
from tensorferry.codegen.emit.library import Library
from tensorferry.codegen.emit.literals import LONG_ARRAY, TYPES, comment
from tensorferry.codegen.emit.weights import WeightsFile
from tensorferry.codegen.plan.memory import WEIGHTS_ADDRESS
from tensorferry.codegen.plan.program import Program
from tensorferry.codegen.select.steps import Call, Division, Operand, Part, Scratch, size_of
from tensorferry.ir import Array, Node, Value

_MOST_NUMBERS = 500_000
"""A model with more constants than this has its long arrays written as strings."""
_LITTLE_ENDIAN = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "this file is for little-endian processors"
#endif"""
_STRINGS_PREAMBLE = """\
/* Long arrays are strings of their bytes, which compile many times faster than numbers. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif"""
_WRITTEN = ("y", "totals")
"""The operands that kernels write, if those are not results of their node."""


class Calls:
    """The statements speak of `memory`, the arena, and in a fused layer of `row`, or of a `line` under it."""

    def __init__(self, program: Program, prefix: str) -> None:
        self._placement = f"{prefix.upper()}_WEIGHTS_ATTRIBUTE"
        self._program, self.library = program, Library(program.processor.headers)
        arrays = [array for _, array in program.constants]
        self.weights = WeightsFile(arrays) if program.layers.build.has_weights_file else None
        self._uses_strings = not self.weights and sum(array.size for array in arrays) > _MOST_NUMBERS
        self._rings = {buffer: size for group in program.groups for buffer, size in group.rings.items()}
        members = (member for group in program.groups for member in group.members)
        self._rings |= {value: size_of(value) for member in members for value in member.stage.temporaries}
        self._structs: dict[type, str] = {}
        self._constants: list[str] = []
        self._defined: dict[int, tuple[str, Array]] = {}
        """By the identity of each array in the source: its name, and itself."""
        self._layers: dict[tuple[str, str], tuple[str, str]] = {}
        """The name and the text of each specialised kernel."""

    def definitions(self) -> list[str]:
        """All that the statements so far need, in order."""
        return [
            self.library.preamble(),
            *self._structs.values(),
            *self.library.functions(),
            *([_LITTLE_ENDIAN] if self._uses_strings or self.weights else []),
            *([_STRINGS_PREAMBLE] if self._uses_strings else []),
            *self._constants,
            *(text for _, text in self._layers.values()),
        ]

    def statement(self, node: Node, call: Call) -> str:
        """Through a function of the layer's own, in which the constants and the rows are known to the compiler."""
        function = self.library.function_of(call)
        row = "line" if call.under else "row"
        passed = {name: self._argument(node, name, operand, row) for name, operand in call.operands.items()}
        arguments = ["&p"] * (call.constants is not None) + [_own_share(name, call) for name in passed]
        lines = [] if call.constants is None else [self._declaration(call.constants)]
        if call.division:
            lines += self._on_threads(call.division, f"{function}({', '.join(arguments)}")
        else:
            rows = "row, row + 1" if call.follows_row else f"{call.rows.start}, {call.rows.stop}"
            lines.append(f"    {function}({', '.join(arguments)}, {rows});")
        passed |= {"row": ("int ", "row")} if call.follows_row else {}
        parameters, body = ", ".join(kind + name for name, (kind, _) in passed.items()), "\n".join(lines)
        if (parameters, body) not in self._layers:
            name = f"{function}_layer{len(self._layers)}"
            self._layers[parameters, body] = name, f"TF_APART void {name}({parameters}) {{\n{body}\n}}"
        return f"{self._layers[parameters, body][0]}({', '.join(text for _, text in passed.values())});"

    def address(self, part: Part, row: str = "row") -> str:
        itemsize, place = part.value.stored_dtype.itemsize, self._program.offset(part.value)
        start, pace = part.start * itemsize, part.pace * itemsize
        ring = self._rings.get(self._program.layers.views.place(part.value).buffer)
        if ring and pace % ring == 0:
            return f"memory + {place + start % ring}"
        if ring and ring % pace == 0 and 0 <= start < pace:
            return f"memory + {place + start} + {row} % {ring // pace} * {pace}"
        if ring:
            return f"memory + {place} + ({start} + {row} * {pace}) % {ring}"
        return f"memory + ({place + start} + {row} * {pace})" if pace else f"memory + {place + start}"

    @property
    def weights_address(self) -> str:
        return f"memory + {self._program.memory.arena.offsets[WEIGHTS_ADDRESS]}"

    def constant(self, array: Array, owner: str) -> str:
        if self.weights and id(array) in self.weights.offsets:
            start = f"{self.library.function('weights.h', 'address_at')}({self.weights_address})"
            return f"(const {TYPES[array.dtype.name]} *)({start} + {self.weights.offsets[id(array)]})"
        if id(array) not in self._defined:
            name, kind = f"constant{len(self._constants)}", TYPES[array.dtype.name]
            aligned = f"TF_ALIGNED({max(self._program.processor.alignment, array.itemsize)})"
            if self._uses_strings and array.size >= LONG_ARRAY:
                members = f"char bytes[{array.nbytes + 1}]; {kind} numbers[{array.size}];"
                text = f"static const union {{ {members} }} {name} {aligned} = {{\n{literals.string(array)}}};"
                name += ".numbers"
            else:
                text = f"static const {kind} {name}[{array.size}] {aligned} = {{\n{literals.numbers(array)}}};"
            self._constants.append(f"{comment(owner)}\n{self._placement}\n{text}")
            self._defined[id(array)] = name, array
        return self._defined[id(array)][0]

    def arrays(self) -> list[tuple[str, Array]]:
        """All the constants so far, each with its address."""
        in_file = [(self.constant(array, ""), array) for array in self.weights.arrays] if self.weights else []
        return [*self._defined.values(), *in_file]

    def _on_threads(self, division: Division, opened_call: str) -> list[str]:
        (threads, workers, cuts), count = division, len(division.cuts) - 1
        next_range = self.library.function("threads.h", "next_range")
        taking = f"{next_range}(claims, {count}, {count // workers}, worker, &tried)"
        return [
            f"    static const int cuts[] = {{{', '.join(map(str, cuts))}}};",
            f"    struct claim claims[{count}] = {{{{0, {{0}}}}}};",
            f"    TF_ON_THREADS({threads}) for (int worker = 0; worker < {threads}; worker++)",
            f"        for (int tried = 0, range; (range = {taking}) >= 0;)",
            f"            if (cuts[range] < cuts[range + 1]) {opened_call}, cuts[range], cuts[range + 1]);",
        ]

    def _declaration(self, constants: object) -> str:
        struct = type(constants)
        if struct not in self._structs:
            self._structs |= structs.definitions(struct)
        text = f"static const {structs.type_name(struct)} p = {structs.initializer(constants)};"
        return textwrap.fill(text, 120, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)

    def _argument(self, node: Node, name: str, operand: Operand, row: str) -> tuple[str, str]:
        """Its type and its spelling."""
        if isinstance(operand, np.ndarray):
            return f"const {TYPES[operand.dtype.name]} *", self.constant(operand, str(node))
        if isinstance(operand, Scratch):
            return "void *", f"memory + {self._program.memory.arena.offsets.get(node, 0)}"
        if not isinstance(operand, Value | Part):
            return "float " if isinstance(operand, float) else "int32_t ", literals.number(operand)
        part = operand if isinstance(operand, Part) else Part(operand, 0)
        pointer = f"{TYPES[part.value.stored_dtype.name]} *"
        if part.value.is_constant:
            return f"const {pointer}", f"{self.constant(part.value.stored, str(node))} + {row} * {part.pace}"
        is_written = part.value in node.outputs or name in _WRITTEN
        return "const " * (not is_written) + pointer, f"({pointer})({self.address(part, row)})"


def _own_share(name: str, call: Call) -> str:
    """An operand as the kernel gets it. Each thread has its own scratch memory."""
    operand = call.operands[name]
    if call.division and isinstance(operand, Scratch):
        return f"(char *){name} + worker * {operand.size // call.division.workers}"
    return name
