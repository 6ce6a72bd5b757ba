import contextlib
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError

from support import assert_close, evaluate, normal
from support.ffmpeg import need_ffmpeg, packed, run_ffmpeg

DATA = Path(__file__).parent / "data"
ALL_LAYERS, LEGACY = DATA / "ffmpeg_all_layers.model", DATA / "ffmpeg_legacy_espcn.model"


def test_all_layers_give_what_ffmpeg_gave():
    case = np.load(ALL_LAYERS.with_suffix(".npz"))
    assert_close(evaluate(tensorferry.load(ALL_LAYERS), [case["input"]]), [case["runtime_output"]], 1e-6)


def test_the_legacy_layout_gives_what_ffmpeg_gave():
    case = np.load(LEGACY.with_suffix(".npz"))
    (y,) = evaluate(tensorferry.load(LEGACY), [case["input"] / np.float32(255)])
    np.testing.assert_array_equal(np.clip(np.rint(y * 255), 0, 255), case["runtime_output"])


def test_the_legacy_layout_is_written_as_it_was_read(tmp_path):
    tensorferry.convert(LEGACY, tmp_path / "net.model", ffmpeg_legacy=True)
    assert (tmp_path / "net.model").read_bytes() == LEGACY.read_bytes()


@pytest.mark.parametrize("source", [ALL_LAYERS, LEGACY])
@pytest.mark.parametrize("name", ["net.onnx", "net.tflite", "net.model"])
def test_samples_convert(tmp_path, source, name):
    need_ffmpeg()
    verification = tensorferry.convert(source, tmp_path / name).verification
    assert verification.source_runtime.startswith("ffmpeg") and verification.error < 1e-5


HALVES = [5, 2, 0, 0, 1, 4.0, 1], [6, 14, 1, 2], [5, 3, 0, 2, 1, 2.0, 3]
LAYERS = {
    **{
        f"kernel {size}, padding {padding}": [[1, 2, padding, size, 1, 1, size, 0, normal(size, size), 0, 1]]
        for size in (2, 3, 4)
        for padding in range(3)
    },
    **{f"unary {number}": [[6, 9, 0, 1], [6, number, 1, 2]] for number in range(17) if number != 11},
    "acosh": [[6, 8, 0, 1], [5, 1, 0, 1, 1, 1.0, 2], [6, 11, 2, 3]],
    "halves": [*HALVES, [6, 15, 3, 4]],
    "remainder": [[5, 2, 1, 9.0, 0, 0, 1], [5, 5, 0, 1, 1, -4.5, 2]],
    "number on the left": [[5, 0, 1, 2.0, 0, 0, 1]],
    "pool": [[7, 2, 1, 3, 0, 1]],
    "operand written twice": [[6, 0, 0, 1], [6, 1, 1, 2], [5, 0, 0, 2, 0, 0, 1], [6, 2, 1, 3]],
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_are_read_as_ffmpeg_runs_them(tmp_path, name):
    need_ffmpeg()
    path, x = packed(tmp_path / "net.model", *LAYERS[name]), normal(1, 9, 12, 1) / 2
    (y,) = evaluate(tensorferry.load(path), [x])
    assert_close([y.reshape(-1)], [run_ffmpeg(path, x)])


@pytest.mark.parametrize(
    ("layer", "error", "words"),
    [
        ([3, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 1], UnsupportedError, "uninitialised"),
        ([1, 1, 0, 3, 2, 1, 1, 0, normal(2), 0, 1], InvalidModelError, "channels"),
        ([1, 1, 0, 3, 2**30, 2**30, 2**30, 0, 0, 1], InvalidModelError, "cut short"),
        ([6, 17, 0, 1], InvalidModelError, "no valid function"),
        ([6, 0, 1, 1], InvalidModelError, "before it is written"),
        ([9, 0, 1], InvalidModelError, "no valid layer type"),
    ],
)
def test_bad_layers_are_refused(tmp_path, layer, error, words):
    with pytest.raises(error, match=words):
        tensorferry.load(packed(tmp_path / "net.model", layer))


@pytest.mark.parametrize("source", [ALL_LAYERS, LEGACY])
def test_damage_gives_a_clear_error(tmp_path, rng, source):
    data, path = source.read_bytes(), tmp_path / "net.model"
    for damaged in (data + b"\0", *(data[:size] for size in rng.integers(0, len(data), 30))):
        path.write_bytes(damaged)
        with pytest.raises(TensorferryError):
            tensorferry.load(path, source_format="ffmpeg")
    for _ in range(200):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(0, len(data), 4)] = rng.integers(0, 256, 4)
        path.write_bytes(damaged.tobytes())
        with contextlib.suppress(TensorferryError):
            tensorferry.load(path, source_format="ffmpeg")
