"""TFLite's own detection head, written back."""

from __future__ import annotations

from tensorferry.formats.tflite.schema import DETECTION_POSTPROCESS
from tensorferry.formats.tflite.writes.table import Operand, like, writes
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node, Value
from tensorferry.ir.ops.detection import POSTPROCESS


def _as_floats(x: Value) -> Operand:
    if not x.quant:
        return x
    return Value.constant(x.array) if x.is_constant else Emit("DEQUANTIZE", [x], outputs=[like(x, "float32")])


@writes(POSTPROCESS)
def detection_postprocess(node: Node) -> Emit:
    """Its kernel takes floats or uint8."""
    is_unsigned = all(x.stored_dtype == "uint8" for x in node.inputs)
    inputs = node.inputs if is_unsigned else list(map(_as_floats, node.inputs))
    return Emit(DETECTION_POSTPROCESS, inputs, native=node.attrs["verbatim"])
