"""`--stream`, judged by the source in ONNX Runtime: on each window, or on the whole signal."""

import numpy as np
import onnx
import pytest

import tensorferry
from tensorferry.rewrite.stream.timing import Timing

from support import assert_close, command, need_program, ops, run_micro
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


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [20, "steps"])
def test_last_states_are_those_of_the_signal_so_far(target, length, tmp_path):
    net = Net()
    steps, hidden, cell = net.recurrent(net.conv("x", 4, stride=2), starts_from_zeros=False)
    outputs = hidden, cell, net.add("Gather", steps, -1, axis=2)
    conversion = tensorferry.convert(
        net.save(tmp_path / "source.onnx", length, *outputs), tmp_path / f"net.{target}", stream="2:4"
    )
    signal, endless = noise(1, CHANNELS, 120), net.save(tmp_path / "endless.onnx", "steps", *outputs)
    stream = conversion.to_json()["stream"]
    for call, found in list(enumerate(run_stream(conversion, signal)))[stream["warm_up_calls"] :]:
        assert_close(found, in_onnx_runtime(endless, signal[..., : 4 * (call + 1) - stream["delay"]]))


@pytest.mark.parametrize("target", TARGETS)
def test_a_pool_and_a_last_state_see_one_window_of_the_padded_signal(target, tmp_path):
    net, length = Net(), 12
    features, (steps, hidden, _) = net.conv(net.conv("x", 5, (2, 2)), 3, (1, 1)), net.recurrent("x")
    source = net.save(tmp_path / "source.onnx", length, net.add("GlobalAveragePool", features), hidden)
    conversion = tensorferry.convert(source, tmp_path / f"net.{target}", stream=2)
    stream, signal = conversion.to_json()["stream"], noise(1, CHANNELS, 50)
    assert (stream["matches"], stream["delay"]) == ("signal", 3)
    assert "not that of a window, with a delay of 3 steps" in str(conversion)
    features, steps = in_onnx_runtime(net.save(tmp_path / "endless.onnx", "steps", features, steps), signal)
    for call, found in list(enumerate(run_stream(conversion, signal)))[stream["warm_up_calls"] :]:
        end = call + 1 - 3
        assert_close(found, [features[..., end - length : end].mean(2, keepdims=True), steps[None, ..., end - 1]])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("axis", [2, 3])
def test_images_stream_along_either_axis(target, axis, tmp_path):
    net, pads = Net(), [0, 1, 0, 1] if axis == 2 else [1, 0, 1, 0]
    x = net.add("Relu", net.add("Conv", "x", net.trained(8, 2, 3, 3), pads=pads, strides=[2, 2]))
    x = net.add("Conv", x, net.trained(8, 1, 3, 3), pads=pads, group=8)
    x = net.add("Mul", x, net.add("Sigmoid", net.add("GlobalAveragePool", x)))
    source = net.save(tmp_path / "source.onnx", (1, 2, 15, 15), net.dense(x, 8 * 5 * 8))
    conversion = tensorferry.convert(source, tmp_path / f"net.{target}", stream=f"{axis - 4}:2")
    assert_gives_each_window(
        source, conversion, 15, [None if own == axis else size for own, size in enumerate((1, 2, 15, 15))]
    )


def test_a_waveform_is_cut_into_frames_and_joined_again(tmp_path):
    net = Net()
    frames = net.add("Transpose", net.add("Reshape", "x", [1, -1, CHANNELS]), perm=[0, 2, 1])
    y = net.add("Reshape", net.add("Transpose", net.conv(frames, 3), perm=[0, 2, 1]), [1, -1])
    source = net.save(tmp_path / "source.onnx", (1, 40), y)
    assert_gives_each_window(source, tensorferry.convert(source, tmp_path / "net.c", stream="1:8"), 40, (1, None))


def test_a_recurrent_layer_across_the_channels_needs_no_state(tmp_path):
    net = Net()
    rows = net.add("Transpose", net.conv("x", 3), perm=[1, 2, 0])
    y = net.add("GRU", rows, net.trained(2, 6, 1), net.trained(2, 6, 2), hidden_size=2, direction="bidirectional")
    source = net.save(tmp_path / "source.onnx", 9, y)
    conversion = tensorferry.convert(source, tmp_path / "net.onnx", stream=2)
    assert len(conversion.graph.state) == 1
    assert_gives_each_window(source, conversion, 9)


def test_tract_pulses_the_same_steps_with_the_same_delay(tmp_path):
    tract, net = pytest.importorskip("tract"), Net()
    x = net.add("Relu", net.conv("x", 3, dilation=2))
    y = net.conv(net.add("Add", net.conv(x, 3), net.conv(x, 2, dilation=2)), 2)
    source, signal = net.save(tmp_path / "source.onnx", "S", y), noise(1, CHANNELS, 64)
    model = tract.onnx().load(str(source)).into_model()
    model.transform(tract.Pulse("4", symbol="S"))
    (delay,), pulsed = model.property("pulse.delay").to_numpy(), model.into_runnable().spawn_state()
    theirs = [np.array(pulsed.run([np.ascontiguousarray(x)])[0].to_numpy()) for x in np.split(signal, 16, 2)]
    conversion = tensorferry.convert(source, tmp_path / "net.tflite", stream="2:4")
    ours = [y for (y,) in run_stream(conversion, signal)]
    assert conversion.facts["stream"]["delay"] == delay
    assert_close([np.concatenate(ours, 2)[..., delay:]], [np.concatenate(theirs, 2)[..., delay:]])


