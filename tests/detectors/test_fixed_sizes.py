"""NonMaxSuppression and the indexing that exporters put around it, against ONNX Runtime on the source."""

import numpy as np
import pytest

import tensorferry
from tensorferry.rewrite.fixed_sizes.padding import PADDING, pad_detections

from support import assert_close, command, evaluate, run_onnx
from support.detectors import ANCHORS, CLASSES, converted, corners, frames, onnx_head

FILTER = """
    best = ReduceMax<axes = [1], keepdims = 0>(scores)
    kinds = ArgMax<axis = 1, keepdims = 0>(scores)
    half = Constant<value = float {0.5}>()
    mask = Greater(best, half)
    found = NonZero(mask)
    rows = Transpose(found)
    b = GatherND(boxes, rows)
    s = GatherND(best, rows)
    again = NonZero(mask)
    same_rows = Transpose(again)
    k = GatherND(kinds, same_rows)
"""
SUPPRESS = """
    batch = Unsqueeze({boxes}, zero)
    axes = Constant<value = int64[2] {{0, 1}}>()
    merits = Unsqueeze(s, axes)
    triples = NonMaxSuppression(batch, merits, far, overlap)
    column = Gather<axis = 1>(triples, two)
    {result} = Squeeze(column, one)
"""
TAKE = """
    limit = Constant<value = int64[1] {6}>()
    top = Slice(keep, zero, limit, zero)
    y = Gather(b, top)
    z = Gather(s, top)
    labels = Gather(k, top)
"""
LISTS = "float[n, 4] y, float[n] z, int64[n] labels"
TORCHVISION = LISTS, FILTER + SUPPRESS.format(boxes="b", result="keep") + TAKE
BATCHED = (
    LISTS,
    FILTER
    + """
    size = Size(b)
    none = Constant<value = int64 {0}>()
    is_empty = Equal(size, none)
    keep = If(is_empty) <
        then_branch = empty () => (int64[0] nothing) { nothing = Constant<value = int64[0] {}>() },
        else_branch = full () => (int64[m] kept) {
            largest = ReduceMax<keepdims = 0>(b)
            span = Add(largest, half)
            numbers = Cast<to = 1>(k)
            offsets = Mul(numbers, span)
            shifts = Unsqueeze(offsets, one)
            apart = Add(b, shifts)
    """
    + SUPPRESS.format(boxes="apart", result="kept")
    + "}>"
    + TAKE,
)
ULTRALYTICS = (
    "float[1, 6, 4] table",
    TORCHVISION[1]
    + """
    shape = Shape(y)
    count = Gather(shape, zero)
    spare = Sub(limit, count)
    width = Gather(shape, one)
    after = Mul(spare, width)
    pads = Concat<axis = 0>(zero, after)
    rest = Constant<value = int64[1] {-1}>()
    flat = Reshape(y, rest)
    longer = Pad(flat, pads)
    sizes = Constant<value = int64[3] {1, 6, 4}>()
    table = Reshape(longer, sizes)
    """,
)
TF2ONNX = (
    "float[5, 4] y, int32 valid",
    """
    s = ReduceMax<axes = [1], keepdims = 0>(scores)
    most = Constant<value = int64[1] {5}>()
    least = Constant<value = float[1] {0.5}>()
    """
    + SUPPRESS.format(boxes="boxes", result="keep").replace("far, overlap", "most, overlap, least")
    + """
    shape = Shape(keep)
    spare = Sub(most, shape)
    real = Cast<to = 1>(spare)
    positive = Relu(real)
    after = Cast<to = 7>(positive)
    pads = Concat<axis = 0>(zero, after)
    padded = Pad(keep, pads)
    y = Gather(boxes, padded)
    count = ReduceSum<keepdims = 0>(shape)
    valid = Cast<to = 6>(count)
    """,
)
EACH_CLASS = (
    "float[n, 6] table",
    """
    batch = Unsqueeze(boxes, zero)
    by_class = Transpose(scores)
    merits = Unsqueeze(by_class, zero)
    least = Constant<value = float[1] {0.5}>()
    triples = NonMaxSuppression<center_point_box = 1>(batch, merits, three, overlap, least)
    s = GatherND(merits, triples)
    shape = Shape(s)
    most = Constant<value = int64[1] {7}>()
    k = Min(shape, most)
    best, order = TopK(s, k)
    sorted = Gather(triples, order)
    image, kind, anchor = Split<axis = 1>(sorted)
    y = GatherND(boxes, anchor)
    z = Unsqueeze(best, one)
    label = Cast<to = 1>(kind)
    table = Concat<axis = 1>(y, z, label)
    """,
)
JOINED = (
    "float[n, 4] y, int64[m, 2] pairs, float[1, 4] last",
    TORCHVISION[1].replace("y = ", "kept = ")
    + """
    low = Less(best, half)
    others = Compress<axis = 0>(boxes, low)
    joined = Concat<axis = 0>(kept, others, boxes)
    back = Constant<value = int64[1] {-1}>()
    y = Slice(joined, one, back, zero)
    last = Gather(y, back)
    high = Greater(scores, half)
    cells = NonZero(high)
    pairs = Transpose(cells)
    """,
)
SCATTERED = (
    f"float[{CLASSES}, 3, 4] grouped, float[{CLASSES}] counts",
    EACH_CLASS[1]
    + f"""
    own = Gather<axis = 1>(triples, one)
    kinds = Squeeze(own, one)
    depth = Constant<value = int64 {{{CLASSES}}}>()
    values = Constant<value = float[2] {{0, 1}}>()
    hot = OneHot<axis = 1>(kinds, depth, values)
    counts = ReduceSum<keepdims = 0>(hot, zero)
    down = Constant<value = int64 {{0}}>()
    earlier = CumSum<exclusive = 1>(hot, down)
    real_rank = GatherElements<axis = 1>(earlier, own)
    rank = Cast<to = 7>(real_rank)
    places = Concat<axis = 1>(own, rank)
    anchors = Gather<axis = 1>(triples, two)
    kept = GatherND(boxes, anchors)
    sizes = Constant<value = int64[3] {{{CLASSES}, 3, 4}}>()
    empty = ConstantOfShape(sizes)
    grouped = ScatterND(empty, places, kept)
    """,
)


