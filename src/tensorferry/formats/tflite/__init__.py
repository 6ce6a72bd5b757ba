"""TFLite (LiteRT) flatbuffers, with builtin operators only."""

from __future__ import annotations

IDENTIFIER = b"TFL3"
ARRAY_SUFFIX = ".cc"
"""Of a model as C++ source."""
