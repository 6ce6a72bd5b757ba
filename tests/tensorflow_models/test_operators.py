"""Each operator, built in TensorFlow, must give its result as read, in ONNX Runtime, and written back."""

import inspect

import numpy as np
import pytest

from tensorferry.formats.tensorflow.functions import RESULT_NAMES
from tensorferry.formats.tensorflow.reads import reads

from support import normal
from support.tensorflow_models import check, tensorflow

tf = tensorflow()
raw = tf.raw_ops

X, Y, ROW, IMAGE = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(4), normal(2, 7, 6, 4)
WHOLE, DIVISOR = (X * 9).astype(np.int32), np.array([3, -2, 5, -7], np.int32)
HOLES = np.where(X > 0.3, 0, Y)

UNARY = {
    "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Identity Inv Neg OnesLike Reciprocal Relu Relu6": X * 3,
    "Rint Round Selu Sigmoid Sign Sin Sinh Snapshot Softplus Softsign Square StopGradient Tanh ZerosLike": X * 3,
    "L2Loss LeakyRelu LogSoftmax Rank Shape Size Softmax Squeeze MatrixDiag MatrixDiagPart": X,
    "Acos Asin Atanh Tan": np.tanh(X) * 0.9,
    "Acosh Log Log1p Rsqrt Sqrt": np.abs(X) + 1,
    "IsFinite IsInf IsNan": np.array([0, np.inf, -np.inf, np.nan, 3e38], np.float32),
    "Rint Round": np.arange(-5, 5, dtype=np.float32) / 2,
    "Abs Invert Neg Relu Sign Square Where": WHOLE,
    "LogicalNot Where": X > 0,
}
BINARY = {
    "Add AddV2 Atan2 Div FloorDiv FloorMod Maximum Minimum Mod Mul RealDiv SquaredDifference Sub TruncateDiv": (X, ROW),
    "AddV2 Div FloorDiv FloorMod Maximum Mod Mul TruncateDiv TruncateMod": (WHOLE, DIVISOR),
    "BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual Less LessEqual NotEqual": (WHOLE, DIVISOR),
    "LogicalAnd LogicalOr Equal NotEqual": (X > 0, ROW > 0),
    "DivNoNan MulNoNan": (X, HOLES),
    "Pow Xdivy Xlog1py Xlogy": (np.abs(HOLES), np.abs(X)),
}


def call(name, *inputs, **attrs):
    function = getattr(raw, name)
    return function(**dict(zip(inspect.signature(function).parameters, inputs, strict=False)), **attrs)


@pytest.mark.parametrize("names", UNARY)
def test_unary(tmp_path, names):
    check(tmp_path, lambda x: [call(name, x) for name in names.split()], UNARY[names])


@pytest.mark.parametrize("names", BINARY)
def test_binary(tmp_path, names):
    check(tmp_path, lambda x, y: [call(name, x, y) for name in names.split()], *BINARY[names])


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm", "All", "Any"])
def test_reductions(tmp_path, name):
    choices = [(axes, keep) for axes in (-1, [0, 2], [0, 1, 2], np.zeros(0, np.int32)) for keep in (False, True)]
    choices = choices[:6] if name == "EuclideanNorm" else choices
    check(
        tmp_path,
        lambda x: [call(name, x, axes, keep_dims=keep) for axes, keep in choices],
        X > -1 if name[0] == "A" else X,
    )


def scans(x):
    flags = [{"exclusive": exclusive, "reverse": reverse} for exclusive in (False, True) for reverse in (False, True)]
    return [scan(x, axis, **chosen) for scan in (tf.cumsum, tf.math.cumprod) for axis in (1, -1) for chosen in flags]


def suppressions(boxes, scores):
    return [
        call("NonMaxSuppression", boxes, scores, 5),
        call("NonMaxSuppressionV2", boxes, scores, 9, 0.1),
        call("NonMaxSuppressionV3", boxes, scores, 9, 0.2, 0.0),
        call("NonMaxSuppressionV4", boxes, scores, 14, 0.2, 0.0, pad_to_max_output_size=True),
        call("NonMaxSuppressionV5", boxes, scores, 14, 0.2, 0.0, 0.0, pad_to_max_output_size=True),
    ]


