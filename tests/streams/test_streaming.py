"""`--stream`, judged by the source in ONNX Runtime: on each window, or on the whole signal."""

import numpy as np
import pytest

import tensorferry

from support.signal_models import CHANNELS, Net, in_onnx_runtime, noise, run_stream

TARGETS = ["onnx", "tflite", "c"]


def assert_gives_each_window(source, conversion, length, shape=(1, CHANNELS, None)):
    stream = conversion.to_json()["stream"]
    assert (stream["matches"], stream["window"], stream["delay"]) == ("window", length, 0)
    axis, frames = stream["axis"], stream["frames"]
    signal = noise(*(size or (length + 4) * frames for size in shape))
    found = run_stream(conversion, signal)
    assert (stream["warm_up_calls"] + 1) * frames < length + frames
    for call in range(-(-length // frames) - 1, len(found)):
        window = signal.take(range((call + 1) * frames - length, (call + 1) * frames), axis)
        for output, expected, got in zip(stream["outputs"], in_onnx_runtime(source, window), found[call], strict=True):
            if output["axis"] is not None:
                newest = range(-min(got.shape[output["axis"]], expected.shape[output["axis"]]), 0)
                expected, got = expected.take(newest, output["axis"]), got.take(newest, output["axis"])
            np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


def assert_gives_the_whole_signal(endless, conversion, calls=60):
    """`endless` is the source with an open length."""
    stream = conversion.to_json()["stream"]
    frames, calls = stream["frames"], calls + stream["warm_up_calls"]
    signal = noise(1, CHANNELS, (calls + 2) * frames + (stream["window"] or 0) % frames)
    found = run_stream(conversion, signal[..., : calls * frames])
    for place, (output, expected) in enumerate(zip(stream["outputs"], in_onnx_runtime(endless, signal), strict=True)):
        got = np.concatenate([outputs[place] for outputs in found[stream["warm_up_calls"] :]], output["axis"])
        start = stream["warm_up_calls"] * found[0][place].shape[output["axis"]] - output["delay"]
        assert start >= 0
        np.testing.assert_allclose(got, expected[..., start : start + got.shape[-1]], rtol=1e-3, atol=1e-4)


def unpadded_layer(net, x):
    """Gives the result, and the stride."""
    size, dilation, stride = (int(net.random.choice(items)) for items in ([1, 2, 3], [1, 1, 2], [1, 1, 2]))
    match net.random.integers(4):
        case 0:
            return net.add("Tanh", net.conv(x, size, stride=stride, dilation=dilation)), stride
        case 1:
            op = net.random.choice(["MaxPool", "AveragePool"])
            return net.add(op, x, kernel_shape=[size + 1], strides=[stride]), stride
        case 2:
            return net.add("Add", net.conv(x, 3, dilation=dilation, group=CHANNELS), net.crop(x, 2 * dilation)), 1
    return net.add("Mul", net.add("Sigmoid", net.conv(x, 3)), net.crop(x, 1, -1)), 1


def padded_layer(net, x):
    size, dilation, stride = (int(net.random.choice(items)) for items in ([2, 3, 4], [1, 1, 3], [1, 1, 2]))
    reach = (size - 1) * dilation
    before = int(net.random.integers(reach + 1))
    match net.random.integers(9):
        case 0:
            return net.add("Tanh", net.conv(x, size, (before, reach - before), stride, dilation)), stride
        case 1:
            return net.add("Add", net.add("Relu", net.conv(x, size, (before, reach - before), 1, dilation)), x), 1
        case 2:
            return net.crop(net.conv(x, size, (reach, reach), 1, dilation), 0, -reach), 1
        case 3:
            return net.conv(net.add("Sigmoid", net.add("Pad", x, [0, 0, reach, 0, 0, 0])), size, dilation=dilation), 1
        case 4:
            return net.add("MaxPool", net.add("Relu", x), kernel_shape=[3], pads=[1, 1], strides=[stride]), stride
        case 5:
            w, pads = (
                net.trained(CHANNELS, CHANNELS, size),
                [size - stride - (size - stride) // 2, (size - stride) // 2],
            )
            return net.add("ConvTranspose", x, w, net.trained(CHANNELS), strides=[stride], pads=pads), 1
        case 6:
            return net.conv(net.add("Concat", np.zeros((1, CHANNELS, size - 1), np.float32), x, axis=2), size), 1
        case 7:
            return net.add("Resize", x, "", np.float32([1, 1, 2]), mode="nearest"), 1
    return net.recurrent(x, net.random.choice(["LSTM", "GRU", "RNN"]), starts_from_zeros=before % 2)[0], 1


def random_layers(net, kinds):
    x, period = "x", 1
    for kind in kinds:
        x, stride = kind(net, x)
        period *= stride
    return x, period * int(net.random.choice([1, 1, 2, 3]))


@pytest.mark.parametrize("seed", range(18))
def test_without_padding_each_call_gives_the_last_window(seed, tmp_path):
    net, length = Net(seed), 60 + seed % 4
    x, frames = random_layers(net, [unpadded_layer] * 3)
    steps = in_onnx_runtime(net.save(tmp_path / "trunk.onnx", length, x), noise(1, CHANNELS, length))[0].shape[2]
    heads = [net.dense(x, CHANNELS * steps), net.add("GlobalMaxPool", x), net.add("Gather", x, -1, axis=2), x]
    source = net.save(tmp_path / "source.onnx", length, *net.random.choice(heads, 2, replace=False))
    conversion = tensorferry.convert(source, tmp_path / f"net.{TARGETS[seed % 3]}", stream=(2, frames))
    assert conversion.verification.status == "passed"
    assert_gives_each_window(source, conversion, length)


@pytest.mark.parametrize("seed", range(30))
def test_with_padding_the_calls_give_the_whole_signal(seed, tmp_path):
    net = Net(seed)
    x, frames = random_layers(net, net.random.permutation([padded_layer] * 3 + [unpadded_layer]))
    source = net.save(tmp_path / "source.onnx", "steps" if seed % 4 == 0 else 48 + seed % 5, x)
    conversion = tensorferry.convert(source, tmp_path / f"net.{TARGETS[seed % 3]}", stream=f"2:{frames}")
    assert conversion.verification.status == "passed"
    assert_gives_the_whole_signal(net.save(tmp_path / "endless.onnx", "steps", x), conversion)
