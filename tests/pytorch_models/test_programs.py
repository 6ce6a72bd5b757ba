"""What an exported program has beside its operators: state, branches, open sizes, names and quantization."""

import numpy as np
import pytest

import tensorferry

from support import assert_close, command, run_onnx, run_tflite, tflite_ops
from support.torch_models import assert_like_torch, converted, eager, exported, seeded, torch

nn, F, Dim = torch.nn, torch.nn.functional, torch.export.Dim


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pt2"


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.ones(1, 2, 6, 4))
        self.register_buffer("step", torch.zeros(1, dtype=torch.long), persistent=False)

    def forward(self, x):
        with torch.no_grad():
            self.keys[:, 1:].index_copy_(2, self.step, x)
            self.step += 1
        return self.keys.sum(2)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_mutated_buffer_is_state(path, decomposed):
    model, x = Cache(), seeded(1, 1, 1, 4)
    exported(path, model, x, decomposed=decomposed)
    report = tensorferry.convert(path, path.with_suffix(".tflite"), verify_with="torch").to_json()
    assert [entry["name"] for entry in report["state"]] == ["keys", "step"]
    assert report["verification"]["source_runtime"].startswith("PyTorch")
    expected = [eager(model, x) for _ in range(3)]
    assert_close(run_tflite(path.with_suffix(".tflite"), [x.numpy()], calls=3), expected[-1])


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_mutated_input_becomes_an_output(path, decomposed):
    def function(x, cache):
        cache[1] = x
        return x * 2

    x, cache = seeded(3), seeded(2, 3)
    got = converted(
        exported(path, function, x, cache, decomposed=decomposed), "onnx", [x, cache], verify=True, verify_with="torch"
    )
    assert_close(got, [x.numpy() * 2, torch.stack([cache[0], x]).numpy()])


def _unknown_in_place(x):
    y = x * 2
    y[0].lgamma_()
    return y


def _unknown_view(x):
    y = x * 2
    torch.hsplit(y, 2)[0].add_(1)
    return y


def _with_out(x):
    y = x * 2
    torch.sin(x[1], out=y[0])
    return y


@torch.library.custom_op("tests::double", mutates_args=["x"])
def _double(x: torch.Tensor) -> None:
    x.mul_(2)


def _custom(x):
    y = x + 1
    _double(y)
    return y


@pytest.mark.parametrize(
    ("function", "op"),
    [(_unknown_in_place, "lgamma_"), (_unknown_view, "hsplit"), (_with_out, "sin.out"), (_custom, "double")],
)
def test_a_write_that_is_not_understood_is_refused(path, function, op):
    with pytest.raises(tensorferry.UnsupportedError, match=op):
        tensorferry.load(exported(path, function, seeded(2, 4)))


@pytest.mark.parametrize("seed", range(8))
def test_random_writes_through_random_views(path, seed):
    views = [
        lambda t: t.transpose(0, -1),
        lambda t: t[1:] if len(t) > 1 else t,
        lambda t: t[..., ::2],
        lambda t: t.reshape(-1),
        lambda t: t[None],
        lambda t: t.contiguous(),
        lambda t: t[-1] if t.ndim > 1 else t,
        lambda t: t.chunk(2, -1)[-1],
        lambda t: t + 1,
    ]

    def function(x):
        random, tensors = np.random.default_rng(seed), [x * 1]
        for step in range(16):
            tensor = tensors[random.integers(len(tensors))]
            tensors.append(views[random.integers(len(views))](tensor) if step % 3 < 2 else tensor.mul_(0.5).add_(step))
        return [tensor * 1 for tensor in tensors]

    assert_like_torch(exported(path, function, seeded(4, 3, 5)), function, seeded(4, 3, 5), targets=["onnx"])


def test_cond_takes_the_branch_that_the_data_chooses(path):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: (x.sin(), x + 1), lambda x: (x.cos(), x * 2), (x,))

    exported(path, function, seeded(3))
    for x in (torch.ones(3), -torch.ones(3)):
        assert_like_torch(path, function, x)


