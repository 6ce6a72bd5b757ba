"""What a user can say about quantizing. Each key is a keyword in Python and a flag on the command line."""

from __future__ import annotations

from typing import Any, TypedDict


class QuantizeOptions(TypedDict, total=False):
    calibration: Any
