"""The values that attributes may have at the vocabulary's opset. ONNX's schemas say that only in prose."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_SCATTER = {"reduction": ("none", "add", "mul", "max", "min")}
_LOSS = {"reduction": ("none", "sum", "mean")}
_RECURRENT = {"direction": ("forward", "reverse", "bidirectional"), "layout": (0, 1)}
_OF_ANY_OPERATOR = {"auto_pad": ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")}
_CHOICES: dict[str, Mapping[str, tuple[object, ...]]] = {
    "BitShift": {"direction": ("LEFT", "RIGHT")},
    "DepthToSpace": {"mode": ("DCR", "CRD")},
    "Gelu": {"approximate": ("none", "tanh")},
    "GridSample": {"mode": ("linear", "nearest", "cubic"), "padding_mode": ("zeros", "border", "reflection")},
    "GRU": _RECURRENT,
    "LpNormalization": {"p": (1, 2)},
    "LSTM": _RECURRENT,
    "Mod": {"fmod": (0, 1)},
    "NegativeLogLikelihoodLoss": _LOSS,
    "NonMaxSuppression": {"center_point_box": (0, 1)},
    "Pad": {"mode": ("constant", "reflect", "edge", "wrap")},
    "Resize": {
        "mode": ("nearest", "linear", "cubic"),
        "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        "coordinate_transformation_mode": (
            *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
            *("tf_crop_and_resize", "tf_half_pixel_for_nn"),  # The last stays in models that are lifted from opset 11.
        ),
    },
    "RNN": _RECURRENT,
    "RoiAlign": {"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
    "ScatterElements": _SCATTER,
    "ScatterND": _SCATTER,
    "SoftmaxCrossEntropyLoss": _LOSS,
}


def unknown_choice(op: str, attrs: Mapping[str, Any]) -> str | None:
    """What to say of the first attribute whose value is none of its choices."""
    for name, choices in {**_OF_ANY_OPERATOR, **_CHOICES.get(op, {})}.items():
        if attrs.get(name) not in (None, "", *choices):
            return f"its {name} is {attrs[name]!r}, and not one of {', '.join(map(str, choices))}"
    return None