OPEN = {
    "views": lambda x: [x.view(x.shape[0] * 2, -1), x.flatten(1), x.transpose(1, 2).reshape(x.shape[0], -1, 2)],
    "slices": lambda x: [x[:, :, 1:], x[:, :, -1], x[:, :, : x.shape[2] // 2], x.roll(1, 2), x.chunk(2, 1), x.flip(2)],
    "sizes as numbers": lambda x: [
        x / x.shape[2] ** 0.5,
        x + torch.arange(x.shape[3]),
        x.new_ones(x.shape[2:]).tril(),
        x.var(2),
    ],
    "growth": lambda x: [
        torch.cat([x, x[:, :, :1]], 2).repeat(1, 1, 2, 1),
        x.repeat_interleave(2, 1),
        F.pad(x, (0, x.shape[2])),
    ],
    "images": lambda x: [
        F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear"),
        F.interpolate(x, scale_factor=2),
        F.adaptive_avg_pool2d(x, 1),
        F.group_norm(x, 2),
    ],
    "attention": lambda x: F.scaled_dot_product_attention(
        x, x[:, :2], x[:, 2:], is_causal=True, scale=0.5, enable_gqa=True
    ),
    "writes": lambda x: [
        x.clone()[:, :, 1:].mul_(2),
        torch.slice_scatter(x, x[:, :, :1] * 0, 2, -1),
        x[torch.arange(x.shape[0]), 1, -1],
    ],
}


@pytest.mark.parametrize("name", OPEN)
def test_open_sizes_stay_open(path, name):
    exported(path, OPEN[name], seeded(2, 4, 8, 6), open_axes=[dict.fromkeys((0, 2, 3), Dim.AUTO)])
    tensorferry.convert(path, path.with_suffix(".tflite"), verify_with="torch")
    assert_like_torch(path, OPEN[name], seeded(3, 4, 7, 10))
    x = seeded(3, 4, 10, 12)
    assert_close(converted(path, "tflite", [x], inputs="3x4x10x12"), eager(OPEN[name], x))


def test_sizes_that_the_export_ruled_out_are_refused(path):
    def function(x, y):
        return torch.cat([x, y]) * (2 if x.shape[0] % 3 == 1 else 3)

    exported(path, function, seeded(4, 2), seeded(4, 2), open_axes=[{0: Dim.AUTO}] * 2)
    assert "% 3" in " ".join(tensorferry.load(path).notes)
    assert not tensorferry.load(path, inputs="inputs_0=7x2,inputs_1=3x2").notes
    for inputs, reason in (("inputs_0=6x2", "not exported for these sizes"), ("inputs_0=4x3", "cannot be 4x3")):
        with pytest.raises(tensorferry.TensorferryError, match=reason):
            tensorferry.load(path, inputs=inputs)


def test_a_derived_size_follows_the_one_that_is_fixed(path):
    length = Dim("length", max=50)
    exported(path, lambda x, y: x.repeat(2) + y, seeded(4), seeded(8), open_axes=[{0: length}, {0: 2 * length}])
    assert tensorferry.convert(path, path.with_suffix(".onnx")).verification.status == "passed"
    assert [x.shape for x in tensorferry.load(path, inputs={"inputs_1": (6,)}).inputs] == [(3,), (6,)]
    for size in (7, 102):
        with pytest.raises(tensorferry.TensorferryError, match="exported"):
            tensorferry.load(path, inputs={"inputs_1": (size,)})


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.Dropout(inplace=True), nn.Dropout1d(), nn.BatchNorm1d(3), nn.RReLU()], ids=str
)
def test_training_mode_is_refused(path, layer, decomposed):
    exported(path, nn.Sequential(nn.Tanh(), layer), seeded(2, 3, 4), decomposed=decomposed)
    with pytest.raises(tensorferry.UnsupportedError, match=r"(?s)training mode.*model\.eval\(\)"):
        tensorferry.load(path)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(x + self.act(self.norm(self.conv(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Sequential(Block(), Block()), nn.Linear(4, 3)

    def forward(self, image):
        return self.head(self.features(image).mean((2, 3)))


@pytest.mark.parametrize("form", ["pt2", "onnx", "older onnx"])
def test_layers_are_named_after_their_modules(path, form):
    model, x = Net().eval(), seeded(1, 4, 6, 6)
    source = exported(path, model, x) if form == "pt2" else path.with_name("source.onnx")
    if form != "pt2":
        torch.onnx.export(model, (x,), source, dynamo=form == "onnx", optimize=False, verbose=False)
    assert {"features.0.conv", "features.1.conv", "head"} <= {node.name for node in tensorferry.load(source).nodes}
    assert_close(converted(source, "tflite", [x], outputs="features.0"), eager(model.features[0], x))
    result, calibration = path.with_suffix(".tflite"), seeded(16, 4, 6, 6).numpy()
    for kept, count in (("features.1.conv", 1), ("features", 2)):
        graph = tensorferry.convert(source, result, quantize="int8", calibration=calibration, keep_float=[kept]).graph
        assert sum(node.op == "Conv2D" and not node.inputs[1].quant for node in graph.nodes) == count


def test_a_module_and_a_program_are_checked_against_torch(tmp_path):
    model, x, result = Net().eval(), seeded(1, 4, 6, 6), tmp_path / "net.onnx"
    for source, options in (
        (model, {"example_inputs": (x,)}),
        (model, {"example_inputs": {"image": x}}),
        (torch.export.export(model, (x,)), {}),
    ):
        conversion = tensorferry.convert(source, result, **options)
        assert conversion.verification.source_runtime.startswith("PyTorch")
        assert_close(run_onnx(result, [x.numpy()]), eager(model, x))
        assert tensorferry.load(source, **options).inputs[0].name == "image"
    cut = tensorferry.convert(model, result, example_inputs=x, inputs="features.0", outputs="features.1.conv")
    assert cut.verification.source_runtime.startswith("PyTorch")
    with pytest.raises(tensorferry.UsageError, match="example_inputs"):
        tensorferry.load(model)


def test_torch_finds_a_wrong_reader(path, monkeypatch):
    from tensorferry.formats.pytorch.reads import reads

    monkeypatch.setitem(reads._entries, "aten.silu", reads._entries["aten.hardswish"])
    exported(path, nn.Sequential(nn.Linear(4, 4), nn.SiLU()), seeded(2, 4))
    finished = command("convert", path, path.with_suffix(".onnx"), "--verify-with", "torch")
    assert finished.status == 3 and "PyTorch reader" in finished.err


def test_a_translation_is_held_to_the_recorded_shape(path, monkeypatch):
    from tensorferry.formats.pytorch.reads import reads

    monkeypatch.setitem(reads._entries, "aten.t", reads._entries["aten.alias"])
    with pytest.raises(tensorferry.UnsupportedError, match="PyTorch gave float32 4x2"):
        tensorferry.load(exported(path, torch.t, seeded(2, 4)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_floats(tmp_path, dtype):
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()).to(dtype)
    for name in ("net.onnx", "net.tflite"):
        conversion = tensorferry.convert(model, tmp_path / name, example_inputs=seeded(2, 8).to(dtype))
        assert conversion.verification.status == "passed"


def test_pt2e_keeps_its_scales(path):
    import torch.ao.quantization.fx._decomposed

    q = torch.ops.quantized_decomposed
    weights, scales = (seeded(3, 2, 3, 3) * 40).to(torch.int8), torch.tensor([0.01, 0.02, 0.005])

    def rounded(x, scale, zero_point):
        settings = scale, zero_point, -128, 127, torch.int8
        return q.dequantize_per_tensor(q.quantize_per_tensor(x, *settings), *settings)

    def function(x):
        w = q.dequantize_per_channel(weights, scales, torch.zeros(3, dtype=torch.long), 0, -127, 127, torch.int8)
        return rounded(F.conv2d(rounded(x, 0.03125, 3), w, scales * 50).relu(), 0.0625, -128)

    x = seeded(1, 2, 6, 6)
    exported(path, function, x)
    graph = tensorferry.convert(path, path.with_suffix(".tflite"), verify_with="torch", layout="nhwc").graph
    assert tflite_ops(path.with_suffix(".tflite")) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    conv = graph.nodes[1]
    assert (conv.inputs[0].quant, conv.output.quant) == (
        tensorferry.Quantization(0.03125, 3, "int8"),
        tensorferry.Quantization(0.0625, -128, "int8"),
    )
    assert conv.name in ("conv2d", "relu")
    assert np.array_equal(conv.inputs[1].quant.scale, scales)
    assert np.abs(converted(path, "onnx", [x])[0] - eager(function, x)[0]).max() <= 0.0626


def test_other_quantized_forms(path):
    import torch.ao.quantization.fx._decomposed

    q = torch.ops.quantized_decomposed
    weights, scales = (seeded(3, 8) * 3).to(torch.int8).clamp(-8, 7), seeded(3, 2).abs()

    def function(x):
        dynamic = *q.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8), -128, 127, torch.int8
        return [
            q.dequantize_per_tensor.tensor(q.quantize_per_tensor.tensor(x, *dynamic), *dynamic),
            F.linear(x, q.dequantize_per_channel_group(weights, scales, None, -8, 7, torch.int8, 4, torch.float32)),
            torch.fake_quantize_per_tensor_affine(x, 0.013, 60, 0, 127),
            torch.fake_quantize_per_channel_affine(x, scales[0], torch.zeros(2, dtype=torch.int32), 0, -127, 127),
        ]

    assert_like_torch(exported(path, function, seeded(2, 8)), function, seeded(2, 8))


@torch.library.custom_op("torchvision::nms", mutates_args=[])
def _nms(boxes: torch.Tensor, scores: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """Stands in for torchvision's, under its name."""
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    for place in scores.argsort(descending=True).tolist():
        shared = (boxes[kept, 2:].minimum(boxes[place, 2:]) - boxes[kept, :2].maximum(boxes[place, :2])).relu().prod(1)
        kept += [] if (shared / (areas[kept] + areas[place] - shared) > iou_threshold).any() else [place]
    return torch.tensor(kept)


@_nms.register_fake
def _(boxes, scores, iou_threshold):
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)


def test_non_max_suppression(path):
    def function(corners, scores):
        boxes = torch.cat([corners, corners + 2], 1)
        return boxes[_nms(boxes, scores, 0.3)]

    inputs = seeded(20, 2), seeded(20)
    kept, written = function(*inputs).numpy(), path.with_suffix(".onnx")
    assert 1 < len(kept) < 15
    tensorferry.convert(exported(path, function, *inputs), written)
    expected = [np.pad(kept, [(0, 20 - len(kept)), (0, 0)]), np.int32([len(kept)])]
    assert_close(run_onnx(written, [x.numpy() for x in inputs]), expected)


class Namesakes(nn.Module):
    """Its buffers and modules are called what nodes and inputs are."""

    def __init__(self):
        super().__init__()
        self.sub, self.relu_1 = nn.Tanh(), nn.Sigmoid()
        for seed, name in enumerate(("mean", "x", "add_1")):
            self.register_buffer(name, seeded(4, seed=seed))

    def forward(self, x):
        y = self.sub(x - self.mean) * x.mean(0) + self.x
        return self.relu_1(y.relu()) * y.neg().relu() + self.add_1, x, self.mean


def test_equal_names_stand_for_different_tensors(path):
    assert_like_torch(exported(path, Namesakes(), seeded(3, 4)), Namesakes(), seeded(3, 4))
    tensorferry.convert(path, path.with_suffix(".onnx"), verify_with="torch")


def test_a_range_of_open_length_may_count_from_the_end(path):
    def function(x):
        return x[torch.arange(x.shape[0]), torch.arange(-x.shape[0], 0)]

    assert_like_torch(exported(path, function, seeded(3, 9), open_axes=[{0: Dim.AUTO}]), function, seeded(4, 9))


class Sequence(nn.Module):
    def forward(self, results):
        return results[0]


@pytest.mark.parametrize(
    ("operator", "options"), [("WHILE", {}), ("UNIDIRECTIONAL_SEQUENCE_LSTM", {"fused_lstm": True})]
)
def test_long_stacked_lstms_stay_whole_in_tflite(path, operator, options):
    model, x = nn.Sequential(nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), Sequence()), seeded(2, 33, 3)
    exported(path, model, x)
    assert_close(converted(path, "tflite", [x], **options), eager(model, x))
    assert tflite_ops(path.with_suffix(".tflite")).count(operator) == 4