def batch_norms(x):
    gain, offset, mean, variance = ROW, ROW[::-1], ROW * 2, np.abs(ROW)
    return [
        call("FusedBatchNorm", x, gain, offset, mean, variance, is_training=False)[0],
        call("FusedBatchNormV2", x, gain, offset, [], [], epsilon=0.01)[:3],
        call("FusedBatchNormV3", x, gain, offset, mean, variance, exponential_avg_factor=0.1)[0],
        call("FusedBatchNormV3", x[:, :4], gain, offset, mean, variance, data_format="NCHW", is_training=False)[0],
        call("FusedBatchNormV3", x[None], gain, offset, mean, variance, data_format="NDHWC", is_training=False)[0],
    ]


def lstm_blocks(x):
    weights = normal(2, 5), normal(2, 5, seed=1), normal(9, 20), *normal(3, 5), normal(20)
    steps = tf.transpose(x, (1, 0, 2))
    return [
        call("LSTMBlockCell", x[:, 0], *weights, use_peephole=True, cell_clip=0.5),
        call("BlockLSTM", np.int64(3), steps, *weights),
        call("BlockLSTMV2", np.int64(2), steps, *weights, use_peephole=True).h,
        call("GRUBlockCell", x[:, 0], weights[0], normal(9, 10), normal(9, 5), normal(10), normal(5)),
    ]


def dequantized(x):
    modes = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    stored = [tf.constant((WHOLE * 5 % 127).astype(kind.as_numpy_dtype), kind) for kind in (tf.quint8, tf.qint8)]
    return [x + call("Dequantize", weights, -1.3, 2.1, mode=mode) for weights in stored for mode in modes]


def list_operations(x):
    listed = raw.TensorListFromTensor(tensor=x, element_shape=[3, 4])
    shaped = {"element_shape": [3, 4], "element_dtype": tf.float32}
    longer = raw.TensorListResize(input_handle=raw.TensorListPushBack(input_handle=listed, tensor=x[0] * 2), size=4)
    scattered = raw.TensorListScatterV2(tensor=x, indices=[2, 0], element_shape=[3, 4], num_elements=3)
    return [
        raw.TensorListStack(input_handle=longer, **shaped),
        raw.TensorListLength(input_handle=longer),
        raw.TensorListGather(input_handle=scattered, indices=[2, 1], **shaped),
        raw.TensorListPopBack(input_handle=listed, **shaped).tensor,
        raw.TensorListGetItem(input_handle=listed, index=tf.cast(x[0, 0, 0] > 0, tf.int32), **shaped),
        raw.TensorListConcatV2(input_handle=listed, leading_dims=np.zeros(0, np.int64), **shaped),
    ]


