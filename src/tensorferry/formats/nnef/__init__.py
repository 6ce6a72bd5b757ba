"""Khronos's NNEF 1.0: graph.nnef, a file for each tensor and perhaps graph.quant, in a folder or a tar archive."""

from __future__ import annotations

GRAPH, QUANTIZATION, TENSOR_SUFFIX = "graph.nnef", "graph.quant", ".dat"
TENSOR_MAGIC, GZIP_MAGIC = b"\x4e\xef", b"\x1f\x8b"
ARCHIVE_SUFFIXES = (".tgz", ".nnef.tar.gz", ".nnef.tar")


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"
