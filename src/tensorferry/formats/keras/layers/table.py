"""The reader's table, and how a layer's call reaches an entry.

An entry is `function(b, *inputs, **settings)`. The inputs are the tensors that the layer was called on, one by one
even if Keras took a list. The settings are the layer's config and the keywords of the call, without those that only
training uses. An entry that names them also gets:

- `weights`: a list of constants, in the order of `layer.get_weights()`;
- `keras`: the `Keras` that saved the model.

The settings `activation` and `recurrent_activation` arrive as an `Activation`, to be called as `activation(b, x)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.functions import activation_from
from tensorferry.formats.keras.specs import Spec, plain
from tensorferry.formats.keras.weight_counts import weight_count
from tensorferry.formats.tables import ReaderTable
from tensorferry.ir import Builder, Value

FOLD_TIME, UNFOLD_TIME = "TimeDistributed (in)", "TimeDistributed (out)"

reads = ReaderTable(
    inert=("name", "trainable", "dtype", "autocast", "batch_input_shape", "input_dtype", "seed", "training")
)

_ONLY_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


def operator_name(spec: Spec, version: int) -> str:
    return spec.class_name


@dataclass(frozen=True)
class Keras:
    version: tuple[int, ...]
    backend: str | None = None

    def settings(self, spec: Spec) -> dict[str, Any]:
        settings = {key: plain(item) for key, item in spec.config.items() if not key.endswith(_ONLY_FOR_TRAINING)}
        for key in settings.keys() & ("activation", "recurrent_activation"):
            settings[key] = activation_from(settings[key], self.version[0])
        return settings

    def call(
        self,
        b: Builder,
        op: str,
        spec: Spec | None,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        weights: Sequence[Value],
    ) -> list[Any]:
        if spec and (count := weight_count(spec)) and count.total != len(weights):
            raise InvalidModelError(f"it has {count.total} weights, but the file holds {len(weights)}")
        settings = (self.settings(spec) if spec else {}) | {k: v for k, v in kwargs.items() if v is not None}
        inputs = [*args[0], *args[1:]] if args and isinstance(args[0], list) else args
        return reads.translate(b, op, inputs, settings, weights=list(weights), keras=self)


def refuse_training(training: object) -> None:
    require(not training, "it is called with training=True, so it acts as in training")


def as_float(b: Builder, x: Value) -> Value:
    return b.cast(x, "float32")


def each_axis(setting: int | Sequence[int], count: int) -> list[int]:
    """A setting that may be one number for all the axes."""
    items = [setting] * count if isinstance(setting, int) else list(setting)
    return items * count if len(items) == 1 else items


def is_channels_first(data_format: str | None) -> bool:
    if data_format not in (None, "channels_first", "channels_last"):
        raise InvalidModelError(f"there is no data_format '{data_format}'")
    return data_format == "channels_first"


def spatial_axes(x: Value, data_format: str | None) -> list[int]:
    return list(range(2, x.rank) if is_channels_first(data_format) else range(1, x.rank - 1))


def to_channels_first(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if is_channels_first(data_format) else b.to_channels_first(x)


def from_channels_first(b: Builder, x: Value, data_format: str | None) -> Value:
    return x if is_channels_first(data_format) else b.to_channels_last(x)
