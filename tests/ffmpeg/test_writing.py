import shlex
import subprocess

import numpy as np
import pytest

import tensorferry
from tensorferry.errors import UnsupportedError
from tensorferry.formats.ffmpeg.container import read_net
from tensorferry.ir import Quantization, Value

from support import assert_close, command, evaluate, graph_of, normal
from support.ffmpeg import need_ffmpeg, run_ffmpeg

OPEN = (1, 1, "height", "width")
SLOPES = normal(4, 1, 1)


@pytest.fixture
def path(tmp_path):
    need_ffmpeg()
    return tmp_path / "net.model"


def around(middle):
    """`middle` on four channels, in a model from gray to gray."""

    def model(b, x):
        y = middle(b, b.Conv(x, normal(4, 1, 3, 3) / 3, normal(4), pads=(1, 1, 1, 1)))
        return b.Conv(y, normal(1, y.size(1), 1, 1))

    return model


def check(path, model, shape=OPEN, size=(11, 14), **options):
    graph = graph_of(model, shape)
    conversion = tensorferry.save(graph, path, verify=False, **options)
    x = normal(1, 1, *size)
    (expected,) = evaluate(graph, [x])
    frame = x.transpose(0, 2, 3, 1)
    (read_back,) = evaluate(tensorferry.load(path), [frame])
    assert_close([read_back], [expected.transpose(0, 2, 3, 1)])
    if not options:
        assert_close([run_ffmpeg(path, frame)], [expected.reshape(-1)])
    return conversion


def espcn(b, x):
    x = b.Tanh(b.Conv(x, normal(6, 1, 5, 5) / 5, normal(6), pads=(2, 2, 2, 2)))
    return b.Sigmoid(b.DepthToSpace(b.Conv(x, normal(4, 6, 3, 3) / 7, pads=(1, 1, 1, 1)), blocksize=2, mode="CRD"))


def resize(**attrs):
    return lambda b, x: b.Resize(x, None, np.float32([1, 1, 3, 3]), **attrs)


CHAINS = {
    "prelu": lambda b, x: b.PRelu(x, SLOPES),
    "leaky": lambda b, x: b.LeakyRelu(x, alpha=0.1),
    "native leaky": lambda b, x: b.LeakyRelu(x, alpha=0.2),
    "relu6": lambda b, x: b.Clip(x, 0.0, 1.5),
    "sigmoid twice": lambda b, x: b.Sigmoid(b.Sigmoid(x)),
    "scale after an activation": lambda b, x: b.Relu(b.Add(b.Mul(b.Tanh(x), SLOPES), 0.3)),
    "batch norm": lambda b, x: b.Relu(b.BatchNormalization(b.Relu(x), *normal(3, 4), np.ones(4, np.float32))),
    "depthwise": lambda b, x: b.Conv(x, normal(8, 1, 3, 3), group=4, pads=(1, 1, 1, 1)),
    "even and flat": lambda b, x: b.Conv(x, normal(2, 4, 2, 4), auto_pad="SAME_UPPER"),
    "edge pad": lambda b, x: b.Conv(b.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], mode="edge"), normal(2, 4, 5, 5)),
    "pixel shuffle": lambda b, x: b.DepthToSpace(b.Conv(b.Relu(x), normal(8, 4, 1, 1)), blocksize=2, mode="CRD"),
    "deconvolution": lambda b, x: b.ConvTranspose(x, normal(4, 2, 4, 4), strides=(2, 2), pads=(1, 1, 1, 1)),
    "nearest": resize(mode="nearest"),
    "bilinear": resize(mode="linear"),
    "legacy bilinear": resize(mode="linear", coordinate_transformation_mode="asymmetric"),
    "bicubic": resize(mode="cubic"),
    "dense": lambda b, x: b.to_channels_first(b.Relu(b.Dense(b.to_channels_last(x), normal(3, 4), normal(3)))),
}
OTHERS = {
    "skip": lambda b, x: b.Relu(b.Add(x, b.Tanh(x))),
    "concat": lambda b, x: b.Concat(x, b.Sin(x), b.Abs(x), axis=1),
    "split": lambda b, x: b.Max(*b.split(x, [2, 2], 1)),
    "gate of one channel": lambda b, x: b.Mul(x, b.Sigmoid(b.ReduceMean(x, [1]))),
    "bound for each channel": lambda b, x: b.Min(x, SLOPES),
    "scalars": lambda b, x: b.Div(2.0, b.Sub(-3.0, b.Exp(b.Neg(b.Abs(x))))),
    "activations": lambda b, x: b.Elu(b.HardSwish(b.Swish(x))),
    "shuffle": lambda b, x: b.ChannelShuffle(b.Abs(x), axis=1, groups=2),
    "crop": lambda b, x: b.slice(b.Abs(x), {2: slice(1, -2), 3: slice(3, None)}),
    "every other pixel": lambda b, x: b.slice(b.Abs(x), {2: slice(1, None, 2), 3: slice(0, None, 2)}),
    "zero pad": lambda b, x: b.Cos(b.pad(x, [(0, 0), (1, 0), (2, 1), (0, 3)])),
    "pad with a number": lambda b, x: b.pad(x, [(0, 0), (0, 0), (2, 1), (0, 3)], 1.5),
    "mirror": lambda b, x: b.pad(x, [(0, 0), (0, 0), (2, 1), (0, 3)], mode="reflect"),
    "uneven edge": lambda b, x: b.pad(x, [(0, 0), (0, 0), (2, 1), (0, 3)], mode="edge"),
    "average": lambda b, x: b.AveragePool(x, kernel_shape=(3, 3), strides=(2, 2), auto_pad="SAME_UPPER"),
    "flat average": lambda b, x: b.AveragePool(x, kernel_shape=(1, 4)),
    "average with zeros": lambda b, x: b.AveragePool(x, kernel_shape=(3, 3), pads=(1, 1, 1, 1), count_include_pad=1),
    "max pool": lambda b, x: b.MaxPool(x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)),
    "space to depth": lambda b, x: b.SpaceToDepth(b.slice(x, {2: slice(1, None)}), blocksize=2),
}


