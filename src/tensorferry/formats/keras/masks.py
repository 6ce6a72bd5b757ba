"""The masks that Keras passes along with tensors, made into tensors of their own."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence

from tensorferry.errors import UnsupportedError, require
from tensorferry.formats.keras.flattening import FlatModel, Tensor, Use
from tensorferry.formats.keras.layers.merging import MERGES
from tensorferry.formats.keras.layers.preprocessing import present_steps
from tensorferry.formats.keras.layers.recurrent import RECURRENT, results_before_states
from tensorferry.formats.keras.layers.reshaping import fold_time, unfold_time
from tensorferry.formats.keras.layers.table import (
    BUILT_IN,
    ENTER_MODEL,
    EXPORT,
    FOLD_TIME,
    UNFOLD_TIME,
    Keras,
    is_operation,
)
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.formats.keras.wiring import leaves
from tensorferry.formats.reading.operators import arithmetic, slicing
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Builder, Value

MASK = "(mask)"
"""The operator that gives a layer's mask. Its `raw` is that layer."""

Readers = dict[str, list[Layer]]

_DOT_ATTENTION = ("Attention", "AdditiveAttention")
_HEADED_ATTENTION = ("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention")
_WRAPPERS = ("QuantizeWrapper", "QuantizeWrapperV2", "QuantizeAnnotate", "PruneLowMagnitude")
_READING = (*RECURRENT, *_WRAPPERS, "GlobalAveragePooling1D", "Softmax")
_PASSING = frozenset(
    """Activation ActivityRegularization AlphaDropout BatchNormalization Dense Dropout ELU GaussianDropout GaussianNoise
    GroupNormalization LayerNormalization LeakyReLU PReLU ReLU Softmax SpatialDropout1D SpatialDropout2D
    SpatialDropout3D SyncBatchNormalization ThresholdedReLU UnitNormalization""".split()  # noqa: SIM905
).union(MERGES, _DOT_ATTENTION, _HEADED_ATTENTION, ("Concatenate", ENTER_MODEL, FOLD_TIME, UNFOLD_TIME))
_CASTS = ("ops.Cast", "ops.ConvertToTensor")
"""To the same type they give the very tensor that they were given, with its mask."""
_PASSING_IN_3 = ("Identity", "Normalization", "Rescaling", *_CASTS)
_NEEDING_INPUTS = ("Embedding", "Masking", "Concatenate", UNFOLD_TIME, *_CASTS)


def add_masks(model: FlatModel, keras: Keras) -> None:
    """Give every masked tensor a layer that computes its mask, and hand that to the layers that read masks."""
    readers: Readers = collections.defaultdict(list)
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
    erased = _erased_by_attention(readers, masks, keras) if keras.has(Quirk.ATTENTION_ERASES_MASKS) else set()

    def masks_for(layer: Layer) -> list[Tensor | None]:
        return [None if (layer, x.name) in erased else masks.get(x.name) for x in _tensors(layer.raw)]

    for layer, mask in masking.items():
        found = [layer.raw.kwargs["mask"]] if _is_given_mask(layer) else masks_for(layer)
        needed = _tensors(layer.raw) if layer.op in _NEEDING_INPUTS else []
        model.layers.append(Use([needed, found], {"of": layer}).layer(MASK, layer.name, [mask]))
    for layer in dict.fromkeys(reader for name in masks for reader in readers[name]):
        _hand_over(layer, masks_for(layer), keras)


def _erased_by_attention(readers: Readers, masked: Iterable[str], keras: Keras) -> set[tuple[Layer, str]]:
    """The layers that read a tensor after attention has taken its mask away."""
    erased = set()
    for name in masked:
        using = [
            layer for layer in dict.fromkeys(readers[name]) if layer.op in _READING or _masked_outputs(layer, keras)
        ]
        for attention, other in itertools.permutations(using, 2):
            if attention.op == "MultiHeadAttention" and _leads_to(readers, attention, other):
                erased.add((other, name))
            elif attention.op == "MultiHeadAttention" and not _leads_to(readers, other, attention):
                raise UnsupportedError(
                    f"whether {other} sees the mask of '{name}' depends on whether Keras runs it before {attention}",
                    hint=EXPORT,
                )
    return erased


def _leads_to(readers: Readers, first: Layer, last: Layer) -> bool:
    reached, seen = [first], {first}
    for layer in reached:
        if layer is last:
            return True
        fresh = [reader for name in layer.outputs for reader in readers.get(name, ()) if reader not in seen]
        reached += dict.fromkeys(fresh)
        seen.update(fresh)
    return False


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
    if layer.op in (*RECURRENT, UNFOLD_TIME) and keras.has(Quirk.SEQUENCES_END_MASKS):
        return 0
    if layer.op in (*MERGES, "Concatenate", *_DOT_ATTENTION) and keras.is_3:
        return int(keras.has(Quirk.MERGES_KEEP_ANY_STEP))
    if layer.op in RECURRENT:
        spec = layer.raw.spec
        inner = spec.inner("layer") if layer.op == "Bidirectional" else spec
        return results_before_states(spec) if inner.config.get("return_sequences") else 0
    if layer.op == "Lambda":
        return int(layer.raw.spec.config.get("mask") is not None)
    if layer.op == "Identity" and layer.raw.spec is None:  # The boundary of a nested model.
        return 1
    op = layer.raw.spec.inner("layer").class_name if layer.op == "SpectralNormalization" and keras.is_3 else layer.op
    return int(op in _PASSING or (keras.is_3 and op in _PASSING_IN_3) or _is_foreign(layer))


def _is_foreign(layer: Layer) -> bool:
    return layer.op not in BUILT_IN and not is_operation(layer.op)


def _hand_over(layer: Layer, found: Sequence[Tensor | None], keras: Keras) -> None:
    """A mask that the call names itself comes first."""
    use: Use = layer.raw
    offered: dict[str, object] = {}
    if layer.op in _HEADED_ATTENTION:
        offered = dict(zip(("query_mask", "value_mask", "key_mask"), found, strict=False))
        if layer.op == "MultiHeadAttention" and keras.has(Quirk.ATTENTION_ERASES_MASKS):
            use.kwargs.pop("query_mask", None)
    elif layer.op in RECURRENT and keras.is_3 and len(use.inputs) > 1:
        return  # Keras 3 fills in `mask` only for a call with one tensor.
    elif layer.op in _DOT_ATTENTION or (
        keras.has(Quirk.MERGES_KEEP_ANY_STEP) and layer.op in ("Multiply", "Maximum", "Minimum")
    ):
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
    if layer.op in _CASTS:
        wanted = layer.raw.kwargs.get("dtype") or layer.raw.spec.config.get("dtype")
        return masks[0] if wanted in (None, inputs[0].dtype.name) else None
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
    known = list(dict.fromkeys(filter(None, masks)))
    if keras.has(Quirk.MERGES_KEEP_ANY_STEP):
        return functools.reduce(b.Or, known) if all(masks) else None
    return functools.reduce(b.And, known)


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
