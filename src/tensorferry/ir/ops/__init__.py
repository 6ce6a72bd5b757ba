"""The operators, by family: the meaning of our own, and the shape, the axes and the cost of each."""

from tensorferry.ir.ops import (
    attention,
    channels_last,
    composites,
    control,
    detection,
    elementwise,
    fused_lstm,
    lstm,
    products,
    recurrent_loop,
    reductions,
    reshaping,
    signals,
    slicing,
    windows,
)

__all__ = [
    "attention",
    "channels_last",
    "composites",
    "control",
    "detection",
    "elementwise",
    "fused_lstm",
    "lstm",
    "products",
    "recurrent_loop",
    "reductions",
    "reshaping",
    "signals",
    "slicing",
    "windows",
]
