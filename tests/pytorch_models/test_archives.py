"""Files that are damaged, hostile, too old, or no exported program at all."""

import json
import subprocess
import sys
import zipfile

import pytest

import tensorferry

from support import assert_close, command
from support.torch_models import converted, eager, exported, seeded, torch

HOW_TO_EXPORT = "torch.export.save(program"


@pytest.fixture(scope="module")
def linear():
    return torch.nn.Linear(4, 3)


@pytest.fixture(scope="module")
def members(linear, tmp_path_factory):
    path = exported(
        tmp_path_factory.mktemp("pt2") / "net.pt2", linear, seeded(2, 4), open_axes=({0: torch.export.Dim("n")},)
    )
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def with_text(members, old, new):
    assert any(old in data for data in members.values())
    return {name: data.replace(old, new) if name.endswith(".json") else data for name, data in members.items()}


def test_torch_is_not_imported(tmp_path, members):
    script = "import sys, tensorferry; tensorferry.convert(*sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", script, packed(tmp_path / "renamed.bin", members), tmp_path / "net.tflite"], check=True
    )


def test_an_archive_that_was_packed_again_is_read(tmp_path, members, linear):
    path = packed(tmp_path / "again.pt2", dict(sorted(members.items(), reverse=True)), zipfile.ZIP_DEFLATED)
    assert_close(converted(path, "onnx", [seeded(5, 4)]), eager(linear, seeded(5, 4)))


def test_sizes_and_guards_are_never_evaluated(tmp_path, members):
    code = json.dumps(f"open({str(tmp_path / 'ran')!r}, 'w')").encode()
    hostile = with_text(
        with_text(members, b'"guards_code": [', b'"guards_code": [' + code), b'"Symbol(', code[:-1] + b" + Symbol("
    )
    tensorferry.load(packed(tmp_path / "net.pt2", hostile))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b'"use_pickle": false', b'"use_pickle": true', "never unpickled"),
        (b'"major": 8', b'"major": 9', "schema has the version 9"),
        (b'"storage_offset": {"as_int": 0}', b'"storage_offset": {"as_int": 1}', "damaged"),
        (b'"storage_offset": {"as_int": 0}', b'"storage_offset": {"as_int": -1}', "damaged"),
        (b'"strides": [{"as_int": 4}', b'"strides": [{"as_int": -4}', "damaged"),
        (b'"weight_0"', b'"../../weight_0"', "lacks"),
        (b'"layout": 7', b'"layout": 1', "sparse"),
    ],
)
def test_what_cannot_be_read_is_refused(tmp_path, members, old, new, reason):
    with pytest.raises(tensorferry.TensorferryError, match=reason):
        tensorferry.load(packed(tmp_path / "net.pt2", with_text(members, old, new)))


def test_damage_is_reported(tmp_path, members):
    path = packed(tmp_path / "net.pt2", members)
    whole = path.read_bytes()
    for data in (whole[:-100], whole.replace(members["net/data/weights/weight_0"], bytes(48))):
        path.write_bytes(data)
        with pytest.raises(tensorferry.InvalidModelError, match="damaged"):
            tensorferry.load(path)
    with pytest.raises(tensorferry.InvalidModelError, match="fake or meta tensors"):
        tensorferry.load(packed(path, members | {"net/data/weights/weight_0": b""}))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_files_of_pytorch_get_the_lines_that_export_a_model(tmp_path, members, linear):
    paths = [tmp_path / name for name in ("checkpoint.pt", "older.pt", "script.pt")]
    torch.save(linear.state_dict(), paths[0])
    torch.save(linear.state_dict(), paths[1], _use_new_zipfile_serialization=False)
    torch.jit.save(torch.jit.trace(linear, seeded(4)), paths[2])
    paths.append(
        packed(tmp_path / "2.7.pt2", {"serialized_exported_program.json": b"{}", "serialized_state_dict.pt": b""})
    )
    paths.append(packed(tmp_path / "2.8.pt2", members | {"net/data/weights/model.pt": b""}))
    for path in paths:
        finished = command("convert", path, tmp_path / "net.tflite")
        assert finished.status == 1 and HOW_TO_EXPORT in finished.err, path


def test_the_framework_must_be_the_models_own(tmp_path, members):
    finished = command(
        "convert", packed(tmp_path / "net.pt2", members), tmp_path / "net.onnx", "--verify-with", "tensorflow"
    )
    assert finished.status == 2 and "is only for" in finished.err
