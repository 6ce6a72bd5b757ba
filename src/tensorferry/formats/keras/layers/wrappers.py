"""Layers around another layer, above all those of tensorflow-model-optimization."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.keras.layers.functions import LINEAR, Activation
from tensorferry.formats.keras.layers.table import EXPORT, Keras, reads
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.weight_counts import weight_count
from tensorferry.formats.keras.weights import role_of, role_rank
from tensorferry.formats.reading.operators.arithmetic import fake_quant, fake_quant_range
from tensorferry.ir import Array, Builder, Quantization, Value

_SCHEMES = tuple(
    f"Default{bits}Bit{kind}QuantizeConfig"
    for bits in "8N"
    for kind in ("", "Conv", "ConvTranspose", "Activation", "Output")
)
_RANGE_QUANTIZERS = ("AllValuesQuantizer", "LastValueQuantizer", "MovingAverageQuantizer")
_BOUNDED = {
    "softmax": Quantization(1 / 256, -128, np.int8),
    "sigmoid": Quantization(1 / 256, -128, np.int8),
    "tanh": Quantization(1 / 128, 0, np.int8),
}
"""Training gives these no range, since integer kernels fix their own."""

Range = tuple[Array, Array]


def _require_names(weights: Sequence[Value]) -> None:
    if any(role_of(w.name).isdigit() for w in weights):
        raise UnsupportedError("a .keras file does not name its weights", hint="save the model as .h5")


def _ranges(weights: Sequence[Value]) -> dict[str, Range]:
    """The trained ranges, by what they belong to: "kernel", "post_activation", "output"."""
    _require_names(weights)
    named = {role_of(w.name): w.array for w in weights}
    return {role[:-4]: (low, named[f"{role[:-4]}_max"]) for role, low in named.items() if role.endswith("_min")}


def _rounded(b: Builder, x: Value, trained: Range | None, bits: int, *, narrow: bool = False) -> Value:
    if trained is None:
        return x
    if not (trained[0] < trained[1]).all():
        raise InvalidModelError("its range is empty", hint="train the quantization-aware model before saving it")
    return fake_quant(b, x, fake_quant_range(*trained, bits, narrow=narrow, axis=x.rank - 1), narrow=narrow)


def _rounded_weight(w: Value, trained: Range | None, bits: int) -> Value:
    if trained is None:
        return w
    quant = fake_quant_range(*trained, bits, narrow=True, axis=w.rank - 1)
    integers = np.maximum(quant.quantize(w.array), quant.limits[0] + 1)
    return Value.constant(np.where(trained[0] < trained[1], integers, 0).astype(quant.dtype), w.name, quant=quant)


def _bounded(b: Builder, x: Value, y: Value, function: str) -> Value:
    """`y` is `function(x)`."""
    is_int8 = x.quant and x.quant.bits == 8 and not y.quant
    return b.requantize(y, _BOUNDED[function]) if is_int8 and function in _BOUNDED else y


@reads("QuantizeLayer")
def quantize_layer(b: Builder, x: Value, *, weights: list[Value], quantizer: Any) -> Value:
    if quantizer is None or quantizer["class_name"] == "NoQuantizer":
        return x
    kind, config = quantizer["class_name"], quantizer["config"]
    if kind == "FixedQuantizer":
        fixed = np.asarray(config["init_min"]), np.asarray(config["init_max"])
        return _rounded(b, x, fixed, 8, narrow=config["narrow_range"])  # It ignores its num_bits.
    require(kind in _RANGE_QUANTIZERS, f"its quantizer {kind} is custom code")
    (trained,) = _ranges(weights).values()
    return _rounded(b, x, trained, config["num_bits"], narrow=config["narrow_range"])


@reads("QuantizeWrapper", "QuantizeWrapperV2", inert=["name_prefix"])
def quantize_wrapper(
    b: Builder,
    *inputs: Value,
    weights: list[Value],
    keras: Keras,
    layer: Any,
    quantize_config: Any,
    training: bool = False,
) -> Value:
    if quantize_config["class_name"] == "OutputOnlyConfig":  # Which ranges exist tells the rest.
        quantize_config = quantize_config["config"]["quantize_config"]
    spec, ranges, scheme = Spec(layer), _ranges(weights), quantize_config["class_name"].rpartition(">")[2]
    if scheme not in (*_SCHEMES, "NoOpQuantizeConfig"):
        raise UnsupportedError(f"its quantize_config {scheme} is custom code, which alone knows the bits", hint=EXPORT)
    weight_bits, bits = (quantize_config["config"].get(f"num_bits_{kind}", 8) for kind in ("weight", "activation"))
    own = [w for w in weights if not role_of(w.name).endswith(("_min", "_max", "optimizer_step"))]
    own = [_rounded_weight(w, ranges.pop(role_of(w.name), None), weight_bits) for w in sorted(own, key=_rank)]
    before, after, output = (ranges.pop(name, None) for name in ("pre_activation", "post_activation", "output"))
    require(not ranges, f"the range of its {', '.join(ranges)} is not understood")
    function: Activation = keras.settings(spec).get("activation", LINEAR)

    def activate(b: Builder, x: Value) -> Value:
        x = _rounded(b, x, before, bits)
        y = _rounded(b, function(b, x), after, bits)
        return y if output else _bounded(b, x, y, function.name)

    replaced = dataclasses.replace(function, replacement=activate) if "activation" in spec.config else None
    (y,) = keras.call(b, spec, inputs, own, activation=replaced, training=training)
    y = _rounded(b, y, output, bits)
    return _bounded(b, inputs[0], y, "softmax") if spec.class_name == "Softmax" else y


def _rank(weight: Value) -> int:
    return role_rank(weight.name)


@reads("QuantizeAnnotate", inert=["quantize_config"])
def annotated(
    b: Builder, *inputs: Value, weights: list[Value], keras: Keras, layer: Any, training: bool = False
) -> list[Value]:
    return keras.call(b, Spec(layer), inputs, weights, training=training)


@reads("PruneLowMagnitude", inert=["pruning_schedule", "block_size", "block_pooling_type", "sparsity_m_by_n"])
def pruned(
    b: Builder, *inputs: Value, weights: list[Value], keras: Keras, layer: Any, training: bool = False
) -> list[Value]:
    """Every call applies the masks, which come in the order of the weights that they belong to."""
    _require_names(weights)
    masks = [w.array for w in weights if role_of(w.name) == "mask"]
    own = [w for w in weights if role_of(w.name) not in ("mask", "threshold", "pruning_step")]
    for place, w in enumerate(own):
        if masks and masks[0].shape == w.shape:
            own[place] = Value.constant(w.array * masks.pop(0), w.name)
    require(not masks, "its pruning masks do not fit its weights")
    return keras.call(b, Spec(layer), inputs, own, training=training)


@reads("SpectralNormalization", inert=["power_iterations"])
def spectral_normalization(b: Builder, x: Value, *, weights: list[Value], keras: Keras, layer: Any) -> list[Value]:
    """Training leaves the kernel normalized. A .keras file has the wrapper's own weights first."""
    spec, own = Spec(layer), [w for w in weights if role_of(w.name) != "vector_u"]
    return keras.call(b, spec, [x], own[-count.total :] if (count := weight_count(spec)) else own)