PLACES = np.array([[1, 0], [0, 2], [1, 2]], np.int32)
BOXES = np.array([[0.1, 0.2, 0.9, 0.7], [-0.2, 0.8, 0.62, 0.1], [0, 0, 1, 1.3]], np.float32)
CASES = {
    "add_n": (lambda x, y: tf.add_n([x, y, x]), X, Y),
    "arg": (lambda x: [tf.argmax(x, 1), tf.argmin(x, -1, tf.int32), tf.argmax(x > 0, 0)], X),
    "band": (lambda x: [tf.linalg.band_part(x, *sides) for sides in ((-1, 0), (0, -1), (1, 1))], X),
    "batch_norm": (batch_norms, IMAGE),
    "bias": (lambda x: [tf.nn.bias_add(x, ROW), tf.nn.bias_add(x, ROW[:3], "NCHW")], X),
    "blocks": (lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 3)], IMAGE),
    "broadcast": (lambda x, y: tf.broadcast_to(y, tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))), X, ROW),
    "bucketize": (lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]), X),
    "cast": (lambda x: [tf.cast(x * 9, kind) for kind in (tf.int8, tf.int32, tf.int64, tf.bool, tf.float64)], HOLES),
    "clip": (lambda x, y: [call("ClipByValue", x, -0.5, 1.0), call("ClipByValue", x, y - 1, y)], X, Y),
    "concat": (lambda x, y: [tf.concat([x, y], -2), raw.Concat(concat_dim=0, values=[x, y])], X, Y),
    "crop": (
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes, [1, 0, 1], size, method, 7.0)
            for size, method in (((4, 3), "bilinear"), ((1, 4), "bilinear"), ((3, 4), "nearest"))
        ],
        IMAGE,
        BOXES,
    ),
    "dequantize": (dequantized, X),
    "diagonal": (lambda x: [tf.linalg.diag(x), tf.linalg.diag_part(x), tf.linalg.set_diag(x, x[..., 0] * 2)], X),
    "einsum": (lambda x, y: [tf.einsum(e, x, y) for e in ("abc,adc->abd", "...c,...c->...", "abc,dbe->ecad")], X, Y),
    "fill": (lambda x: [tf.fill([2, 3], x[0]), tf.range(2, 9, 3), tf.range(x[0], x[0] + 2.2, 0.5)], ROW),
    "gather": (
        lambda x, i: [tf.gather(x, i, axis=1), tf.gather(x, i[1:], axis=2, batch_dims=1), tf.gather_nd(x, i)],
        X,
        PLACES,
    ),
    "linspace": (lambda x: [call("LinSpace", x[0], x[1], count) for count in (1, 5)], ROW),
    "lists": (list_operations, X),
    "lrn": (lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.3, 0.75)], IMAGE),
    "lstm_blocks": (lstm_blocks, X),
    "matmul": (
        lambda x, y: [tf.matmul(x, y, adjoint_b=True), tf.matmul(x[0], y[0], True), tf.matmul(x, y[0], False, True)],
        X,
        Y,
    ),
    "morphology": (
        lambda x: [
            tf.nn.dilation2d(x, normal(2, 3, 4), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
            tf.nn.erosion2d(x, normal(2, 2, 4), [1, 1, 1, 1], "VALID", "NHWC", [1, 1, 1, 1]),
        ],
        IMAGE,
    ),
    "one_hot": (lambda i: [tf.one_hot(i - 1, 3), tf.one_hot(i, 2, 5, -1, axis=0)], PLACES),
    "pad": (lambda x: [tf.pad(x, [[0, 1], [2, 0], [1, 3]], m, 1.5) for m in ("CONSTANT", "REFLECT", "SYMMETRIC")], X),
    "partition": (lambda x: tf.dynamic_partition(x, tf.cast(x[..., 0] > 0, tf.int32), 3), X),
    "patches": (
        lambda x: [
            tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 2, 1, 1], "SAME"),
            tf.image.extract_patches(x[:, 1:], [1, 3, 3, 1], [1, 3, 3, 1], [1, 1, 1, 1], "VALID"),
        ],
        IMAGE,
    ),
    "pool_channels": (lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), IMAGE),
    "pool_indices": (
        lambda x: [
            tf.nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=whole) for whole in (False, True)
        ],
        IMAGE,
    ),
    "pool_v2": (lambda x: call("MaxPoolV2", x, [1, 2, 3, 1], [1, 2, 1, 1], "SAME"), IMAGE),
    "reshape": (lambda x: [tf.reshape(x, [-1, 6]), tf.expand_dims(x, -2), tf.squeeze(x[:1, :1], [1])], X),
    "reverse": (lambda x: [tf.reverse(x, [0, -1]), tf.reverse_sequence(x, [3, 1], 2), tf.roll(x, [1, -5], [1, 2])], X),
    "scans": (scans, X),
    "scatter": (
        lambda x, i: [
            tf.scatter_nd(i, x[0], [2, 3, 4]),
            *(call(f"TensorScatter{kind}", x, i, x[1]) for kind in ("Update", "Add", "Sub", "Max", "Min")),
            call("SparseToDense", i, [2, 3], x[0, :, 0], 0.5, validate_indices=False),
            call("TensorStridedSliceUpdate", x, [0, 1], [2, 3], [1, 2], x[:, :1] * 2),
        ],
        X,
        PLACES,
    ),
    "segments": (
        lambda x: [
            tf.math.segment_sum(x[0], [0, 0, 2]),
            *(call(f"UnsortedSegment{kind}", x, PLACES.T, 3) for kind in ("Sum", "Max", "Min", "Prod")),
        ],
        X,
    ),
    "select": (lambda x, y: [tf.where(x > 0, y, 0.0), tf.compat.v1.where(x[:, 0, 0] > 0, x, y)], X, Y),
    "shapes": (lambda x, y: [*tf.shape_n([x, y]), tf.shape(x, tf.int64), *tf.identity_n([x, y])], X, ROW),
    "slice": (lambda x, i: [tf.slice(x, [0, 1, 1], [-1, 2, 2]), x[i[0, 0], i[0, 1] : i[1, 1]]], X, PLACES),
    "space_to_batch": (
        lambda x: [tf.space_to_batch(x, [2, 3], [[1, 0], [2, 1]]), tf.batch_to_space(x, [2], [[1, 2]])],
        IMAGE,
    ),
    "split": (lambda x: [tf.split(x, 2, -1), tf.split(x, [1, -1], 1), tf.unstack(x, axis=1)], X),
    "stack": (lambda x, y: [tf.stack([x, y], axis) for axis in (0, 2, -1)], X, Y),
    "stitch": (lambda x: tf.dynamic_stitch([[2, 0], [1, 2]], [x, -x]), X),
    "suppression": (suppressions, normal(12, 4), normal(12)),
    "tensordot": (lambda x, y: tf.tensordot(x, y, [[2, 0], [2, 0]]), X, Y),
    "tile": (lambda x: [tf.tile(x, [2, 1, 3]), tf.transpose(x, [2, 0, 1])], X),
    "top_k": (lambda x: tf.math.top_k(x, 2), X),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(tmp_path, name):
    check(tmp_path, *CASES[name])


