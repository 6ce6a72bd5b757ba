"""`--timings`: the time of each layer, from a log that holds what `net_profile_print` printed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorferry.codegen.board.profile import MARK, Printout, Unreadable, printed_name, printouts_in
from tensorferry.errors import TensorferryError
from tensorferry.options import StrPath
from tensorferry.text import read_at_most
from tensorferry.tools.inspect.listing import Entry

_MOST_BYTES = 2**28


@dataclass
class Timings:
    """Every figure is the mean of one run."""

    printout: Printout
    notes: list[str]

    @property
    def ticks(self) -> float:
        return sum(ticks for _, ticks in self.printout.layers) / self.printout.runs

    @property
    def layers(self) -> list[Entry]:
        runs, total = self.printout.runs, self.ticks
        return [
            {**layer._asdict(), **self._time(ticks / runs), "share": ticks / runs / total}
            for layer, ticks in self.printout.layers
        ]

    def _time(self, ticks: float) -> Entry:
        return {"ticks": ticks, "seconds": ticks / self.printout.hertz if self.printout.hertz else None}

    def to_json(self) -> dict[str, Any]:
        head = {"cpu": self.printout.cpu, "runs": self.printout.runs, "hertz": self.printout.hertz or None}
        return {**head, **self._time(self.ticks), "layers": self.layers}

    def duration(self, ticks: float) -> str:
        if not self.printout.hertz:
            return f"{ticks:,.0f} ticks"
        seconds = ticks / self.printout.hertz
        if seconds >= 1:
            return f"{seconds:,.2f} s"
        return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"

    def row(self) -> tuple[str, str]:
        runs = f"the mean of {self.printout.runs:,} runs" if self.printout.runs > 1 else "in one run"
        return "measured", f"{self.duration(self.ticks)} with --cpu {self.printout.cpu}, {runs}"

    def table(self) -> Iterator[str]:
        rows = [("time", "share", "ticks/MAC", "layer of the C code", "name")]
        for layer in self.layers:
            pace = f"{layer['ticks'] / layer['macs']:.3g}" if layer["macs"] else ""
            kind = f"{layer['op']} {layer['type']}"
            rows.append((self.duration(layer["ticks"]), f"{layer['share']:.1%}", pace, kind, layer["name"]))
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        for *figures, kind, name in rows:
            yield "  ".join([*map(str.rjust, figures, widths), kind.ljust(widths[3]), name])

    def places_among(self, operators: Sequence[Entry]) -> list[int | None]:
        """For each layer, the operator that it stands for: of those that bear its name, the one with the most work."""
        named, kinds = defaultdict(list), {}
        for place, entry in enumerate(operators):
            name = printed_name(entry.get("layer") or entry["name"])
            kinds[name, entry["op"], entry["macs"]] = place
            named[name].append(place)
        heaviest = {
            name: max(places, key=lambda place: operators[place]["macs"] or 0) for name, places in named.items()
        }
        layers = (layer for layer, _ in self.printout.layers)
        return [kinds.get((layer.name, layer.op, layer.macs), heaviest.get(layer.name)) for layer in layers]


def read_timings(log: StrPath, model: str) -> Timings:
    """The last whole profile of the model that has this digest."""
    path = Path(log)
    data = read_at_most(path, _MOST_BYTES, hint="cut the log down to its last profile")
    # A serial log is no text of one encoding, as a board that resets sends noise. Our lines are ASCII, also in UTF-16.
    found = list(printouts_in(data.replace(b"\0", b"").decode("ascii", errors="replace")))
    ours = [each for each in found if isinstance(each, Unreadable) or each.model == model]
    if not found:
        raise TensorferryError(f"{path} has no line that begins a profile", hint=f"those say '{MARK} begin'")
    if not ours:
        hint = "give the model that the C code was written from, with the same flags for reading it, such as --inputs"
        raise TensorferryError(f"the profile in {path} is of another model", hint=hint)
    whole = [each for each in ours if isinstance(each, Printout)]
    damage = f"the last profile in {path} cannot be read: {ours[-1].reason}" if isinstance(ours[-1], Unreadable) else ""
    if not whole:
        raise TensorferryError(damage)
    if not whole[-1].runs:
        raise TensorferryError(f"the profile in {path} has no run", hint="call the _profiled function before printing")
    if not any(ticks for _, ticks in whole[-1].layers):
        raise TensorferryError(f"the clock of the profile in {path} never moved", hint="start it, or take a faster one")
    several = f"{path} has {len(whole)} profiles of this model, and the last is shown" if len(whole) > 1 else ""
    return Timings(whole[-1], list(filter(None, [damage and f"warning: {damage}; this is an earlier one", several])))
