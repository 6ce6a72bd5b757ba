"""What a writer reports of the file that it wrote."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorferry.execute.runtime import Measurements


@dataclass(frozen=True)
class Written:
    """A format's subclass adds fields, which become keys of `--json`."""

    operators: int | None = None
    """How many the file has, if that is not one for each node."""

    def to_json(self) -> dict[str, Any]:
        return {key: item for key, item in dataclasses.asdict(self).items() if key != "operators"}

    def rows(self, destination: Path, measured: Measurements | None) -> dict[str, str]:
        """More rows for the summary that a person reads."""
        return {}


@dataclass(frozen=True, kw_only=True)
class WrittenByPlugin(Written):
    """A plugin's `write` gives its keys as a dictionary."""

    keys: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        return {key: item for key, item in self.keys.items() if key != "operators"}