@pytest.mark.parametrize("name", {**CHAINS, **OTHERS})
def test_operators_run_in_ffmpeg_at_any_size(path, name):
    check(path, around({**CHAINS, **OTHERS}[name]))
    assert all(layer.attrs.get("mode") != "constant" for layer in read_net(path).layers)


@pytest.mark.parametrize("name", CHAINS)
def test_the_legacy_layout_holds_chains(path, name):
    check(path, around(CHAINS[name]), ffmpeg_legacy=True)
    assert {layer.op for layer in read_net(path).layers} <= {"conv2d", "depth_to_space"}


@pytest.mark.parametrize("seed", range(24))
def test_any_window(path, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, groups = rng.integers(1, 5, 2), int(rng.integers(1, 4)), int(rng.choice([1, 2, 4]))
    attrs = {"strides": (stride, stride), "pads": rng.integers(0, 3, 4).tolist()}

    def middle(b, x):
        if seed % 3 == 0:
            extra = rng.integers(0, stride, 2).tolist()
            return b.ConvTranspose(x, normal(4, 2, *kernel), normal(2), output_padding=extra, **attrs)
        dilations = rng.integers(1, 3, 2).tolist()
        return b.Relu(b.Conv(x, normal(4, 4 // groups, *kernel), normal(4), group=groups, dilations=dilations, **attrs))

    check(path, around(middle), OPEN if seed % 2 else (1, 1, 11, 14))


def test_halves_round_to_even(path):
    x = np.float32([-2.5, -1.5, -0.5, -0.4, 0.49999997, 0.5, 1.5, 2.5, 2.6, 8388609]).reshape(1, 2, 5, 1)
    tensorferry.save(graph_of(lambda b, x: b.Round(x), x.shape), path)
    np.testing.assert_array_equal(run_ffmpeg(path, x), np.rint(x).reshape(-1))


def test_summary(path):
    summary = tensorferry.save(graph_of(espcn, ("batch", 1, "height", "width")), path).to_json()
    assert summary["inputs"] == [
        {"name": "x", "shape": [1, None, None, 1], "dtype": "float32", "source_name": "x0", "perm": [0, 2, 3, 1]}
    ]
    assert (summary["outputs"][0]["name"], summary["outputs"][0]["source_name"]) == ("y", "y0")
    assert summary["verification"]["target_runtime"].startswith("ffmpeg")
    assert summary["ffmpeg"]["releases"] == "4.3 to 6.0"
    assert any("NHWC" in note for note in summary["notes"])
    assert [layer.op for layer in read_net(path).layers] == ["conv2d", "conv2d", "depth_to_space"]


def test_a_fixed_size_opens_unless_there_are_strides(path):
    tensorferry.save(graph_of(espcn, (1, 1, 6, 6)), path)
    assert run_ffmpeg(path, normal(1, 9, 7, 1)).size == 18 * 14
    strided = around(lambda b, x: b.Conv(x, normal(2, 4, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"))
    assert "scale=14:12" in str(check(path, strided, (1, 1, 12, 14), (12, 14)))
    with pytest.raises(UnsupportedError, match="--inputs"):
        tensorferry.save(graph_of(strided, OPEN), path)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_three_channels_are_checked_in_ffmpeg(path, is_legacy):
    graph = graph_of(lambda b, x: b.Sigmoid(b.Conv(x, normal(3, 3, 3, 3) / 3, normal(3))), (1, 3, "h", "w"))
    verification = tensorferry.save(graph, path, ffmpeg_legacy=is_legacy).verification
    assert verification.target_runtime.startswith("ffmpeg") and verification.error < 1e-5
    if not is_legacy:
        frame = np.random.default_rng(0).integers(0, 256, (1, 10, 18, 3), np.uint8)
        (expected,) = evaluate(graph, [frame.transpose(0, 3, 1, 2) / np.float32(255)])
        assert np.abs(run_ffmpeg(path, frame, "rgb24") - 255 * expected.transpose(0, 2, 3, 1).reshape(-1)).max() < 0.6


def test_without_ffmpeg_the_file_is_read_back(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    verification = tensorferry.save(graph_of(espcn, ("batch", 1, "h", "w")), tmp_path / "net.model").verification
    assert (verification.status, verification.target_runtime) == ("passed", None)


def test_quantized_weights_become_floats(path):
    w = Value.constant(np.arange(9, dtype=np.int8).reshape(1, 1, 3, 3), quant=Quantization(0.1, 2, np.int8))
    check(path, lambda b, x: b.Conv(x, w))


def clip(path):
    source = ["-f", "lavfi", "-i", "testsrc2=size=64x48:rate=5:duration=1", "-pix_fmt", "yuv420p"]
    subprocess.run(["ffmpeg", "-v", "error", *source, path], check=True, stdin=subprocess.DEVNULL)
    return path


def lumas(video, height, width, *filters):
    raw = ["-f", "rawvideo", "-pix_fmt", "yuv420p", "-"]
    done = subprocess.run(
        ["ffmpeg", "-v", "error", "-i", video.name, *filters, *raw], cwd=video.parent, capture_output=True, check=True
    )
    return np.frombuffer(done.stdout, np.uint8).reshape(-1, height * 3 // 2, width)[:, :height]


def test_the_sr_filter_upscales_a_clip(path):
    graph, video = graph_of(espcn, ("batch", 1, "h", "w")), clip(path.with_name("clip.mp4"))
    tensorferry.save(graph, path)
    large = lumas(video, 96, 128, "-vf", "sr=dnn_backend=native:model=net.model")
    (expected,) = evaluate(graph, [lumas(video, 48, 64)[:, None] / np.float32(255)])
    assert len(large) == 5 and np.abs(large - 255 * expected[:, 0]).max() < 0.6


def test_the_printed_command_can_be_pasted(path):
    model = path.parent / "a:b, [it's] é;\\ $HOME" / "net=1.model"
    text = tensorferry.save(graph_of(espcn, OPEN), model).rows["run"]
    clip(path.with_name("input.mp4"))
    assert shlex.split(text)[0] == "ffmpeg"
    subprocess.run(text, shell=True, cwd=path.parent, check=True, stdin=subprocess.DEVNULL, capture_output=True)
    assert len(lumas(path.with_name("output.mp4"), 96, 128)) == 5


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (lambda b, x: b.Conv(x, normal(4, 1, 3, 3)), {}, "as many out as in"),
        (lambda b, x: [b.Abs(x), b.Neg(x)], {}, "one input and one output"),
        (lambda b, x: b.ReduceSum(x, [1], keepdims=0), {}, "images into images"),
        (around(lambda b, x: b.Sqrt(b.Abs(b.Log(x)))), {}, r"(?s)2 of .*Log.*Sqrt"),
        (around(lambda b, x: b.Mul(x, b.ReduceMean(x, [2, 3]))), {}, "broadcast"),
        (around(lambda b, x: b.Conv(x, normal(2, 4, 3, 3), strides=(1, 2))), {}, "strides must be equal"),
        (around(lambda b, x: b.requantize(x, Quantization(0.1, 0, np.int8))), {}, "quantized"),
        (around(OTHERS["skip"]), {"ffmpeg_legacy": True}, "Add.*FFmpeg 4.2"),
        (around(OTHERS["mirror"]), {"ffmpeg_legacy": True}, "Pad.*FFmpeg 4.2"),
    ],
)
def test_refusals(tmp_path, model, options, words):
    with pytest.raises(UnsupportedError, match=words):
        tensorferry.save(graph_of(model, OPEN), tmp_path / "net.model", **options)
    assert not list(tmp_path.iterdir())


def test_the_legacy_flag(tmp_path):
    tensorferry.save(graph_of(espcn, OPEN), tmp_path / "net.onnx")
    done = command("convert", tmp_path / "net.onnx", tmp_path / "net.model", "--ffmpeg-legacy")
    assert done.status == 0 and "sr=dnn_backend=native" in done.out
    assert (tmp_path / "net.model").read_bytes()[:8] == np.int32([3, 1]).tobytes()
