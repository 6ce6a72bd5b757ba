"""TFLite (LiteRT) flatbuffers, with builtin operators only."""

from __future__ import annotations

IDENTIFIER = b"TFL3"
