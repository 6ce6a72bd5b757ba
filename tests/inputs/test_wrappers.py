"""Models inside archives and C source."""

import gc
import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.ir import limits

from support import assert_close, command, graph_of, normal, onnx_model, run_onnx, run_tflite

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.keras"
X = normal(1, 6)


def dense(b, x):
    return b.Relu(b.MatMul(b.Tanh(x), normal(6, 5)))


@pytest.fixture(scope="module")
def lite(tmp_path_factory):
    path = tmp_path_factory.mktemp("plain") / "net.tflite"
    tensorferry.save(graph_of(dense, (1, 6)), path, verify=False)
    return path


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def listed(data, spell="0x{:02x}".format):
    return ",\n".join(", ".join(map(spell, data[i : i + 12])) for i in range(0, len(data), 12))


def xxd(data, name="net"):
    return f"unsigned char {name}[] = {{\n{listed(data)}\n}};\nunsigned int {name}_len = {len(data)};\n"


WRAPPED = {
    "xxd.h": lambda m: xxd(m).encode(),
    "piped.inc": lambda m: listed(m).encode(),
    "windows.cc": lambda m: xxd(m).replace("\n", "\r\n").encode("utf-16"),
    "micro.cc": lambda m: (
        f'/* {{1}} */\n#include "m.h"\nconst int labels[] = {{1, 2}};\nalignas(16) const unsigned char\n'
        f"g_model[] DATA_ALIGN_ATTRIBUTE = {{ // 0x00,\n{listed(m, hex)},}};"
    ).encode(),
    "signed.c": lambda m: f"char m[{len(m)}] = {{{listed(np.frombuffer(m, np.int8), str)}}};".encode(),
    "download.zip": lambda m: zipped({"metadata.json": "{}", "a/models/net.tflite": m, "__MACOSX/._net.tflite": m}),
    "bundle.task": lambda m: b"\0\0" + zipped({"inner.task": zipped({"net.tflite": m})}),
    "arduino.zip": lambda m: zipped({"src/model.cpp": xxd(m), "src/model.h": "extern unsigned char net[];"}),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_the_one_model_converts(tmp_path, lite, name):
    (tmp_path / name).write_bytes(WRAPPED[name](lite.read_bytes()))
    conversion = tensorferry.convert(tmp_path / name, tmp_path / "net.onnx")
    assert conversion.source.path.startswith(str(tmp_path / name))
    assert conversion.verification.source_runtime
    assert_close(run_onnx(tmp_path / "net.onnx", [X]), run_tflite(lite, [X]))


def test_every_command_opens_it_and_leaves_nothing(tmp_path, lite, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    (bundle := tmp_path / "a.zip").write_bytes(zipped({"net.tflite": lite.read_bytes()}))
    np.savez(data := tmp_path / "data.npz", x=X, y=[0])
    for arguments in (
        ("inspect", bundle),
        ("run", bundle, "--data", data),
        ("evaluate", bundle, "--data", data),
        ("compare", lite, bundle),
        ("split", bundle, tmp_path / "parts", "--remote", "TANH"),
    ):
        done = command(*arguments)
        assert (done.status, str(scratch) in done.out) == (0, False), done.err
    gc.collect()
    assert not list(scratch.iterdir())
    assert "never overwritten" in command("convert", bundle, bundle, "--to", "onnx").err


@pytest.mark.parametrize(
    ("name", "form"), [("net.prototxt", "caffe"), ("saved", "savedmodel"), ("net.nnef", "nnef"), ("unpacked", "keras")]
)
def test_a_model_of_several_files_is_one(tmp_path, name, form):
    if form == "nnef":
        pytest.importorskip("nnef")
    folder = tmp_path / "files"
    if form == "keras":
        with zipfile.ZipFile(DIGITS) as archive:
            archive.extractall(folder / name)
    else:
        tensorferry.save(graph_of(dense, (1, 6)), folder / name, target_format=form, verify=False)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    (tmp_path / "a.zip").write_bytes(zipped(files))
    assert command("inspect", tmp_path / "a.zip", "--json").json["format"] == form


def test_several_models_are_listed_and_chosen_by_path(tmp_path, lite):
    model, bundle = lite.read_bytes(), tmp_path / "hands.task"
    bundle.write_bytes(
        zipped({"a.tflite": model, "b.task": zipped({"b.tflite": model}), "c.keras": DIGITS.read_bytes()})
    )
    names = [bundle / "a.tflite", bundle / "b.task/b.tflite", bundle / "c.keras"]
    for wrong in (bundle, bundle / "d.tflite"):
        assert all(f"  {name}\n" in command("inspect", wrong).err for name in names)
    assert [tensorferry.inspect(name).format for name in names] == ["tflite", "tflite", "keras"]
    assert tensorferry.inspect(bundle, source_format="keras").format == "keras"
    (source := tmp_path / "two.h").write_text(xxd(model, "first") + xxd(model, "second"))
    assert f"{source}/second" in command("inspect", source).err
    assert tensorferry.inspect(source / "second").format == "tflite"


REFUSED = {
    "leads out of it": ("a.zip", lambda m: zipped({"../net.tflite": m})),
    "which leads out": ("a.zip", lambda m: zipped({"C:\\net.tflite": m})),
    "holds no model": ("a.zip", lambda m: zipped({"labels.txt": "a"})),
    "nested more than": ("a.zip", lambda m: zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": zipped({"e": m})})})})),
    "more than 4 files": ("a.zip", lambda m: zipped(dict.fromkeys("abcde", m))),
    "unpacks to far more": ("a.zip", lambda m: zipped({"net.tflite": m + bytes(2**17)})),
    "damaged": ("a.zip", lambda m: zipped({"net.tflite": m})[:-30]),
    "a.zip/net.tflite": ("a.zip", lambda m: zipped({"net.tflite": m[:40]})),
    "is cut short": ("a.h", lambda m: xxd(m).replace(f"{len(m)};", f"{len(m) + 12};").encode()),
    "no byte": ("a.h", lambda m: xxd(m).replace("\n}", ", 0x100}").encode()),
    "no array in it": ("a.h", lambda m: b"extern const unsigned char g_model[];"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals(tmp_path, lite, monkeypatch, reason):
    monkeypatch.setattr(limits, "MOST_ARCHIVED_FILES", 4)
    monkeypatch.setattr(limits, "LARGEST_UNPACKED_BYTES", 2**16)
    name, wrap = REFUSED[reason]
    (tmp_path / name).write_bytes(wrap(lite.read_bytes()))
    done = command("convert", tmp_path / name, tmp_path / "net.onnx")
    assert done.status == 1
    assert reason in done.err


def test_a_classical_model_is_refused_as_such_and_passes_through_onnx(tmp_path):
    source = onnx_model(
        tmp_path / "linear.onnx",
        """<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>
        linear (float[N, 2] x) => (float[N, 1] y) {
            y = ai.onnx.ml.LinearRegressor <coefficients = [1.0, 2.0], intercepts = [0.5]> (x)
        }""",
    )
    for name in ("net.tflite", "net.c", "net.model"):
        assert "no neural network" in command("convert", source, tmp_path / name).err
    assert "no neural network" in command("inspect", source, "--for", "c").out
    assert tensorferry.convert(source, tmp_path / "copy.onnx").verification.status == "passed"
