"""One clear error, and nothing lost."""

import errno
import io
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.formats.registry import all_formats

from support import command, onnx_model
from support.cnn import cnn


def pytorch_checkpoint():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return data.getvalue()


def assert_refused(finished, status, *words):
    assert (finished.status, finished.out) == (status, "")
    assert finished.err.startswith("error: ") and "unexpected" not in finished.err
    assert [word for word in words if word not in finished.err] == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", ["is empty", "hint"]),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", ["Git LFS pointer", "git lfs pull"]),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html></html>", ["web page", "raw file"]),
        (pytorch_checkpoint(), ["PyTorch checkpoint", "torch.export.save"]),
        (pickle.dumps([1]), ["never unpickled"]),
        (b"\xff\xd8\xff\xe0 a photograph", ["not a model", "--from"]),
    ],
)
def test_what_is_no_model(content, words, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    (tmp_path / "old.tflite").write_text("precious")
    assert_refused(command("convert", tmp_path / "model.onnx", tmp_path / "old.tflite"), 1, *words)
    assert (tmp_path / "old.tflite").read_text() == "precious"


def test_missing_source(tmp_path):
    assert_refused(command("convert", tmp_path / "none.h5", tmp_path / "net.onnx"), 1, "none.h5 does not exist")


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_cut_and_corrupted_files(suffix, tmp_path, rng):
    tensorferry.convert(cnn(tmp_path), source := tmp_path / f"source.{suffix}")
    whole = np.fromfile(source, np.uint8)
    for length in rng.integers(8, len(whole) - 64, 15):
        whole[:length].tofile(source)
        assert_refused(command("convert", source, tmp_path / "net.onnx", "--no-verify"), 1, str(source))
    for _ in range(60):
        damaged = whole.copy()
        damaged[rng.integers(0, len(whole), 3)] = rng.integers(0, 256, 3)
        damaged.tofile(source)
        finished = command("convert", source, tmp_path / "net.onnx", "--no-verify")
        assert finished.status in (0, 1) and "unexpected" not in finished.err


def test_source_is_recognised_by_content(tmp_path):
    swapped = cnn(tmp_path).rename(tmp_path / "really ONNX é.tflite")
    assert command("convert", swapped, tmp_path / "net.onnx", "--json").json["source"]["format"] == "onnx"


def test_cycle(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 21]> g (float[1] x) => (float[1] y) { a = Add (x, y) y = Relu (a) }'
    assert_refused(command("convert", onnx_model(tmp_path / "loop.onnx", text), tmp_path / "net.onnx"), 1, "cycle")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--to", "keras"], 2, ["read but not written"]),
        (["--to", "coreml"], 2, ["no format 'coreml'", "tflite"]),
        (["--opset", "13"], 2, ["--opset is only for ONNX"]),
        (["--inputs", "image=1,3,8,8"], 1, ["no tensor '3'"]),
        (["--inputs", "image=big"], 2, ["no shape"]),
        (["--inputs", "image=8x8"], 1, ["?x3x8x8"]),
        (["--outputs", "score"], 1, ["did you mean scores?"]),
        (["--calibration", "samples.npy"], 2, ["needs --quantize"]),
        (["--quantize", "int16"], 1, ["TFLite cannot hold", "int16x8"]),
        (["--io-type", "int8"], 1, ["add --quantize"]),
        (["--skip-rule", "fold_bais"], 2, ["did you mean fold_bias?"]),
        (["--fast"], 2, ["--help"]),
    ],
)
def test_wrong_flags(flags, status, words, tmp_path):
    assert_refused(command("convert", cnn(tmp_path), tmp_path / "net.tflite", *flags), status, *words)


def test_ambiguous_suffix_asks_for_the_format(tmp_path):
    assert_refused(command("convert", cnn(tmp_path), tmp_path / "net.pb"), 2, "--to", "graphdef, mace")


def test_source_is_never_overwritten(tmp_path):
    source = cnn(tmp_path)
    (tmp_path / "link.onnx").symlink_to(source)
    for destination in (source, tmp_path / "link.onnx"):
        assert_refused(command("convert", source, destination), 1, "never overwritten")


def test_folder_with_other_files_is_never_overwritten(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.txt").write_text("precious")
    assert_refused(command("convert", cnn(tmp_path), tmp_path / "out", "--to", "savedmodel"), 1, "holds other files")


def test_full_disk_keeps_the_old_destination(tmp_path, monkeypatch):
    def fill_disk(graph, path, options):
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(all_formats()["tflite"], "write", fill_disk)
    (tmp_path / "net.tflite").write_text("old")
    assert_refused(command("convert", cnn(tmp_path), tmp_path / "net.tflite"), 1, "No space left")
    assert (tmp_path / "net.tflite").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cnn.onnx", "net.tflite"]


def test_several_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch):
    def fail_on_header(path, target):
        if path.name == "net.h" and path.parent.name == "new":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return rename(path, target)

    source, rename = cnn(tmp_path), Path.rename
    for name in ("net.c", "net.h"):
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "rename", fail_on_header)
    assert_refused(command("convert", source, tmp_path / "net.c", "--no-verify"), 1, "Permission denied")
    assert [(tmp_path / name).read_text() for name in ("net.c", "net.h")] == ["old", "old"]


PLUGIN = """
import os, pathlib, time
from tensorferry.formats.registry import all_formats

def runtime(path, graph, options):
    pathlib.Path(__file__).with_name("checking").touch()
    {action}

all_formats()["tflite"].runtime = runtime
"""


@pytest.mark.parametrize(
    ("action", "status", "words"), [("os.abort()", 3, "a runtime aborted"), ("time.sleep(60)", 130, "")]
)
def test_abort_and_interrupt_leave_nothing_behind(action, status, words, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN.format(action=action))
    (folder := tmp_path / "out").mkdir()
    (folder / "net.tflite").write_text("old")
    arguments = ["convert", cnn(tmp_path), folder / "net.tflite", "--plugin", tmp_path / "plugin.py"]
    with subprocess.Popen(
        [sys.executable, "-m", "tensorferry", *arguments], stderr=subprocess.PIPE, text=True
    ) as process:
        while status == 130 and process.poll() is None and not (tmp_path / "checking").exists():
            time.sleep(0.02)
        if status == 130:
            process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == status
    assert words in errors and "Traceback" not in errors
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("net.tflite", "old")]
