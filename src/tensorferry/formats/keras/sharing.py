"""The weights of every layer, however deep. A layer that is used in several places may be stored only once."""

from __future__ import annotations

from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.weights import Weights


def weights_by_layer(model: Spec, weights: Weights) -> dict[Spec, Weights]:
    ordered = _mark_repeats(model)
    shares = {model: weights}
    for layer in ordered:
        if layer.original and not shares[layer].stored:
            shares[layer] = shares[layer.original]
        own = shares[layer]
        if layer.is_model:
            shares.update(zip(layer.layers, own.among(layer.layers), strict=True))
        elif layer.class_name == "TimeDistributed":
            shares[layer.inner("layer")] = own
        elif layer.class_name == "RNN" and len(layer.cells) > 1:
            shares[layer] = Weights(item for share in own.among(layer.cells) for item in share.stored)
    return shares


def _mark_repeats(model: Spec) -> list[Spec]:
    """Every layer, in the order in which Keras visits them as it saves."""
    first: dict[object, Spec] = {}
    ordered, pending = [], [(model, model)]
    while pending:
        owner, layer = pending.pop()
        ordered.append(layer)
        original = first.setdefault(layer.entry.get("shared_object_id") or (owner, layer.name, layer is model), layer)
        layer.original = None if original is layer else original
        inner = [layer.inner("layer")] if layer.class_name == "TimeDistributed" else []
        pending += [(layer, child) for child in reversed(layer.layers if layer.is_model else inner)]
    return ordered
