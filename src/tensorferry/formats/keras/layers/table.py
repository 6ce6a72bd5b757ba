"""The reader's table, and how a layer's call reaches an entry.

An entry is `function(b, *inputs, **settings)`. The inputs are the tensors that the layer was called on, one by one
even if Keras took a list. The settings are the layer's config and the keywords of the call, without those that only
training uses. An entry that names them also gets:

- `weights`: a list of constants, in the order of `layer.get_weights()`;
- `keras`: the `Keras` that saved the model.

`activation` and `recurrent_activation` arrive as an `Activation`, to be called as `activation(b, x)`. A masked input
adds the setting `mask`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorferry.errors import InvalidModelError, UnsupportedError, require
from tensorferry.formats.keras.layers.functions import BUILT_IN_ACTIVATIONS, Activation, named_activation
from tensorferry.formats.keras.quirks import Quirk
from tensorferry.formats.keras.specs import Spec, is_own_package, plain
from tensorferry.formats.keras.weight_counts import weight_count
from tensorferry.formats.reading.table import ReaderTable
from tensorferry.ir import Builder, Value

reads = ReaderTable(
    inert=("name", "trainable", "dtype", "autocast", "batch_input_shape", "input_dtype", "seed", "training")
)
BUILT_IN: set[str] = set()
"""The entries that no plugin added."""

ENTER_MODEL = "(input)"
"""What a tensor goes through as it enters a nested model."""
FOLD_TIME, UNFOLD_TIME = "TimeDistributed (in)", "TimeDistributed (out)"
EXPORT = "export a SavedModel with model.export('folder') and convert that"
WAYS_OUT = f"{EXPORT}; or register a translation in a plugin (see docs/formats/keras.md)"
TFJS = "tfjs"
"""The backend of every model that TF.js loads."""

_CASTING = ("CenterCrop", "Normalization", "Rescaling", "Resizing")
"""The layers that cast to their own dtype even if that is an integer type."""
ONLY_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


def is_operation(op: str) -> bool:
    """Whether it is a function that was applied to tensors, such as ops.Add or tf.math.add, and no layer."""
    return op.startswith(("ops.", "tf."))


@dataclass(frozen=True)
class Keras:
    version: tuple[int, ...]
    backend: str | None = None

    @property
    def is_3(self) -> bool:
        return self.version >= (3,)

    def has(self, quirk: Quirk) -> bool:
        return self.version >= quirk.value[0]

    def operator(self, spec: Spec) -> str:
        """The name of a layer's entry."""
        kind = spec.class_name
        if spec.is_custom:
            return f"Custom>{kind}" if kind in BUILT_IN else kind
        if kind in ("TFOpLambda", "SlicingOpLambda"):
            return f"tf.{spec.config['function']}"
        module = spec.entry.get("module")
        is_function = ".ops" in module if module else self.is_3 and "trainable" not in spec.config
        return f"ops.{kind}" if is_function else kind

    def settings(self, spec: Spec) -> dict[str, Any]:
        settings = {key: plain(item) for key, item in spec.config.items() if not key.endswith(ONLY_FOR_TRAINING)}
        for key in settings.keys() & ("activation", "recurrent_activation"):
            settings[key] = self._activation(settings[key])
        return {} if spec.class_name.endswith("OpLambda") else settings

    def _activation(self, config: Any) -> Activation:
        if not isinstance(config, dict):
            return named_activation(str(config or "linear"), self.is_3)
        match config["class_name"]:
            case "function":
                activation = named_activation(str(config["config"]), self.is_3)
                if self.is_3 and activation.name in BUILT_IN_ACTIVATIONS and not is_own_package(config.get("module")):
                    return Activation(f"Custom>{config['config']}")
                return activation
            case "QuantizeAwareActivation":
                return self._activation(config["config"]["activation"])
            case "NoOpActivation":
                return Activation()
        layer = Spec(config)
        return Activation(layer.class_name, replacement=lambda b, x: self.call(b, layer, [x])[0])

    def call(
        self, b: Builder, spec: Spec, args: Sequence[Any], weights: Sequence[Value] = (), /, **kwargs: Any
    ) -> list[Any]:
        """The results of a layer. `kwargs` that are not None take the place of its config's settings."""
        op = self.operator(spec)
        if op not in reads:
            raise UnsupportedError(_why_unknown(op), hint=WAYS_OUT)
        _require_float_policy(op, spec.config.get("dtype"))
        if (count := weight_count(spec)) and count.total != len(weights):
            raise InvalidModelError(
                f"Keras's {op} has {count.total} weights, but the file holds {len(weights)}",
                hint=f"if it is a custom layer of that name, {EXPORT}",
            )
        if not is_operation(op):
            spread = [*args[0], *args[1:]] if args and isinstance(args[0], list) else args
            args = [as_float(b, x) if isinstance(x, Value) and x.dtype.kind == "f" else x for x in spread]
        settings = self.settings(spec) | {key: item for key, item in kwargs.items() if item is not None}
        return reads.translate(b, op, args, settings, weights=list(weights), keras=self)


def _require_float_policy(op: str, policy: Any) -> None:
    if "_from_" in str(policy) or "Quantized" in str(policy):
        raise UnsupportedError(
            "it is quantized, by Keras's model.quantize(), and such weights are not read",
            hint="save the model before that call, and convert it with --quantize",
        )
    name = str(policy["config"].get("name") if isinstance(policy, dict) else policy)
    require(op not in _CASTING or not name.startswith(("int", "uint")), f"it computes in {name}, not in floats")


def _why_unknown(op: str) -> str:
    if op == "Lambda":
        return "a Lambda is Python code, which is never executed"
    if is_operation(op):
        return "this function has no translation"
    return f"{op.removeprefix('Custom>')} is a custom layer, or one of Keras's that has no translation"


def refuse_training(training: object) -> None:
    require(not training, "it is called with training=True, so it acts as in training")


def as_float(b: Builder, x: Value) -> Value:
    return b.cast(x, "float32")


def each_axis(setting: int | Sequence[int], count: int) -> list[int]:
    """A setting that may be one number for all the axes."""
    items = [setting] if isinstance(setting, int) else list(setting)
    return items * count if len(items) == 1 else items


def sorted_axes(x: Value, axis: int | Sequence[int] | None) -> list[int]:
    """None stands for all."""
    every = range(x.rank)
    return sorted({every[item] for item in (every if axis is None else each_axis(axis, 1))})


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
