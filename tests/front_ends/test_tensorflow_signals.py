"""`tf.signal` in a SavedModel and as TFLiteConverter writes it, and Keras's layers, beside TensorFlow."""

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import UnsupportedError

from support import assert_close, keras_models, normal, ops, run_tflite, tflite_ops
from support.front_ends import TARGETS, assert_converts, assert_keeps_time, simplified

tf = pytest.importorskip("tensorflow")
signal = tf.signal
each_format = pytest.mark.parametrize("is_lite", [False, True], ids=["SavedModel", "TFLite"])


def with_flex(converter, path):
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    path.write_bytes(converter.convert())
    return path


def saved(folder, function, shape, is_lite):
    module = tf.Module()
    module.call = tf.function(function, input_signature=[tf.TensorSpec(shape)], autograph=False)
    tf.saved_model.save(module, str(folder / "source"))
    if is_lite:
        return with_flex(tf.lite.TFLiteConverter.from_saved_model(str(folder / "source")), folder / "source.tflite")
    return folder / "source"


def check(folder, function, shape, is_lite, targets=TARGETS):
    source, x = saved(folder, function, shape, is_lite), normal(*(size or 2 for size in shape))
    assert_converts(source, [x], [function(tf.constant(x)).numpy()], targets)
    return source


def joined(*results):
    return tf.concat([tf.reshape(y, [-1]) for y in results], 0)


@each_format
@pytest.mark.parametrize(
    ("length", "hop", "pad_end", "batch"),
    [(200, 80, False, 1), (240, 160, True, None), (255, 64, False, None), (128, 128, False, 1)],
)
def test_cepstrum(tmp_path, length, hop, pad_end, batch, is_lite):
    def cepstrum(x):
        magnitudes = tf.abs(signal.stft(x, length, hop, 256, pad_end=pad_end))
        mels = tf.tensordot(magnitudes, signal.linear_to_mel_weight_matrix(40, 129, 8000, 20, 3800), 1)
        return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1e-3))[..., :13]

    graph = simplified(check(tmp_path, cepstrum, (batch, 1500), is_lite, (*TARGETS, "micro")))
    assert [op for op in ops(graph) if op != "Pad"] == ["Frames", "Mul", "Spectrum", "Dense", "Log", "Dense", "Slice"]
    assert_keeps_time(graph, length, hop)


@each_format
def test_cosine_transforms(tmp_path, is_lite):
    def cosines(x):
        plain = [signal.dct(x, kind) for kind in (1, 2, 3, 4)]
        return joined(*plain, signal.dct(x, 2, 8, norm="ortho"), signal.idct(x, norm="ortho"))

    check(tmp_path, cosines, (2, 12), is_lite)


@each_format
def test_transforms_and_complex_arithmetic(tmp_path, is_lite):
    def arithmetic(x):
        z = signal.rfft(x, [16])
        w = signal.fft(tf.cast(x, tf.complex64) * np.complex64(1 - 2j) + tf.complex(0.5, x))
        v = signal.ifft(tf.concat([w, tf.math.conj(w[:, ::2])], 1)) / tf.exp(tf.complex(0.1, x[:, :1]))
        parts = tf.math.imag(tf.transpose(v)), tf.abs(-v - 1), tf.cast(w, tf.float32), tf.math.angle(w)
        return joined(signal.irfft(z * z[::-1]) / 16, signal.irfft(z, [11]), *parts)

    check(tmp_path, arithmetic, (2, 12), is_lite)


@each_format
def test_frames_of_an_inner_axis(tmp_path, is_lite):
    source = check(tmp_path, lambda x: signal.frame(x, 6, 4, axis=1), (2, 31, 3), is_lite)
    assert ops(simplified(source)) == ["Frames"]


def test_other_functions_of_complex_numbers_are_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="not supported on complex numbers"):
        tensorferry.load(saved(tmp_path, lambda x: tf.abs(tf.sin(signal.rfft(x))), (2, 8), False))


def test_a_complex_output_stays_in_tflite(tmp_path):
    source, x = saved(tmp_path, signal.rfft, (2, 8), True), normal(2, 8)
    tensorferry.convert(source, tmp_path / "out.tflite", verify=False)
    np.testing.assert_array_equal(run_tflite(tmp_path / "out.tflite", [x]), run_tflite(source, [x]))
    with pytest.raises(UnsupportedError, match="complex tensor"):
        tensorferry.convert(source, tmp_path / "out.onnx")


