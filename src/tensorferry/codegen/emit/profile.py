"""`net_profile`: the ticks of a clock for each layer, in memory that the caller owns."""

from __future__ import annotations

from tensorferry.codegen.board.profile import MARK, VERSION, timed_layers
from tensorferry.codegen.emit.blocks import function
from tensorferry.codegen.emit.library import Library
from tensorferry.codegen.plan.program import Program
from tensorferry.ir import Node

_LAYER_LINE = f"{MARK} layer "
_ROOM_FOR_NUMBERS = 48
"""On any line, with their names and its end."""


class Profile:
    """The statements speak of `profile`, which is null in a run that is not timed."""

    def __init__(self, program: Program, prefix: str, model: str) -> None:
        self._prefix, self._by_rows = prefix, bool(program.layers.image)
        layers = timed_layers(program)
        self._places = {node: place for place, node in enumerate(layers)}
        self._fields = [layer.fields() for layer in layers.values()]
        self._head = f"{MARK} begin version={VERSION} model={model} cpu={program.processor.name}"
        self.parameter = f"struct {prefix}_profile *profile"
        self._start = (
            f"void {prefix}_profile_start({self.parameter}, uint32_t (*clock)(void), int bits, uint32_t hertz)"
        )
        self._print = f"void {prefix}_profile_print(const {self.parameter}, void (*print)(const char *line))"

    def declarations(self) -> list[str]:
        prefix, count = self._prefix, f"{self._prefix.upper()}_PROFILE_LAYERS"
        running = f"int {prefix}_push_profiled" if self._by_rows else f"void {prefix}_run_profiled"
        return [
            f"#define {count} {len(self._fields)}",
            f"struct {prefix}_profile {{",
            "    uint32_t (*clock)(void);",
            "    uint32_t mask, hertz, last, runs;",
            f"    uint64_t ticks[{count}{'' if self._fields else ' + 1'}]; /* Of all runs, in the printed order. */",
            "};\n",
            "/* The clock counts up, and wraps after 1 to 32 `bits`: no layer may take that long. `hertz` may be 0. */",
            f"{self._start};\n",
            "/* The same work, with each layer's ticks added to the profile. */",
            f"{running}(void *arena, {self.parameter});\n",
            "/* For `tensorferry inspect --timings`. Each line ends in a line feed. */",
            f"{self._print};\n",
        ]

    def macros(self) -> dict[str, object]:
        longest = max(map(len, [self._head, *(_LAYER_LINE + fields for fields in self._fields)]))
        return {"TF_LONGEST_LINE": longest + _ROOM_FOR_NUMBERS, "TF_LAYER_LINE": f'"{_LAYER_LINE}"'}

    def starting(self) -> list[str]:
        return ["if (profile) profile->last = profile->clock();"]

    def after(self, node: Node | None) -> list[str]:
        return [f"if (profile) end_layer(profile, {self._places[node]});"] if node in self._places else []

    def finishing(self) -> list[str]:
        return ["if (profile) profile->runs++;"]

    def functions(self, library: Library) -> list[str]:
        """One reading ends a layer and starts the next, so that even a coarse clock loses no tick."""
        ending = [
            "const uint32_t now = profile->clock();",
            "profile->ticks[layer] += (now - profile->last) & profile->mask;",
            "profile->last = now;",
        ]
        starting = [
            "memset(profile, 0, sizeof *profile);",
            "profile->clock = clock, profile->hertz = hertz;",
            "profile->mask = bits > 0 && bits < 32 ? ((uint32_t)1 << bits) - 1 : UINT32_MAX;",
        ]
        for name in ("put_number", "end_line", *["print_layer"] * bool(self._fields)):
            library.function("board/profile.c", name)
        printing = [
            "struct printer out;",
            "out.print = print, out.crc = 0, out.length = 0;",
            f'put_number(&out, "{self._head} runs=", profile->runs);',
            'put_number(&out, " hertz=", profile->hertz);',
            "end_line(&out);",
            *(f'print_layer(&out, "{fields}", profile->ticks[{n}]);' for n, fields in enumerate(self._fields)),
            f'put_number(&out, "{MARK} end crc=", out.crc);',
            "end_line(&out);",
        ]
        timing = [function(f"TF_APART void end_layer({self.parameter}, int layer)", ending)] if self._fields else []
        return [*timing, function(self._start, starting), function(self._print, printing)]
