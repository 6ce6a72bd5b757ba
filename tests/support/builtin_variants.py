"""Operators whose shapes, constants and options vary, since runtimes have conditions on those."""

import itertools

import numpy as np

from tensorferry.formats.tflite.schema import fb
from tensorferry.ir import Quantization, Value

from support.builtin_cases import WINDOW, constant, emit, ints, tensor, weights


def _broadcasts(kind):
    pairs = [
        *(((2, 3, 5, 4), other) for other in [(), (1,), (4,), (5, 4), (5, 1), (3, 1, 4), (2, 1, 1, 4), (1, 3, 5, 1)]),
        *(((1, 3, 5, 4), other) for other in [(4,), (5, 4), (3, 5, 4), (3, 1, 1)]),
        *(((3, 5, 4), other) for other in [(), (4,), (5, 4), (5, 1), (1, 5, 4), (3, 5, 1), (1, 1, 1, 4)]),
        *(((3, 4), other) for other in [(4,), (3, 1), (1, 4)]),
        *[((4,), (1,)), ((4,), (4,)), ((), ()), ((3, 1), (1, 4)), ((2, 1, 5, 1), (1, 3, 1, 4))],
    ]
    for (first, second), make in itertools.product(pairs, (tensor, constant)):
        shape, (x, y) = np.broadcast_shapes(first, second), (tensor(kind, *first), make(kind, *second))
        for op, inputs in (("SUB", [x, y]), ("SUB", [y, x]), ("MUL", [x, y]), ("MAXIMUM", [x, y])):
            yield emit(op, inputs, tensor(kind, *shape))
        yield emit("GREATER", [x, y], tensor("bool", *shape))
        yield emit("SELECT_V2", [tensor("bool", *first), y, x], tensor(kind, *shape))
        yield emit("SELECT_V2", [make("bool", *second), x, constant(kind)], tensor(kind, *shape))
        if shape == first:
            yield emit("PRELU", [x, y], tensor(kind, *shape))
    x = tensor(kind, 1, 3, 5, 4)
    for op in ("ADD", "MUL", "SUB", "MAXIMUM"):
        yield emit(op, [x, x], tensor(kind, *x.shape))
    yield emit("EQUAL", [x, x], tensor("bool", *x.shape))


def _along_axes(kind):
    for shape in [(6,), (2, 6), (2, 4, 6), (1, 4, 6), (2, 2, 4, 6), (1, 2, 4, 6), (1, 1, 4, 6)]:
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            yield from _along_axis(kind, shape, axis)
    for axes, shape in itertools.product([(1, 2), (1, 2, 3), (0, 1, 2, 3)], [(1, 2, 4, 6), (2, 2, 4, 6)]):
        left = [size for axis, size in enumerate(shape) if axis not in axes]
        yield emit("MEAN", [tensor(kind, *shape), ints(axes)], tensor(kind, *left))