@pytest.mark.parametrize("cpu", ["portable", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(("scheme", "io_type"), [("int8", "int8"), ("int16x8", "int16")])
def test_quantized_calls_give_the_bytes_of_tflite_micro_on_each_window(cpu, scheme, io_type, tmp_path):
    if cpu != "portable":
        need_program("qemu-system-arm")
    net, window = Net(), tmp_path / "window.tflite"
    x = net.add("Relu", net.conv(net.conv("x", 3, group=CHANNELS), 2, dilation=3))
    x = net.add("Add", net.conv(x, 3), net.crop(x, 2))
    source = net.save(tmp_path / "source.onnx", 12, net.dense(x, CHANNELS * 5))
    options = {"quantize": scheme, "io_type": io_type, "runtime": "micro", "calibration": noise(20, CHANNELS, 12)}
    signal = tensorferry.convert(source, window, **options).graph.inputs[0].to_stored(noise(1, CHANNELS, 24, seed=2))
    found = run_stream(tensorferry.convert(window, tmp_path / "net.c", stream=2, cpu=cpu), signal)
    for end in range(12, 25):
        np.testing.assert_array_equal(found[end - 1], run_micro(window, [signal[..., end - 12 : end].copy()]))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_quantizing_reports_the_loss_of_a_long_stream(target, is_recurrent, tmp_path):
    net = Net()
    x = net.add("Tanh", net.conv(net.conv("x", 3), 3, (1, 1)))
    source = net.save(tmp_path / "source.onnx", 30, net.recurrent(x, "GRU")[0] if is_recurrent else x)
    signal, options = noise(1, CHANNELS, 300, seed=2), {"quantize": "int8", "calibration": noise(40, CHANNELS, 30)}
    conversion = tensorferry.convert(source, tmp_path / f"net.{target}", stream=2, **options)
    exact = tensorferry.convert(source, tmp_path / "float.onnx", stream=2)
    got, expected = (np.array(run_stream(each, signal))[10:] for each in (conversion, exact))
    sqnr = 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))
    assert sqnr > 22
    assert abs(sqnr - conversion.facts["quantization"]["sqnr_db"]) < 3
    assert any("streams of at most 30 calls" in note for note in conversion.notes) == is_recurrent


def test_mirrored_padding_before_a_recurrent_layer_is_told_of(tmp_path):
    net = Net()
    y = net.recurrent(net.conv(net.add("Pad", "x", [0, 0, 2, 0, 0, 2], mode="reflect"), 5))[0]
    conversion = tensorferry.convert(net.save(tmp_path / "source.onnx", 20, y), tmp_path / "net.onnx", stream=2)
    assert any("pads the signal's start with zeros" in note for note in conversion.notes)


def test_mirrored_padding_only_lengthens_the_warm_up(tmp_path):
    net = Net()
    y = net.conv(net.add("Pad", "x", [0, 0, 2, 0, 0, 2], mode="reflect"), 5)
    source = net.save(tmp_path / "source.onnx", "steps", y)
    assert_gives_the_whole_signal(source, tensorferry.convert(source, tmp_path / "net.onnx", stream=2))