def check_layer(folder, layer, shape, targets, tolerance=2e-5):
    keras = keras_models.framework(3)
    model, x = keras.Sequential([keras.Input(shape), layer]), normal(2, *(size or 90 for size in shape))
    source = keras_models.save(model, folder / "source.keras")
    assert_converts(source, [x], [model(x).numpy()], targets, tolerance)
    return source


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sequence_length": 50, "window": "hamming", "top_db": 20.0, "ref_power": -3.0, "min_power": 0.5},
        {"sequence_length": 45, "mag_exp": 1.0, "power_to_db": False, "min_freq": 300.0, "max_freq": 3000.0},
        {"sequence_length": 40, "window": None, "mag_exp": 1.5, "power_to_db": False, "fft_length": 60},
    ],
)
def test_mel_spectrogram(tmp_path, settings):
    settings = {"fft_length": 64, "sequence_stride": 24, "sampling_rate": 8000, "num_mel_bins": 10, **settings}
    source = check_layer(tmp_path, keras_models.framework(3).layers.MelSpectrogram(**settings), (300,), TARGETS)
    if not settings.get("power_to_db", True):
        assert_keeps_time(simplified(source), settings["fft_length"], 24)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((90, 1), {}),
        ((90, 2), {"mode": "magnitude", "frame_step": 5, "fft_length": 32, "expand_dims": True}),
        ((None, 2), {"mode": "psd", "padding": "same", "window": "blackman", "periodic": True}),
        ((90, 3), {"mode": "stft", "scaling": "spectrum"}),
        ((2, 90), {"mode": "real", "data_format": "channels_first", "scaling": None}),
        ((2, 90), {"mode": "imag", "data_format": "channels_first", "expand_dims": True, "window": None}),
        ((90, 1), {"mode": "angle"}),
    ],
)
def test_stft_spectrogram(tmp_path, shape, settings):
    pytest.importorskip("scipy")
    layer = keras_models.framework(3).layers.STFTSpectrogram(frame_length=12, **settings)
    graph = simplified(check_layer(tmp_path, layer, shape, TARGETS))
    if "padding" not in settings:
        assert_keeps_time(graph, 12, settings.get("frame_step", 6), 1 + shape.index(90))


@pytest.mark.parametrize("runtime", [None, "micro"])
def test_loops_over_flex_lists(tmp_path, runtime):
    keras = keras_models.framework(3)
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Bidirectional(keras.layers.GRU(3, return_sequences=True)), keras.layers.LSTM(2)]
    model, x = keras.Sequential([keras.Input((5, 4)), *layers]), normal(1, 5, 4)
    source = with_flex(tf.lite.TFLiteConverter.from_keras_model(model), tmp_path / "source.tflite")
    assert b"FlexTensorListSetItem" in source.read_bytes()
    conversion = tensorferry.convert(source, tmp_path / "out.tflite", runtime=runtime)
    assert any("reader went unchecked" in note for note in conversion.verification.notes)
    assert "WHILE" not in tflite_ops(tmp_path / "out.tflite")
    assert_close(run_tflite(tmp_path / "out.tflite", [x]), [model(x).numpy()])


def running_sums(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x)
    start = 0, x[0], tf.TensorArray(tf.float32, 0, dynamic_size=True)

    def step(place, total, sums):
        return place + 1, total + rows.read(place), sums.write(place, total)

    return tf.while_loop(lambda place, *_: place < tf.shape(x)[0], step, start)[2].stack()


def test_a_list_that_grows(tmp_path):
    source = check(tmp_path, running_sums, (None, 3), True)
    assert b"FlexTensorListSetItem" in source.read_bytes()


def test_a_loop_of_open_length_stays_in_tflite(tmp_path):
    source = saved(tmp_path, running_sums, (None, 3), True)
    tensorferry.convert(source, tmp_path / "out.tflite")
    assert "WHILE" in tflite_ops(tmp_path / "out.tflite")
    with pytest.raises(UnsupportedError, match="no fixed number of steps"):
        tensorferry.convert(source, tmp_path / "out.onnx")