def assert_padded(source, run, counted):
    """`counted` has, for each count, the place of the output that it is of."""
    boxes = corners(ANCHORS)
    boxes[3, 2:] = boxes[3, :2]
    for scores in frames():
        inputs = [boxes, scores[0]]
        expected, got = run_onnx(source, inputs), run(inputs)
        widths = [
            [(0, most - size) for most, size in zip(z.shape, y.shape, strict=True)]
            for y, z in zip(expected, got, strict=False)
        ]
        padded = [np.pad(y, own) if own else y for y, own in zip(expected, widths, strict=True)]
        assert_close(got, [*padded, *(np.int32([len(expected[place])]) for place in counted)])


HEADS = {
    "torchvision": (TORCHVISION, [0]),
    "batched": (BATCHED, [0]),
    "ultralytics": (ULTRALYTICS, []),
    "tf2onnx": (TF2ONNX, []),
    "each class": (EACH_CLASS, [0]),
    "joined": (JOINED, [0, 1]),
    "scattered": (SCATTERED, []),
}


@pytest.mark.parametrize(("name", "target"), [*((name, "tflite") for name in HEADS), ("batched", "c")])
def test_results_are_padded_and_counted(tmp_path, name, target):
    head, counted = HEADS[name]
    source = onnx_head(tmp_path, *head)
    run, done = converted(source, tmp_path, target)
    assert all(value.is_static for value in done.graph.values)
    assert_padded(source, run, counted)


@pytest.mark.parametrize("head", [TORCHVISION, BATCHED])
def test_suppression_stops_at_what_is_taken(tmp_path, head):
    source = onnx_head(tmp_path, *head)
    graph = pad_detections(tensorferry.load(source))
    assert [node.attrs["total"] for node in graph.nodes if node.op == "SelectBoxes"] == [6]
    assert_padded(
        source, lambda inputs: evaluate(graph, inputs), [place for place, _ in graph.metadata[PADDING].counted]
    )


@pytest.mark.parametrize("flags", [["net.onnx"], ["net.tflite", "--skip-rule", "pad_detections"]])
def test_open_sizes_can_stay(tmp_path, flags):
    done = command("convert", onnx_head(tmp_path, *TORCHVISION), tmp_path / flags[0], *flags[1:], "--json").json
    assert [item["shape"] for item in done["outputs"]] == [[None, 4], [None], [None]]


def test_what_cannot_be_padded_is_named(tmp_path):
    source = onnx_head(tmp_path, "float[n, 4] shares", TORCHVISION[1] + "[mix] shares = Softmax<axis = 0>(y)")
    assert "Softmax 'mix': it runs along an axis of open size" in command("convert", source, tmp_path / "net.c").err
    assert "keep their open size" in command("convert", source, tmp_path / "net.tflite", "--no-verify").out


def test_a_quantized_source_is_padded_too(tmp_path):
    rounding = "q = QuantizeLinear(scores, step)\n rounded = DequantizeLinear(q, step)"
    source = onnx_head(tmp_path, LISTS, rounding + BATCHED[1].replace("(scores", "(rounded"), step=np.float32(1 / 128))
    assert_padded(source, converted(source, tmp_path, "tflite")[0], [0])