REFUSED = {
    "LSTM 'lstm1' runs backward": lambda net: (net.recurrent("x", direction="reverse")[1], 12, 2),
    "Softmax 'softmax0' needs the whole window.* without bound": lambda net: (net.add("Softmax", "x", axis=2), 12, 2),
    "Add 'add0' needs the whole window": lambda net: (net.add("Add", "x", net.trained(1, CHANNELS, 12)), 12, 2),
    "'globalmaxpool0' needs the whole signal.*\n.*--inputs": lambda net: (net.add("GlobalMaxPool", "x"), "steps", 2),
    "'conv1' makes one step in 6\n.*6, 12, 18": lambda net: (
        net.conv(net.conv("x", 2, stride=2), 2, stride=3),
        40,
        "2:4",
    ),
    "13 frames a call, and the window has 12": lambda net: (net.conv("x", 3), 12, "2:13"),
    "no input has several steps on axis 3": lambda net: (net.conv("x", 3), 12, 3),
    "like 1 or 1:4, not '2:0'": lambda net: (net.conv("x", 3), 12, "2:0"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_stream_is_refused(message, tmp_path):
    y, length, stream = REFUSED[message](net := Net())
    with pytest.raises(tensorferry.TensorferryError, match=message):
        tensorferry.convert(net.save(tmp_path / "source.onnx", length, y), tmp_path / "net.c", stream=stream)
    assert not (tmp_path / "net.c").exists()


@pytest.mark.parametrize("pads", [(0, 0), (2, 0)])
def test_the_check_catches_a_ring_that_is_read_a_step_late(pads, tmp_path, monkeypatch):
    slide = Timing._slide

    def late(timing, node, how):
        slide(timing, node, how)
        for key, steps in timing.reads.items():
            timing.reads[key] = range(steps.start - 1, steps.stop - 1)

    monkeypatch.setattr(Timing, "_slide", late)
    net = Net()
    y = net.add("Softmax", net.add("Mul", net.dense(net.conv("x", 3, pads), CHANNELS * (8 + pads[0])), np.float32(1e4)))
    with pytest.raises(tensorferry.VerificationError, match="the streamed model does not compute"):
        tensorferry.convert(net.save(tmp_path / "source.onnx", 10, y), tmp_path / "net.onnx", stream=2)


def test_the_command_takes_the_sources_axis_whatever_the_layout(tmp_path):
    net = Net()
    source = net.save(tmp_path / "source.onnx", (1, 2, 9, 5), net.add("Conv", "x", net.trained(3, 2, 3, 3)))
    summary = command("convert", source, tmp_path / "net.tflite", "--stream", "2:3", "--layout", "nhwc", "--json").json
    assert (summary["inputs"][0]["shape"], summary["outputs"][0]["shape"]) == ([1, 3, 5, 2], [1, 3, 3, 3])
    assert summary["stream"]["outputs"] == [{"name": "conv0_0", "axis": 2, "delay": 0}]


def with_first_state_as_input(path, name):
    model = onnx.load(path)
    (gru,) = (node for node in model.graph.node if node.op_type == "GRU")
    gru.input.extend(["", name])
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, CHANNELS]))
    onnx.save(model, changed := path.with_name("changed.onnx"))
    return changed


def test_a_recurrent_layers_own_state_joins_the_stream(tmp_path):
    net = Net()
    y, last = net.recurrent(net.conv("x", 3), "GRU")
    source = with_first_state_as_input(net.save(tmp_path / "source.onnx", 20, y, last), "h")
    with pytest.raises(tensorferry.UnsupportedError, match="--state or --constant"):
        tensorferry.convert(source, tmp_path / "net.c", stream=2)
    conversion = tensorferry.convert(source, tmp_path / "net.c", stream=2, state={"h": last})
    assert_gives_the_whole_signal(net.save(tmp_path / "endless.onnx", "steps", y), conversion)


def test_a_streamed_model_does_not_stream_again(tmp_path):
    net = Net()
    tensorferry.convert(net.save(tmp_path / "source.onnx", 9, net.conv("x", 3)), tmp_path / "net.tflite", stream="2:2")
    with pytest.raises(tensorferry.UnsupportedError, match="so it streams already"):
        tensorferry.convert(tmp_path / "net.tflite", tmp_path / "net.c", stream=2)


def test_an_output_that_lies_in_a_ring_outlasts_the_rings_move(tmp_path):
    net = Net()
    y = net.add("Tanh", "x")
    source = net.save(tmp_path / "source.onnx", (1, 9, CHANNELS), net.add("Slice", y, [0], [-2], [1]))
    conversion = tensorferry.convert(source, tmp_path / "net.c", stream=1)
    assert_gives_each_window(source, conversion, 9, (1, None, CHANNELS))


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_a_delayed_recurrent_layer_in_c_has_integer_state_that_is_rounded_once(op, tmp_path):
    net = Net()
    y = net.recurrent(net.conv(net.conv("x", 3, (1, 1)), 3, (1, 1)), op)[0]
    options = {"quantize": "int8", "io_type": "int8", "calibration": noise(10, CHANNELS, 30)}
    source = net.save(tmp_path / "source.onnx", 30, y)
    graph = tensorferry.convert(source, tmp_path / "net.c", stream="2:2", **options).graph
    assert not [value for value in graph.values if value.stored_dtype.kind == "f" and not value.is_constant]
    assert "Requantize" not in ops(graph)
    (layer,) = (node for node in graph.nodes if node.op == op)
    assert {first.stored_dtype.name for first in layer.arguments[5:7]} == {"int16"}


def test_windows_shorter_than_the_warm_up_calibrate_a_full_state(tmp_path):
    net = Net()
    y = net.add("GlobalAveragePool", net.add("Sigmoid", net.recurrent(net.conv("x", 17, (0, 16)), "RNN")[0]))
    source, signal = net.save(tmp_path / "source.onnx", 20, y), noise(1, CHANNELS, 100, seed=2)
    conversion = tensorferry.convert(
        source, tmp_path / "net.onnx", stream="2:4", quantize="int8", calibration=noise(30, CHANNELS, 20)
    )
    exact = tensorferry.convert(source, tmp_path / "float.onnx", stream="2:4")
    got, expected = (np.array(run_stream(each, signal))[10:] for each in (conversion, exact))
    np.testing.assert_allclose(got, expected, atol=0.02)