def test_unique(tmp_path):
    check(tmp_path, tf.unique, WHOLE.reshape(-1).astype(np.int64), targets=["onnx"])


@pytest.mark.parametrize("name", ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"])
def test_resizing(tmp_path, name):
    modes = [{}, {"align_corners": True}, {"half_pixel_centers": True}][: 2 if name == "ResizeArea" else 3]
    sizes = [(14, 12), (11, 4), (1, 9)]
    check(tmp_path, lambda x: [call(name, x, size, **mode) for size in sizes for mode in modes], IMAGE)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos3", "lanczos5"])
def test_resizing_with_antialiasing(tmp_path, method):
    check(tmp_path, lambda x: [tf.image.resize(x, size, method, antialias=True) for size in ((3, 4), (9, 5))], IMAGE)


def test_spectra(tmp_path):
    def features(x):
        spectrum, power = tf.signal.stft(x[:, 0], 50, 20), call("AudioSpectrogram", x, 100, 40, True)
        parts = [
            tf.abs(spectrum),
            tf.math.real(spectrum),
            tf.math.imag(spectrum),
            tf.abs(tf.signal.rfft(x[:, 1], [32])),
        ]
        return [
            *parts,
            power,
            call("AudioSpectrogram", x, 64, 64),
            call("Mfcc", power, 16000, filterbank_channel_count=16),
        ]

    check(tmp_path, features, normal(400, 2))


def test_random_slices(tmp_path, rng):
    def index():
        bounds = [None, *range(-5, 6)]
        parts = [
            int(rng.integers(-2, 2))
            if rng.random() < 0.25
            else slice(*rng.choice(bounds, 2), rng.choice([1, 2, -1, -3]))
            for _ in range(rng.integers(1, 5))
        ]
        for extra in (None, None, ...):
            if rng.random() < 0.4:
                parts.insert(rng.integers(len(parts) + 1), extra)
        return tuple(parts)

    indices = [index() for _ in range(80)]
    check(tmp_path, lambda x: [x[index] for index in indices], IMAGE)


def random_window(rng, rank):
    kernel, strides = rng.integers(1, 4, rank).tolist(), rng.integers(1, 4, rank).tolist()
    return kernel, strides, str(rng.choice(["SAME", "VALID"]))


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(tmp_path, seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    (kernel, strides, padding), x = random_window(rng, rank), normal(2, *rng.integers(7, 10, rank), 4)

    def layers(x):
        w = normal(*kernel, 4, 6)
        y = tf.nn.convolution(x, w, strides, padding)
        results = [y, tf.nn.conv_transpose(y, w, x.shape, strides, padding)]
        results += [pool(x, kernel, strides, padding) for pool in (tf.nn.max_pool, tf.nn.avg_pool)]
        results.append(tf.nn.convolution(x, w, 1, padding, dilations=strides) if rank < 3 else x)
        if rank == 2:
            steps, pads = [1, strides[0], strides[0], 1], [[0, 0], [kernel[0] - 1, 0], [0, kernel[1] - 1], [0, 0]]
            z, explicit = tf.nn.depthwise_conv2d(x, w, steps, padding), tf.nn.conv2d(x, w, strides, pads)
            results += [
                z,
                explicit,
                tf.nn.conv2d(x, w[:, :, :2], strides, padding),
                tf.nn.conv2d_transpose(explicit, w, x.shape, strides, pads),
                tf.nn.depthwise_conv2d_backprop_input(x.shape, w, z, steps, padding),
                tf.compat.v1.nn.conv2d_backprop_filter(x, w.shape, y, [1, *strides, 1], padding),
            ]
        return results

    check(tmp_path, layers, x, targets=("onnx", "pb", "tflite"))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("size", [(8, 9), (7, 12)])
def test_transposed_convolution_back_to_an_open_size(tmp_path, padding, size):
    def there_and_back(x):
        w = normal(3, 2, 3, 5)
        return tf.nn.conv2d_transpose(tf.nn.conv2d(x, w, (2, 3), padding), w, tf.shape(x), (2, 3), padding)

    check(tmp_path, there_and_back, normal(2, *size, 3), shapes=[(None, None, None, 3)])


def test_upsampling_an_open_size_needs_no_arithmetic(tmp_path):
    def upsample(x):
        shape = tf.shape(x)
        return tf.nn.conv2d_transpose(
            x, normal(3, 3, 2, 4), [shape[0], shape[1] * 2 + 1, shape[2] * 2 + 1, 2], 2, "VALID"
        )

    graph = check(tmp_path, upsample, IMAGE, shapes=[(None, None, None, 4)], targets=("onnx", "pb", "tflite"))
    assert [node.op for node in graph.nodes] == ["Transpose", "ConvTranspose", "Transpose"]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("bits", [4, 8, 16])
def test_simulated_quantization(tmp_path, bits, narrow):
    def rounded(x):
        flags, quantization = {"num_bits": bits, "narrow_range": narrow}, tf.quantization
        return [
            quantization.fake_quant_with_min_max_args(x, -0.73, 1.9, **flags),
            quantization.fake_quant_with_min_max_vars(x, 0.2, 1.3, **flags),
            quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0, **flags),
            x * quantization.fake_quant_with_min_max_vars_per_channel(Y, -np.abs(ROW), np.abs(ROW[::-1]), **flags),
            quantization.quantize_and_dequantize_v2(x, -1.1, 0.8, range_given=True, **flags),
            quantization.quantize_and_dequantize_v2(x, 0.0, 1.2, signed_input=False, range_given=True, **flags),
            x * quantization.quantize_and_dequantize_v2(Y, ROW[:3] * 0, ROW[:3] * 0, axis=1, **flags),
        ]

    check(tmp_path, rounded, X, targets=("onnx", "pb") if bits == 8 else ["pb"], tolerance=1e-4)


def test_the_table_agrees_with_tensorflows_definitions():
    """Every attribute is taken or known to be inert, with TensorFlow's default; and results are in its order."""
    from tensorflow.python.framework import op_def_registry

    definitions = list(filter(None, map(op_def_registry.get, reads.ops)))
    assert len(definitions) > 250
    for definition in definitions:
        function, inert = reads._entries[definition.name]
        parameters = inspect.signature(function).parameters
        if len(definition.output_arg) > 1:
            assert RESULT_NAMES[definition.name].split() == [result.name for result in definition.output_arg]
        for attribute in definition.attr:
            place, default = (definition.name, attribute.name), attribute.default_value
            if attribute.name not in parameters:
                takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
                assert takes_any or attribute.name in inert or "type" in attribute.type, place
            elif (kind := default.WhichOneof("value")) in ("b", "f", "i", "s", "type"):
                theirs = getattr(default, kind)
                assert parameters[attribute.name].default == (
                    theirs.decode() if kind == "s" else pytest.approx(theirs)
                ), place


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("old", "new"), [(320, 96), (14, 2), (2, 41), (49, 35)])
def test_a_nearest_resize_picks_tensorflows_own_cells(tmp_path, old, new, is_open):
    modes, x = [{}, {"align_corners": True}, {"half_pixel_centers": True}], np.arange(old, dtype=np.float32)
    check(
        tmp_path,
        lambda x: [call("ResizeNearestNeighbor", x, (2, new), **mode) for mode in modes],
        x.reshape(1, 1, old, 1),
        shapes=[(1, 1, None, 1)] if is_open else None,
        targets=("onnx", "pb", "tflite"),
    )


def test_a_bicubic_resize_that_shrinks_runs_in_a_default_session(tmp_path):
    check(
        tmp_path,
        lambda x: call("ResizeBicubic", x, (4, 4)),
        np.sin(np.arange(192, dtype=np.float32)).reshape(1, 8, 8, 3),
    )
