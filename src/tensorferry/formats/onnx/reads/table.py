"""The table. A translation that gives None, or refuses, leaves the operator to be read like any other."""

from __future__ import annotations

from tensorferry.formats.reading.table import ReaderTable

reads = ReaderTable()
MICROSOFT = "com.microsoft::"
"""The domain of ONNX Runtime's own operators."""
