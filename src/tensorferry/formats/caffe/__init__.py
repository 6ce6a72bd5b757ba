"""Caffe: a prototxt that describes the layers, and a caffemodel that holds their weights."""

from __future__ import annotations

from pathlib import Path

TEXT_SUFFIX, WEIGHTS_SUFFIX = ".prototxt", ".caffemodel"


def both_files(path: Path) -> tuple[Path, Path]:
    """The prototxt and the caffemodel of one name, given either."""
    if path.suffix.lower() == WEIGHTS_SUFFIX:
        return path.with_suffix(TEXT_SUFFIX), path
    return path, path.with_suffix(WEIGHTS_SUFFIX)
