"""The `.model` files of FFmpeg's native DNN backend, which releases 4.2 to 6.0 have."""

from __future__ import annotations

MAGIC = b"FFMPEGDNNNATIVE"
