"""What a conversion leaves behind, in the file system and in the process."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry import staging
from tensorferry.data.arrays import Spool
from tensorferry.formats.registry import format_named

from support import graph_of, need_program, normal


def dense():
    return graph_of(lambda b, x: b.Dense(x, normal(4, 4)), (1, 4))


def test_a_failed_conversion_writes_no_encodings(tmp_path):
    options = {"quantize": "int8", "calibration": normal(9, 4), "save_encodings": tmp_path / "scales.json"}
    with pytest.raises(tensorferry.UnsupportedError):
        tensorferry.save(dense(), tmp_path / "net.c", max_ram=1, **options)
    assert list(tmp_path.iterdir()) == []
    tensorferry.save(dense(), tmp_path / "net.onnx", **options)
    assert options["save_encodings"].exists()


def test_threads_leave_standard_error_as_it_was(tmp_path):
    before = os.fstat(2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: tensorferry.save(dense(), tmp_path / f"{number}.tflite"), range(32)))
    assert os.path.samestat(os.fstat(2), before)


def test_a_model_may_be_called_harness(tmp_path):
    need_program("cc")
    assert tensorferry.save(dense(), tmp_path / "harness.c").verification.target_runtime.startswith("C built")


def test_spooled_samples_go_with_their_spool(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    spool = Spool()
    assert spool.add(np.arange(6).reshape(3, 2).T)[:].tolist() == [[0, 2, 4], [1, 3, 5]]
    del spool
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what is mapped")
@pytest.mark.parametrize("name", ["tflite", "onnx", "graphdef", "mace", "caffe", "nnef"])
def test_nothing_is_mapped_when_it_is_renamed(tmp_path, monkeypatch, name):
    """Windows would refuse."""
    move_in, mapped = staging._move_in, []

    def watched(entries, parent, scratch):
        mapped.append(str(scratch) in Path("/proc/self/maps").read_text())
        move_in(entries, parent, scratch)

    monkeypatch.setattr(staging, "_LOCKS_MAPPED_FILES", True)
    monkeypatch.setattr(staging, "_move_in", watched)
    graph = graph_of(lambda b, x: b.Dense(x, normal(64, 64)), (1, 64))
    tensorferry.save(graph, tmp_path / f"net{format_named(name).suffixes[0]}", target_format=name)
    assert mapped == [False]
