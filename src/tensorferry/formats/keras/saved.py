"""A Keras model as any kind of file gives it."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, first_line
from tensorferry.formats.keras.weights import Weights


@dataclass
class SavedKeras:
    config: Any
    """What `model.to_json()` gives, parsed."""
    weights: Weights
    version: str
    backend: str | None = None
    files: list[Path] = field(default_factory=list)


def parse_json(data: bytes | str, what: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(
            f"{what} is not valid JSON ({first_line(error)})", hint="download or save it again"
        ) from None
