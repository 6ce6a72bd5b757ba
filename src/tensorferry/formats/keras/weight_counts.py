"""How many weights each built-in layer has. Files store them by position, so a wrong count shifts them all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tensorferry.formats.keras.specs import Spec

_AFFINE = {"center": True, "scale": True}
_ALWAYS_AND_OPTIONAL: dict[tuple[str, ...], tuple[int, dict[str, bool]]] = {
    (
        *("Dense", "Conv1D", "Conv2D", "Conv3D", "Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"),
        *("DepthwiseConv1D", "DepthwiseConv2D", "LocallyConnected1D", "LocallyConnected2D"),
    ): (1, {"use_bias": True}),
    (
        *("SeparableConv1D", "SeparableConv2D", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D", "CuDNNLSTM", "CuDNNGRU"),
        *("SimpleRNN", "LSTM", "GRU", "SimpleRNNCell", "LSTMCell", "GRUCell"),
    ): (2, {"use_bias": True}),
    ("Embedding", "LayerScale", "PReLU", "RMSNormalization"): (1, {}),
    ("EinsumDense",): (1, {"bias_axes": False}),
    ("GroupNormalization", "LayerNormalization"): (0, _AFFINE),
    ("AdditiveAttention",): (0, {"use_scale": True}),
}
"""The number of weights that are always there, and the settings that add one, with their defaults."""
_TRAINED = {kind: counts for kinds, counts in _ALWAYS_AND_OPTIONAL.items() for kind in kinds}


class WeightCount(NamedTuple):
    trained: int = 0
    fixed: int = 0

    @property
    def total(self) -> int:
        return self.trained + self.fixed


def weight_count(layer: Spec) -> WeightCount | None:
    """None for a layer without weights, and for one that is not known. A model counts the known ones."""
    count = None if layer.is_custom else _when_trainable(layer)
    is_frozen = not layer.config.get("trainable", True) and not layer.is_model
    return WeightCount(0, count.total) if count and is_frozen else count


def _when_trainable(layer: Spec) -> WeightCount | None:
    config = layer.config

    def enabled(defaults: dict[str, bool]) -> int:
        return sum(bool(config.get(key, default)) for key, default in defaults.items())

    if layer.is_model:
        return _sum(layer.layers)
    match layer.class_name:
        case "LayerNormalization" if config.get("rms_scaling"):
            return WeightCount(1)
        case kind if kind in _TRAINED:
            return WeightCount(_TRAINED[kind][0] + enabled(_TRAINED[kind][1]))
        case "BatchNormalization" | "BatchNormalizationV1" | "SyncBatchNormalization":
            return WeightCount(enabled(_AFFINE), 5 if config.get("renorm") else 2)
        case "Normalization" if config.get("mean") is None:
            return WeightCount(0, 3)
        case "MultiHeadAttention" | "GroupedQueryAttention" | "GroupQueryAttention":
            return WeightCount((4 + bool(config.get("use_gate"))) * (1 + enabled({"use_bias": True})))
        case "STFTSpectrogram":
            return WeightCount(1 if config.get("mode") in ("real", "imag") else 2)
        case "Attention":
            return WeightCount(enabled({"use_scale": False}) + (config.get("score_mode") == "concat"))
        case "Bidirectional" if all(map(weight_count, layer.directions)):
            return _sum(layer.directions)
        case "TimeDistributed":
            return weight_count(layer.inner("layer"))
        case "RNN" if all(map(weight_count, layer.cells)):
            return _sum(layer.cells)
    return None


def _sum(layers: Iterable[Spec]) -> WeightCount:
    counts = [weight_count(layer) or WeightCount() for layer in layers]
    return WeightCount(sum(count.trained for count in counts), sum(count.fixed for count in counts))