def _along_axis(kind, shape, axis):
    x, size = tensor(kind, *shape), shape[axis]

    def sized(*sizes, kind=kind):
        return tensor(kind, *shape[:axis], *sizes, *shape[axis + 1 :])

    def only(here, elsewhere):
        return ints([here if other == axis else elsewhere for other in range(len(shape))])

    for op in ("MEAN", "SUM", "REDUCE_MAX"):
        yield emit(op, [x, ints([axis])], sized(1), keep_dims=True)
        yield emit(op, [x, ints([axis])], sized())
    for index in ("int32", "int64"):
        yield emit("ARG_MAX", [x, ints(axis)], sized(kind=index), output_type=getattr(fb.TensorType, index.upper()))
    for other in (tensor(kind, *shape), constant(kind, *shape), x):
        yield emit("CONCATENATION", [other, x], sized(2 * size), axis=axis)
    yield emit("CUMSUM", [x, ints(axis)], sized(size))
    yield emit("GATHER", [x, ints([1, 0, 1])], sized(3), axis=axis)
    if size > 2:
        for indices in (tensor("int32", 3), tensor("int64", 3), tensor("int32", 1, 3), tensor("int32")):
            yield emit("GATHER", [x, indices], sized(*indices.shape), axis=axis)
        yield emit("GATHER", [constant(kind, *shape), tensor("int32", 3)], sized(3), axis=axis)
    yield emit("PAD", [x, only([1, 2], [0, 0])], sized(size + 3))
    for mode in ("REFLECT", "SYMMETRIC"):
        yield emit("MIRROR_PAD", [x, only([1, 1], [0, 0])], sized(size + 2), mode=mode)
    yield emit("SPLIT", [ints(axis), x], sized(size // 2), sized(size // 2), num_splits=2)
    yield emit("TILE", [x, only(2, 1)], sized(2 * size))
    whole = {"begin_mask": 2 ** len(shape) - 1, "end_mask": 2 ** len(shape) - 1}
    for step, count in ((2, size // 2), (-1, size)):
        yield emit("STRIDED_SLICE", [x, only(0, 0), only(0, 0), only(step, 1)], sized(count), **whole)
    yield emit("STRIDED_SLICE", [x, only(-1, 0), ints(shape), only(1, 1)], sized(1))
    yield emit("STRIDED_SLICE", [x, only(1, 0), ints(shape), only(1, 1)], sized(), shrink_axis_mask=1 << axis)


def _products(kind):
    for first, second in [((3, 4), (4, 5)), ((2, 3, 4), (2, 4, 5)), ((2, 3, 4), (4, 5)), ((2, 3, 4), (1, 4, 5))] + [
        ((2, 2, 3, 4), other) for other in [(2, 2, 4, 5), (2, 1, 4, 5), (1, 2, 4, 5), (2, 4, 5)]
    ]:
        shape = (*first[:-1], 5)
        for make in (tensor, constant):
            yield emit("BATCH_MATMUL", [tensor(kind, *first), make(kind, *second)], tensor(kind, *shape))
            swapped = make(kind, *second[:-2], 5, 4)
            yield emit("BATCH_MATMUL", [tensor(kind, *first), swapped], tensor(kind, *shape), adj_y=True)
        yield emit("BATCH_MATMUL", [constant(kind, *first), tensor(kind, *second)], tensor(kind, *shape))
        swapped = tensor(kind, *first[:-2], 4, 3)
        yield emit("BATCH_MATMUL", [swapped, tensor(kind, *second)], tensor(kind, *shape), adj_x=True)
    rows = tensor(kind, 2, 3, 4)
    yield emit("FULLY_CONNECTED", [rows, *weights(kind, (6, 4))], tensor(kind, 6, 6))
    yield emit("FULLY_CONNECTED", [rows, weights(kind, (6, 4))[0], None], tensor(kind, 2, 3, 6), keep_num_dims=True)
    yield emit("FULLY_CONNECTED", [tensor(kind, 2, 4), tensor(kind, 6, 4), None], tensor(kind, 2, 6))
    for bits, per_channel, depth in itertools.product((4, 8), (False, True), (4, 5)):
        for op, axis, shape, sizes, options in (
            ("FULLY_CONNECTED", 0, (6, depth), [(2, depth), (2, 6)], {}),
            ("CONV_2D", 0, (6, 2, 2, depth), [(1, 4, 4, depth), (1, 3, 3, 6)], WINDOW),
            ("DEPTHWISE_CONV_2D", 3, (1, 2, 2, depth), [(1, 4, 4, depth), (1, 3, 3, depth)], WINDOW),
        ):
            w, bias = weights(kind if kind[0] == "q" else "qint8", shape, axis, bits, per_channel)
            x, y = (tensor(kind, *each) for each in sizes)
            options = {**options, "depth_multiplier": 1} if axis else options
            yield emit(op, [x, w, bias if x.quant else constant(kind, shape[axis])], y, **options)


def _windows(kind):
    for batch, padding, stride, size in itertools.product((1, 2), ("SAME", "VALID"), (1, 2, 4), (1, 3, 9)):
        window = {"padding": padding, "stride_h": stride, "stride_w": stride}
        reach = 1 if padding == "SAME" else size
        x, side = tensor(kind, batch, 12, 12, 4), (12 - reach) // stride + 1
        y = tensor(kind, batch, side, side, 4)
        for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            yield emit(op, [x], y, **window, filter_height=size, filter_width=size)
        if size == 3:
            yield emit("CONV_2D", [x, *weights(kind, (4, 3, 3, 4))], y, **window)
            yield emit("DEPTHWISE_CONV_2D", [x, *weights(kind, (1, 3, 3, 4), 3)], y, **window, depth_multiplier=1)
            (w, bias), full = weights(kind, (4, 3, 3, 4)), [(side - 1) * stride + 3 if reach > 1 else 12] * 2
            shape = (batch, *full, 4)
            yield emit("TRANSPOSE_CONV", [ints(shape), w, tensor(kind, *y.shape), bias], tensor(kind, *shape), **window)
    x, dilated = tensor(kind, 1, 6, 6, 8), {**WINDOW, "dilation_h_factor": 3, "dilation_w_factor": 3}
    yield emit("CONV_2D", [x, *weights(kind, (4, 2, 2, 8))], tensor(kind, 1, 3, 3, 4), **dilated)
    for depth in (4, 2):
        yield emit("CONV_2D", [x, *weights(kind, (8, 2, 2, depth))], tensor(kind, 1, 5, 5, 8), **WINDOW)
    yield emit("CONV_2D", [x, tensor(kind, 4, 2, 2, 8), weights(kind, (4, 1))[1]], tensor(kind, 1, 5, 5, 4), **WINDOW)
    doubled = [x, *weights(kind, (1, 2, 2, 16), 3)]
    yield emit("DEPTHWISE_CONV_2D", doubled, tensor(kind, 1, 5, 5, 16), **WINDOW, depth_multiplier=2)
    for op, mode, size in itertools.product(
        ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
        ({}, {"half_pixel_centers": True}, {"align_corners": True}),
        ((12, 12), (24, 24), (11, 11), (12, 6), (4, 4), (18, 18)),
    ):
        yield emit(op, [x, ints(size)], tensor(kind, 1, *size, 8), **mode)


def _others(kind):
    for count in (4, 5, 6, 10, 11):
        parts, whole = [tensor(kind, 1, 2) for _ in range(count)], tensor(kind, 1, 2 * count)
        yield emit("CONCATENATION", parts, whole, axis=1)
        yield emit("SPLIT", [ints(1), whole], *parts, num_splits=count)
    yield emit("RESHAPE", [tensor(kind, 2, 6), tensor("int32", 2)], tensor(kind, 2, 6))
    yield emit("RESHAPE", [tensor(kind, 1), ints([])], tensor(kind))
    yield emit("RESHAPE", [tensor(kind), ints([1])], tensor(kind, 1))
    for perm in itertools.permutations(range(3)):
        yield emit("TRANSPOSE", [tensor(kind, 2, 3, 4), ints(perm)], tensor(kind, *(2 + axis for axis in perm)))
    x = tensor(kind, 1, 4)
    for other in ("float32", "int32", "bool", "int8", "uint8", "int16") if not x.quant else ():
        yield emit("CAST", [x], tensor(other, 1, 4))
        yield emit("CAST", [tensor(other, 1, 4)], tensor(kind, 1, 4))
    for dtype in ("int8", "uint8", "int16"):
        yield emit("QUANTIZE", [x], Value(shape=(1, 4), quant=Quantization(0.05, 0, dtype)))


def variants(kind):
    return [each for family in (_broadcasts, _along_axes, _products, _windows, _others) for each in family(kind)]


def describe(operator):
    def brief(value):
        if value is None:
            return "none"
        if value.is_constant and value.dtype == "int32" and value.elements <= 8:
            return str(value.stored.tolist())
        scales = "*" if value.quant and value.quant.axis is not None else ""
        kind = f"q{value.quant.bits}{scales}" if value.quant else value.dtype.str[1:]
        return f"{'const ' * value.is_constant}{kind}{list(value.shape)}"

    inputs = " ".join(map(brief, operator.inputs))
    return f"{operator.op} {inputs} -> {brief(operator.outputs[0])} {dict(operator.attrs) or ''}"
