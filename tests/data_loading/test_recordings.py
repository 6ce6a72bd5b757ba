import wave

import numpy as np
import pytest

from tensorferry import TensorferryError


def write_wav(path, steps, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((steps.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(steps.astype("<i2").tobytes())
    return path


def sound(length, channels=1):
    return np.random.default_rng(length).integers(-30000, 30000, (length, channels))


@pytest.mark.parametrize("hop", [None, 1, 7, 25])
def test_sound_is_cut_into_windows(loaded, tmp_path, hop):
    steps = sound(103)
    expected = [steps[start : start + 20, 0] / 2**15 for start in range(0, 84, hop or 20)]
    np.testing.assert_array_equal(loaded(write_wav(tmp_path / "a.wav", steps), (1, 20), hop=hop), expected)


def test_channels_are_mixed_unless_one_is_chosen(loaded, tmp_path):
    path = write_wav(tmp_path / "a.wav", steps := sound(20, 2))
    np.testing.assert_allclose(loaded(path, (1, 20))[0], steps.mean(1) / 2**15)
    np.testing.assert_array_equal(loaded(path, (1, 20), columns="2")[0], steps[:, 1] / 2**15)


def test_sample_rates_must_agree(opened, tmp_path):
    write_wav(tmp_path / "a.wav", sound(20))
    write_wav(tmp_path / "b.wav", sound(20), rate=8000)
    with pytest.raises(TensorferryError, match="sample rates differ"):
        opened(tmp_path, (1, 20))


def test_a_file_that_is_no_sound_is_named(opened, tmp_path):
    (tmp_path / "a.wav").write_bytes(b"RIFF, and nothing more")
    with pytest.raises(TensorferryError, match=r"a\.wav as sound"):
        opened(tmp_path / "a.wav", (1, 20))


def test_a_table_gives_windows_of_the_chosen_columns(loaded, opened, tmp_path):
    rows = np.arange(44).reshape(11, 4)
    np.savetxt(path := tmp_path / "a.csv", rows, "%d", ",", header="x,y,z,heat", comments="")
    expected = [rows[start : start + 4, [2, 0]] for start in (0, 3, 6)]
    np.testing.assert_array_equal(loaded(path, (1, 4, 2), columns="z,x", hop=3), expected)
    np.testing.assert_array_equal(loaded(path, (1, 4, 2), columns="Z,X", hop=3), expected)
    with pytest.raises(TensorferryError, match="no column 'w'"):
        opened(path, (1, 4, 2), columns="w,x")
