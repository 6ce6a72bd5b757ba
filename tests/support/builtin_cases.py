"""One small operator for each TFLite builtin, in any type and rank, and the real runtimes' verdicts on it."""

import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tensorferry.formats.tflite.builtins import builtin, data_of, kind_of
from tensorferry.formats.tflite.engines.process import EngineError, EngineProcess
from tensorferry.formats.tflite.integers import fixed_quantization
from tensorferry.formats.tflite.packing import Container
from tensorferry.formats.tflite.schema import fb
from tensorferry.formats.tflite.subgraph import SubgraphWriter
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Quantization, Value

from support.runtimes import outside_xnnpack

KINDS = ("float32", "int32", "int64", "bool", "qint8", "quint8", "qint16")
_STEPS = {"qint8": (1 / 16, 3), "quint8": (1 / 16, 131), "qint16": (1 / 4096, 0)}


def tensor(kind, *shape):
    quant = Quantization(*_STEPS[kind], kind[1:]) if kind in _STEPS else None
    return Value("", "float32" if quant else kind, shape, quant=quant)


def numbers(value, seed=0):
    """Positive, so that roots and divisions are defined; integers can serve as indices."""
    random = np.random.default_rng(seed)
    if value.dtype.kind == "f":
        return value.to_stored(random.uniform(0.5, 2, value.shape).astype(value.dtype))
    return random.integers(value.dtype != bool, 2 if value.dtype == bool else 3, value.shape).astype(value.dtype)


def constant(kind, *shape):
    value = tensor(kind, *shape)
    return Value.constant(numbers(value, 1), quant=value.quant)


def ints(listed):
    return Value.constant(np.array(listed, np.int32))


def weights(kind, shape, axis=0, bits=8, per_channel=True):
    """With a bias."""
    real = np.random.default_rng(2).uniform(-0.2, 0.2, shape).astype(np.float32)
    if kind not in _STEPS:
        return [Value.constant(real.astype(kind)), constant(kind, shape[axis])]
    scale = np.linspace(1, 2, shape[axis]) if per_channel and kind != "quint8" else np.float64(1)
    scale = scale * 0.2 / (2 ** (bits - 1) - 1)
    quant = Quantization(scale, 128, "uint8") if kind == "quint8" else Quantization(scale, 0, "int8", axis, bits)
    bias = Quantization(quant.scale * _STEPS[kind][0], 0, "int64" if kind == "qint16" else "int32", 0)
    return [
        Value.constant(quant.quantize(real), quant=quant),
        Value.constant(bias.quantize(np.full(shape[axis], 0.1)), quant=bias),
    ]


def emit(op, inputs, *outputs, **attrs):
    return Emit(op, inputs, attrs, list(outputs))


_UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND
    RSQRT SIGN SIN SQRT SQUARE ZEROS_LIKE"""
_FIXED_RANGE = "L2_NORMALIZATION LOGISTIC LOG_SOFTMAX SOFTMAX TANH"
BINARY = """ADD ADD_N ATAN2 BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL POW
    RIGHT_SHIFT SQUARED_DIFFERENCE SUB"""
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
REDUCTIONS = "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM"
WINDOW = {"padding": "VALID", "stride_h": 1, "stride_w": 1}


def _fixed_range(op, x):
    y = Value("", x.dtype, x.shape, quant=x.quant and fixed_quantization(op, x.quant))
    return emit(op, [x], y, **({"beta": 1.0} if op == "SOFTMAX" else {}))


def of_any_rank(kind, rank=4):
    """The operators that take tensors of several ranks."""
    shape = (1, 2, 3, 2, 3, 4)[-rank:] if rank != 4 else (1, 2, 3, 4)
    *leading, last = shape
    axis, unpadded = rank - 1, [[0, 0]] * (rank - 1)

    def x(*sizes):
        return tensor(kind, *(sizes or shape))

    def rows(size):
        return x(*leading, size)

    found = [
        *(emit(op, [x()], x()) for op in _UNARY.split()),
        *(_fixed_range(op, x()) for op in _FIXED_RANGE.split()),
        *(emit(op, [x(), x()], x()) for op in BINARY.split()),
        *(emit(op, [x(), x()], tensor("bool", *shape)) for op in COMPARISONS.split()),
        *(emit(op, [x(), ints([axis])], rows(1), keep_dims=True) for op in REDUCTIONS.split()),
        *(
            emit(op, [x(), ints(axis)], tensor("int32", *leading), output_type=fb.TensorType.INT32)
            for op in ("ARG_MAX", "ARG_MIN")
        ),
        *(emit(op, [tensor("bool", *shape), x(), x()], x()) for op in ("SELECT", "SELECT_V2")),
        emit("BATCH_MATMUL", [x(), x()], rows(shape[max(rank - 2, 0)]), adj_y=True),
        emit("BROADCAST_TO", [rows(1), ints(shape)], x()),
        emit("CAST", [x()], tensor("int32" if kind == "float32" else "float32", *shape)),
        emit("CONCATENATION", [x(), x()], rows(2 * last), axis=axis),
        emit("CUMSUM", [x(), ints(axis)], x()),
        emit("DEQUANTIZE", [x()], tensor("float32", *shape)),
        emit("DYNAMIC_UPDATE_SLICE", [x(), tensor(kind, *[1] * rank), tensor("int32", rank)], x()),
        emit("EXPAND_DIMS", [tensor(kind, *shape[1:]), ints(0)], x(1, *shape[1:])),
        emit("FILL", [ints(shape), tensor(kind)], x()),
        emit("FULLY_CONNECTED", [x(), *weights(kind, (6, last))], rows(6), keep_num_dims=True),
        emit("GATHER", [x(), tensor("int32", 2)], rows(2), axis=axis),
        emit("GATHER_ND", [x(3, *shape[1:]), tensor("int32", 2, 1)], x(2, *shape[1:])),
        emit("LEAKY_RELU", [x()], x(), alpha=0.25),
        emit("MIRROR_PAD", [x(), ints([*unpadded, [1, 1]])], rows(last + 2), mode="REFLECT"),
        emit("PACK", [tensor(kind, *shape[1:]) for _ in range(2)], x(2, *shape[1:]), values_count=2),
        emit("PAD", [x(), ints([*unpadded, [1, 1]])], rows(last + 2)),
        emit("PADV2", [x(), ints([*unpadded, [1, 1]]), constant(kind)], rows(last + 2)),
        emit("PRELU", [x(), constant(kind, last)], x()),
        emit("QUANTIZE", [x()], Value(shape=shape, quant=Quantization(0.1, -5, "int8"))),
        emit("RESHAPE", [x(), ints([int(np.prod(leading)), last])], x(int(np.prod(leading)), last)),
        emit("REVERSE_V2", [x(), ints([axis])], x()),
        emit("SHAPE", [x()], tensor("int32", rank), out_type=fb.TensorType.INT32),
        emit("SLICE", [x(), ints([0] * axis + [1]), ints([*leading, 2])], rows(2)),
        emit("SPLIT", [ints(axis), x()], rows(2), rows(2), num_splits=2),
        emit("SPLIT_V", [x(), ints([1, 3]), ints(axis)], rows(1), rows(3), num_splits=2),
        emit("SQUEEZE", [x(1, *shape[1:])], tensor(kind, *shape[1:]), squeeze_dims=[0]),
        emit("STRIDED_SLICE", [x(), ints([0] * axis + [1]), ints(shape), ints([1] * rank)], rows(3)),
        emit("TILE", [x(), ints([1] * axis + [2])], rows(2 * last)),
        emit("TOPK_V2", [x(), ints(2)], rows(2), tensor("int32", *leading, 2)),
        emit("TRANSPOSE", [x(), ints(range(rank)[::-1])], x(*shape[::-1])),
        emit("UNPACK", [x(2, *shape[1:])], *(tensor(kind, *shape[1:]) for _ in range(2)), num=2),
    ]
    return {operator.op: operator for operator in found}


def of_one_rank(kind):
    def x(*sizes):
        return tensor(kind, *(sizes or (1, 4, 4, 4)))

    borders = [ints([2, 2]), ints([[0, 0], [0, 0]])]
    filters, bias = weights(kind, (6, 2, 2, 4))
    found = [
        *(
            emit(op, [x()], x(1, 3, 3, 4), **WINDOW, filter_height=2, filter_width=2)
            for op in ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
        ),
        *(emit(op, [x(), ints([8, 8])], x(1, 8, 8, 4)) for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")),
        emit("BATCH_TO_SPACE_ND", [x(4, 2, 2, 4), *borders], x()),
        emit("SPACE_TO_BATCH_ND", [x(), *borders], x(4, 2, 2, 4)),
        emit("DEPTH_TO_SPACE", [x()], x(1, 8, 8, 1), block_size=2),
        emit("SPACE_TO_DEPTH", [x()], x(1, 2, 2, 16), block_size=2),
        emit("CONV_2D", [x(), filters, bias], x(1, 3, 3, 6), **WINDOW),
        emit("CONV_3D", [x(1, 2, 4, 4, 4), *weights(kind, (2, 2, 2, 4, 6), 4)], x(1, 1, 3, 3, 6), **WINDOW, stride_d=1),
        emit("DEPTHWISE_CONV_2D", [x(), *weights(kind, (1, 2, 2, 4), 3)], x(1, 3, 3, 4), **WINDOW, depth_multiplier=1),
        emit("TRANSPOSE_CONV", [ints([1, 5, 5, 6]), filters, x(), bias], x(1, 5, 5, 6), **WINDOW),
        emit("EMBEDDING_LOOKUP", [tensor("int32", 3), weights(kind, (5, 4))[0]], tensor("float32", 3, 4)),
        emit("LOCAL_RESPONSE_NORMALIZATION", [x()], x(), radius=1, bias=1.0, alpha=0.5, beta=0.5),
        emit("BROADCAST_ARGS", [x(1), Value.constant(np.ones(1, x().stored_dtype), quant=x().quant)], x(1)),
        emit("ONE_HOT", [tensor("int32", 3), ints(4), constant(kind), constant(kind)], x(3, 4), axis=-1),
    ]
    return {operator.op: operator for operator in found}


def sources_of(operator):
    return [value for value in dict.fromkeys(operator.inputs) if isinstance(value, Value) and not value.is_constant]


def write(operator, path):
    container = Container()
    writer = SubgraphWriter(container)
    writer.subgraph.inputs = [writer.tensor(value) for value in sources_of(operator)]
    writer.add(operator)
    writer.subgraph.outputs = [writer.tensor(value) for value in operator.outputs]
    sides = (("x", writer.subgraph.inputs), ("y", writer.subgraph.outputs))
    entries = [[fb.TensorMapT(f"{prefix}{place}", index) for place, index in enumerate(side)] for prefix, side in sides]
    container.subgraphs, container.signatures = [writer.subgraph], [fb.SignatureDefT(*entries, "main")]
    container.save(path, "test")
    return path


def _run_in_litert(path, inputs, kernels):
    lite = Interpreter(str(path), experimental_op_resolver_type=kernels, num_threads=1)
    lite.allocate_tensors()
    for detail, x in zip(lite.get_input_details(), inputs, strict=True):
        lite.set_tensor(detail["index"], x)
    lite.invoke()
    return [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()], lite


class Judge:
    """Says why a real runtime does not take an operator, or gives other numbers than LiteRT's own kernels."""

    def __init__(self, runtime):
        self._runtime, self._process = runtime, None

    def objection(self, operator):
        inputs = [numbers(value, place) for place, value in enumerate(sources_of(operator))]
        with tempfile.TemporaryDirectory() as folder:
            path = write(operator, Path(folder, "one.tflite"))
            try:
                got = getattr(self, f"_in_{self._runtime.replace('-', '_')}")(path, operator, inputs)
            except (EngineError, RuntimeError, ValueError) as error:
                return str(error) or "it fails"
            if got is None or not _is_in_litert(operator):
                return None
            try:
                expected, _ = _run_in_litert(path, inputs, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
            except RuntimeError:
                return None
        for value, ours, theirs in zip(operator.outputs, got, expected, strict=True):
            bound = 2**value.quant.bits / 100 if value.quant else 0.03 if value.dtype.kind == "f" else 0
            if ours.size != theirs.size or not np.allclose(ours.ravel(), theirs.ravel(), rtol=0, atol=bound):
                return f"wrong numbers: {ours.ravel()[:4]} for {theirs.ravel()[:4]}"
        return None

    def _call(self, engine, *request):
        if not self._process or not self._process.is_alive:
            self._process = EngineProcess(engine)
        return self._process.call(*request)

    def _in_micro(self, path, operator, inputs):
        self._call("micro", "open", str(path), 2**22)
        return self._call("micro", "run", inputs, len(operator.outputs))

    def _in_gpu(self, path, operator, inputs):
        self._call("gpu", "open", str(path), True)
        outputs = {f"y{place}": (y.shape, y.stored_dtype) for place, y in enumerate(operator.outputs)}
        return self._call("gpu", "run", "main", {f"x{place}": x for place, x in enumerate(inputs)}, outputs)

    def _in_xnnpack(self, path, operator, inputs):
        if outside_xnnpack(path):
            raise RuntimeError("it is not delegated")
        return _run_in_litert(path, inputs, OpResolverType.AUTO)[0]

    def _in_ethos_u(self, path, operator, inputs):
        self._call("vela", "compile", str(path), str(path.parent / "out"), "ethos-u55-128")
        compiled = fb.ModelT.InitFromPackedBuf(next(path.parent.glob("out/*.tflite")).read_bytes())
        codes = [compiled.operatorCodes[each.opcodeIndex] for each in compiled.subgraphs[0].operators or ()]
        if any(code.customCode != b"ethos-u" for code in codes):
            raise RuntimeError("it stays on the CPU")


def _is_in_litert(operator):
    """Its kernels may abort on other types."""
    return kind_of(data_of(operator)) in builtin(operator.op).versions
