"""Keras models as .h5 (Keras 2.0 to 3), .keras, and JSON with its weights, read without Keras."""

from __future__ import annotations

import re

from tensorferry.text import uncommented

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZIP_SIGNATURE = b"PK\x03\x04"
CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_FIRST_KEY = re.compile(r'\s*\{\s*"(class_name|module|config|backend|keras_version)"')


def is_json(head: bytes) -> bool:
    """Whether a file begins like what `model.to_json()` gives."""
    return bool(_FIRST_KEY.match(uncommented(head)))
