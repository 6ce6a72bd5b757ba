"""TensorFlow's functions, as Keras 2 records them: the first argument by position, and all others by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensorferry.errors import require
from tensorferry.formats.keras.layers import images
from tensorferry.formats.keras.layers.ops import arithmetic, movement
from tensorferry.formats.keras.layers.ops.operands import ints, number_type, promoted, sizes, tensor
from tensorferry.formats.keras.layers.table import reads
from tensorferry.formats.reading.operators import resizing, slicing, windows
from tensorferry.formats.reading.operators.arithmetic import squared_difference, swap_last_axes
from tensorferry.ir import Builder, Value


def _names(text: str) -> list[str]:
    return [f"tf.{name}" for name in text.split()]


def _class_name(function: str) -> str:
    return "".join(word.capitalize() for word in function.split("_"))


def _like(names: str, op: str, operands: str = "", defaults: Mapping[str, Any] = {}, **renamed: str | None) -> None:
    """The same as one of `keras.ops`. `operands` become positional, and what is renamed to None has no effect."""

    @reads(*_names(names))
    def function(builder: Builder, first: Any, *, dtype: Any = None, **settings: Any) -> list[Value]:
        others = [settings.pop(name, None) for name in operands.split()]
        kept = {new: item for key, item in settings.items() if (new := renamed.get(key, key))}
        return reads.translate(builder, f"ops.{op}", [first, *others], {"dtype": dtype, **defaults, **kept})


for (
    _name
) in """abs ceil cos cosh erf erfc exp expm1 floor log log1p log_sigmoid logical_not negative reciprocal round rsqrt
    sigmoid sign sin sinh softplus sqrt square tan tanh""".split():  # noqa: SIM905
    _like(f"math.{_name}", _class_name(_name))
for (
    _name
) in """add divide divide_no_nan equal greater greater_equal less less_equal logical_and logical_or logical_xor maximum
    minimum multiply not_equal subtract""".split():  # noqa: SIM905
    _like(f"math.{_name}", _class_name(_name), "y")
for _name in ("cos", "cosh", "sin", "sinh", "tan", "tanh"):
    _like(f"math.a{_name}", f"Arc{_name}")
for _name in ("elu", "relu", "relu6", "selu", "softsign", "softplus"):
    _like(f"nn.{_name}", _name.title())
for _name in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum"):
    _like(f"math.reduce_{_name}", _name.title())
for _name in ("argmax", "argmin"):
    _like(f"math.{_name}", _name.title(), defaults={"axis": 0, "dtype": "int64"}, output_type="dtype")
for _name in ("broadcast_to", "cast", "expand_dims", "stack", "stop_gradient", "unstack", "zeros_like", "ones_like"):
    _like(_name, _class_name(_name))

_like("__operators__.add", "Add", "y")
_like("__operators__.eq", "Equal", "other")
_like("__operators__.ne", "NotEqual", "other")
_like("__operators__.getitem", "GetItem", "slice_spec")
_like("math.truediv realdiv", "Divide", "y")
_like("math.floordiv compat.v1.floor_div", "FloorDivide", "y")
_like("math.floormod", "Mod", "y")
_like("math.pow", "Power", "y")
_like("math.atan2", "Arctan2", "x")
_like("math.is_nan", "Isnan")
_like("math.is_inf", "Isinf")
_like("math.is_finite", "Isfinite")
_like("math.reduce_variance", "Var")
_like("math.cumsum", "Cumsum", defaults={"axis": 0})
_like("math.top_k", "TopK")
_like("nn.softmax compat.v1.nn.softmax compat.v1.math.softmax", "Softmax")
_like("nn.log_softmax compat.v1.math.log_softmax", "LogSoftmax")
_like("nn.leaky_relu", "LeakyRelu", alpha="negative_slope")
_like("nn.gelu", "Gelu", defaults={"approximate": False})
_like("nn.moments compat.v1.nn.moments", "Moments", keep_dims="keepdims")
_like("nn.depth_to_space compat.v1.nn.depth_to_space compat.v1.depth_to_space", "DepthToSpace")
_like("nn.space_to_depth compat.v1.nn.space_to_depth compat.v1.space_to_depth", "SpaceToDepth")
_like("norm compat.v1.norm", "Norm", keep_dims="keepdims")
_like("clip_by_value", "Clip", clip_value_min="x_min", clip_value_max="x_max")
_like("where", "Where", "x y")
_like("tensordot", "Tensordot", "b")
_like("identity ensure_shape", "Copy", shape=None)
_like("convert_to_tensor", "ConvertToTensor", dtype_hint=None)
_like("concat", "Concatenate")
_like("reshape", "Reshape", shape="newshape")
_like("squeeze compat.v1.squeeze", "Squeeze", squeeze_dims="axis")
_like("transpose compat.v1.transpose", "Transpose", perm="axes", conjugate=None)
_like("tile", "Tile", multiples="repeats")
_like("repeat", "Repeat")
_like("reverse", "Flip")
_like("roll", "Roll")
_like("slice", "Slice", "begin", size="shape")
_like("pad compat.v1.pad", "Pad", paddings="pad_width")
_like("one_hot", "OneHot", depth="num_classes")


@reads(*_names("linalg.matmul"), inert=["a_is_sparse", "b_is_sparse", "grad_a", "grad_b"])
def matmul(
    builder: Builder,
    a: Any,
    *,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    turned = zip(promoted(builder, a, b), (transpose_a or adjoint_a, transpose_b or adjoint_b), strict=True)
    return builder.MatMul(*(swap_last_axes(builder, x) if turn else x for x, turn in turned))


@reads(*_names("math.squared_difference"))
def difference_squared(b: Builder, x: Any, *, y: Any) -> Value:
    return squared_difference(b, *promoted(b, x, y))


@reads(*_names("math.l2_normalize"))
def l2_normalize(b: Builder, x: Value, *, axis: Any = None, dim: Any = None, epsilon: float = 1e-12) -> Value:
    return arithmetic.normalize(b, x, axis=dim if axis is None else axis, epsilon=epsilon**0.5)


@reads(*_names("nn.silu nn.swish"))
def silu(b: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return b.Swish(x, alpha=float(beta))


@reads(*_names("nn.bias_add"))
def bias_add(b: Builder, x: Value, *, bias: Any, data_format: str = "NHWC") -> Value:
    x, vector = promoted(b, x, bias)
    return b.Add(x, b.reshape(vector, (-1, *[1] * (x.rank - 2))) if data_format.startswith("NC") else vector)


@reads(*_names("shape compat.v1.shape"))
def shape(b: Builder, x: Value, *, out_type: str = "int32") -> Value:
    return b.cast(b.Shape(x), number_type(out_type))


@reads(*_names("split"), inert=["num"])
def split(b: Builder, x: Value, *, num_or_size_splits: Any, axis: Any = 0) -> list[Value]:
    if isinstance(num_or_size_splits, int):
        return movement.split(b, x, indices_or_sections=num_or_size_splits, axis=axis)
    return slicing.split_by_sizes(b, x, ints(num_or_size_splits), ints(axis)[0])


@reads(*_names("strided_slice"))
def strided_slice(b: Builder, x: Value, *, begin: Any, end: Any, strides: Any = None, **masks: int) -> Value:
    first = sizes(b, begin)
    return slicing.strided_slice(b, x, first, sizes(b, end), sizes(b, strides or [1] * first.size(0)), **masks)


@reads(*_names("gather compat.v1.gather"), inert=["validate_indices"])
def gather(b: Builder, x: Any, *, indices: Any, axis: Any = None, batch_dims: int = 0) -> Value:
    return slicing.gather(
        b, tensor(b, x), tensor(b, indices), batch_dims if axis is None else ints(axis)[0], batch_dims
    )


@reads(*_names("gather_nd compat.v1.gather_nd"), inert=["bad_indices_policy"])
def gather_nd(b: Builder, x: Any, *, indices: Any, batch_dims: int = 0) -> Value:
    return b.GatherND(tensor(b, x), b.cast(tensor(b, indices), "int64"), batch_dims=batch_dims)


@reads(*_names("fill"))
def fill(b: Builder, dims: Any, *, value: Any) -> Value:
    return slicing.fill(b, sizes(b, dims), tensor(b, value))


@reads(*_names("zeros"))
def zeros(b: Builder, dims: Any, *, dtype: Any = None) -> Value:
    return fill(b, dims, value=arithmetic.cast(b, 0.0, dtype=dtype))


@reads(*_names("ones"))
def ones(b: Builder, dims: Any, *, dtype: Any = None) -> Value:
    return fill(b, dims, value=arithmetic.cast(b, 1.0, dtype=dtype))


@reads(*_names("range"))
def range_(b: Builder, start: Any, *, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Value:
    bounds = promoted(b, *((0, start) if limit is None else (start, limit)), delta)
    return arithmetic.cast(b, b.Range(*bounds), dtype=dtype)


@reads(*_names("image.resize"))
def resize(
    b: Builder,
    x: Value,
    *,
    size: Any,
    method: str = "bilinear",
    antialias: bool = False,
    preserve_aspect_ratio: bool = False,
) -> Value:
    require(not preserve_aspect_ratio, "preserve_aspect_ratio is not supported")
    return images.resize(b, x, sizes(b, size), method, antialias)


def _define_old_resize(name: str, mode: str) -> None:
    @reads(f"tf.compat.v1.image.{name}")
    def old_resize(
        b: Builder, x: Value, *, size: Any, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Value:
        return resizing.resize(b, x, sizes(b, size), mode, align_corners=align_corners, half_pixel=half_pixel_centers)


_define_old_resize("resize_bilinear", "linear")
_define_old_resize("resize_nearest_neighbor", "nearest")


@reads(*_names("image.extract_patches"))
def extract_patches(b: Builder, x: Value, *, sizes: Any, strides: Any, rates: Any, padding: str) -> Value:
    return images.extract_patches(
        b, x, size=sizes[1:3], strides=strides[1:3], dilation_rate=rates[1:3], padding=padding
    )


def _define_pool(kind: str, op: str) -> None:
    @reads(*_names(f"nn.{kind}_pool nn.{kind}_pool2d compat.v1.nn.{kind}_pool"))
    def pool(b: Builder, x: Value, *, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC") -> Value:
        require(x.rank == 4 and data_format == "NHWC", "only channels-last images are supported")
        kernel, steps = ({1: item * 2, 2: item, 4: item[1:3]}[len(item)] for item in (ints(ksize), ints(strides)))
        return windows.pool(b, op, x, kernel, padding, steps)


_define_pool("max", "MaxPool")
_define_pool("avg", "AveragePool")
