"""`net_self_test`: the constants against their checksum, and then the outputs against a known answer."""

from __future__ import annotations

import numpy as np

from tensorferry.codegen.board.known_answer import Checksum, KnownAnswer, Noise, Sums, crc_of
from tensorferry.codegen.emit import literals
from tensorferry.codegen.emit.blocks import MEMORY, block, function
from tensorferry.codegen.emit.calls import Calls
from tensorferry.codegen.emit.header import accessors
from tensorferry.codegen.emit.optional import self_test_signature
from tensorferry.codegen.plan.program import Program
from tensorferry.codegen.select.steps import size_of
from tensorferry.ir import Value


class SelfTest:
    """It uses the model only as a caller does. Write it last, when `calls` has all the constants."""

    def __init__(self, program: Program, prefix: str, calls: Calls) -> None:
        self._program, self._prefix, self._calls = program, prefix, calls

    def text(self, answer: KnownAnswer) -> str:
        declarations, condensing, failures = [], [], []
        outputs = accessors(self._prefix, self._program.graph, "output").items()
        for number, ((name, y), right) in enumerate(zip(outputs, answer.outputs, strict=True)):
            if isinstance(right, Checksum):
                declarations.append(f"uint32_t crc{number} = 0;")
                condensing.append(f"crc{number} = {self._checksum(f'crc{number}, {name}(arena)', y, right)};")
                failures.append(f"crc{number} != {right.crc}u")
            elif isinstance(right, Sums):
                count, numbers = len(right.sums), literals.numbers(right.sums)
                declarations += f"static const float right{number}[] = {{\n{numbers}}};".splitlines()
                declarations.append(f"float sums{number}[{count}] = {{0}};")
                arguments = f"sums{number}, {count}, {name}(arena), {y.elements}, call * {y.elements}u"
                condensing.append(f"{self._helper('add_to_sums', y)}({arguments});")
                arguments = f"sums{number}, right{number}, {count}, {literals.number(right.tolerance)}"
                failures.append(f"{self._helper('sums_differ')}({arguments})")
        lines = [
            *self._checking_constants(),
            *declarations,
            f"{self._prefix}_init(arena);",
            *block(f"for (uint32_t call = 0; call < {answer.calls}; call++)", [*self._running(answer), *condensing]),
            f"{self._prefix}_init(arena);",
            *(f"if ({failure}) return 2;" for failure in failures),
            "return 0;",
        ]
        return function(self_test_signature(self._prefix), lines)

    def _helper(self, name: str, value: Value | None = None) -> str:
        return self._calls.library.function("board/self_test.c", name, {"TYPE": value.stored_dtype} if value else {})

    def _checking_constants(self) -> list[str]:
        """They come first, since a wrong table could make the model write outside its arena."""
        lines, crc = [], 0
        for address, array in self._calls.arrays():
            lines.append(f"crc = {self._helper('crc_of_numbers')}(crc, {address}, {array.nbytes}u, {array.itemsize});")
            crc = crc_of(array, crc)
        memory = [MEMORY, "(void)memory;"] if self._calls.weights else []
        return [*memory, "uint32_t crc = 0;", *lines, f"if (crc != {crc}u) return 1;"]

    def _checksum(self, arguments: str, y: Value, right: Checksum) -> str:
        if right.step is None:
            return f"{self._helper('crc_of_numbers')}({arguments}, {size_of(y)}, {y.stored_dtype.itemsize})"
        return f"{self._helper('crc_of_steps')}({arguments}, {y.elements}, {literals.number(right.step)})"

    def _running(self, answer: KnownAnswer) -> list[str]:
        prefix, inputs = self._prefix, accessors(self._prefix, self._program.graph, "input")
        *starts, total = np.cumsum([0, *(x.elements for x in inputs.values())])
        places = [f"call * {total}u + {start}u" for start in starts]
        filling = [
            self._filling(f"{name}(arena), {x.elements}, {place}", x, noise)
            for (name, x), noise, place in zip(inputs.items(), answer.inputs, places, strict=True)
        ]
        if not self._program.layers.image:
            return [*filling, f"{prefix}_run(arena);"]
        upper, image = prefix.upper(), self._program.graph.inputs[0]
        row = f"{prefix}_row(arena), {upper}_ROW_ELEMENTS, {places[0]} + row * {upper}_ROW_ELEMENTS"
        pushing = [self._filling(row, image, answer.inputs[0]), f"{prefix}_push(arena);"]
        return [*filling[1:], *block(f"for (uint32_t row = 0; row < {upper}_ROWS; row++)", pushing)]

    def _filling(self, arguments: str, x: Value, noise: Noise) -> str:
        arguments += f", {noise.low}, {noise.levels}"
        if x.stored_dtype.kind != "f":
            return f"{self._helper('fill_integers', x)}({arguments});"
        return f"{self._helper('fill_reals', x)}({arguments}, {literals.number(noise.step)});"
