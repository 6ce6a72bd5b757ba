"""The masks that Keras passes along with tensors, made into tensors of their own."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

from tensorferry.errors import require
from tensorferry.formats.idioms import arithmetic, slicing
from tensorferry.formats.keras.flattening import FlatModel, Tensor, Use
from tensorferry.formats.keras.layers.merging import MERGES
from tensorferry.formats.keras.layers.preprocessing import present_steps
from tensorferry.formats.keras.layers.recurrent import RECURRENT, results_before_states
from tensorferry.formats.keras.layers.reshaping import fold_time, unfold_time
from tensorferry.formats.keras.layers.table import BUILT_IN, FOLD_TIME, UNFOLD_TIME, Keras, is_operation
from tensorferry.formats.keras.wiring import leaves
from tensorferry.formats.source import Layer
from tensorferry.ir import Builder, Value

MASK = "(mask)"
"""The operator that gives a layer's mask. Its `raw` is that layer."""

_DOT_ATTENTION = ("Attention", "AdditiveAttention")
_HEADED_ATTENTION = ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2", "QuantizeAnnotate", "PruneLowMagnitude")
_READING = (*RECURRENT, *_WRAPPERS, "GlobalAveragePooling1D", "Softmax")
_PASSING = frozenset(
    """Activation ActivityRegularization AlphaDropout BatchNormalization Dense Dropout ELU GaussianDropout GaussianNoise
    GroupNormalization Identity LayerNormalization LeakyReLU PReLU ReLU Softmax SpatialDropout1D SpatialDropout2D
    SpatialDropout3D SyncBatchNormalization ThresholdedReLU UnitNormalization""".split()  # noqa: SIM905
).union(MERGES, _DOT_ATTENTION, _HEADED_ATTENTION, ("Concatenate", FOLD_TIME, UNFOLD_TIME))
_PASSING_IN_3 = ("Normalization", "Rescaling")


def add_masks(model: FlatModel, keras: Keras) -> None:
    """Give every masked tensor a layer that computes its mask, and hand that to the layers that read masks."""
    readers = collections.defaultdict(list)
    for layer in model.layers:
        for name in layer.inputs:
            readers[name].append(layer)
    masks: dict[str, Tensor] = {}
    pending, masking = [layer for layer in model.layers if _starts_mask(layer)], {}
    while pending:
        if (layer := pending.pop()) not in masking:
            masking[layer] = model.namer(f"{layer.outputs[0]}/mask")
            for name in layer.outputs[: _masked_outputs(layer, keras) or 1]:
                masks[name] = Tensor(masking[layer])
                pending += [reader for reader in readers[name] if _masked_outputs(reader, keras)]
    for layer, mask in masking.items():
        tensors = _tensors(layer.raw)
        given = layer.raw.kwargs["mask"] if _is_given_mask(layer) else None
        found = [given] if given else [masks.get(tensor.name) for tensor in tensors]
        needed = tensors if layer.op in ("Embedding", "Masking", "Concatenate", UNFOLD_TIME) else []
        model.layers.append(Use([needed, found], {"of": layer}).layer(MASK, layer.name, [mask]))
    for layer in dict.fromkeys(reader for name in masks for reader in readers[name]):
        _hand_over(layer, masks, keras)


def _tensors(use: Use) -> list[Tensor]:
    return leaves([use.args, [use.kwargs.get(key) for key in ("query", "value", "key")]], Tensor)


def _is_given_mask(layer: Layer) -> bool:
    """Whether it stands for the input of a nested model that was called with a mask."""
    return layer.raw.spec is None and "mask" in layer.raw.kwargs


def _starts_mask(layer: Layer) -> bool:
    is_padded = layer.op == "Embedding" and layer.raw.spec.config.get("mask_zero")
    return bool(is_padded) or layer.op == "Masking" or _is_given_mask(layer)


def _masked_outputs(layer: Layer, keras: Keras) -> int:
    """How many of its first outputs keep the mask of its inputs. A plugin's layer is taken to pass it on."""
    if layer.op in RECURRENT:
        spec = layer.raw.spec
        inner = spec.inner("layer") if layer.op == "Bidirectional" else spec
        return results_before_states(spec) if inner.config.get("return_sequences") else 0
    return int(layer.op in _PASSING or (keras.is_3 and layer.op in _PASSING_IN_3) or _is_foreign(layer))


def _is_foreign(layer: Layer) -> bool:
    return layer.op not in BUILT_IN and not is_operation(layer.op)


def _hand_over(layer: Layer, masks: dict[str, Tensor], keras: Keras) -> None:
    """A mask that the call names itself comes first."""
    use: Use = layer.raw
    found = [masks.get(tensor.name) for tensor in _tensors(use)]
    offered: dict[str, object] = {}
    if layer.op in _HEADED_ATTENTION:
        offered = dict(zip(("query_mask", "value_mask", "key_mask"), found, strict=False))
    elif layer.op in _DOT_ATTENTION or (keras.is_3 and layer.op in ("Multiply", "Maximum", "Minimum")):
        offered = {"mask": found}
    elif layer.op in _READING or _is_foreign(layer):
        offered = {"mask": found[0] if layer.op in _READING or len(found) == 1 else found}
    use.kwargs |= {key: mask for key, mask in offered.items() if not leaves(use.kwargs.get(key), Tensor)}
    layer.inputs = use.inputs


def mask_of(
    b: Builder, layer: Layer, inputs: Sequence[Value], masks: Sequence[Value | None], keras: Keras
) -> Value | None:
    """The mask of a layer's result: booleans, without its last axis."""
    if layer.op == "Embedding":
        return b.Not(b.Equal(inputs[0], 0))
    if layer.op == "Masking":
        return present_steps(b, inputs[0], layer.raw.spec.config.get("mask_value", 0.0))
    known = [b.cast(mask, "bool") for mask in masks if mask]
    if not known:
        return None
    if layer.op == FOLD_TIME:
        return fold_time(b, known[0]) if known[0].rank > 2 else None
    if layer.op == UNFOLD_TIME:
        inner, outer = masks
        if keras.is_3:
            require(not inner or outer, "a mask that starts inside TimeDistributed is not supported")
            return outer
        return unfold_time(b, inner, inputs[1]) if inner else _any_within_step(b, known[0])
    if layer.op == "Concatenate":
        return _joined(b, inputs, masks, layer.raw.spec.config.get("axis", -1), keras)
    return _merged(b, masks, keras) if layer.op in MERGES else masks[0]


def _any_within_step(b: Builder, mask: Value) -> Value:
    return (
        arithmetic.reduce(b, "ReduceAny", mask, Value.constant(list(range(2, mask.rank))), False)
        if mask.rank > 2
        else mask
    )


def _merged(b: Builder, masks: Sequence[Value | None], keras: Keras) -> Value | None:
    """Keras 2 keeps the steps that all the inputs have, and Keras 3 those that any has."""
    known = [mask for mask in masks if mask]
    if keras.is_3 and len(known) < len(masks):
        return None
    return functools.reduce(b.Or if keras.is_3 else b.And, dict.fromkeys(known))


def _joined(
    b: Builder, inputs: Sequence[Value], masks: Sequence[Value | None], axis: int, keras: Keras
) -> Value | None:
    axis %= inputs[0].rank
    if axis == inputs[0].rank - 1:
        return _merged(b, masks, keras)
    everything = Value.constant(True)
    parts = [
        mask or slicing.fill(b, b.sizes(x.shape[:-1], x), everything) for x, mask in zip(inputs, masks, strict=True)
    ]
    return b.Concat(*parts, axis=axis)
