"""`--define`: what the user says that a Lambda or a custom layer computes, and which layers that is about."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tensorferry.errors import UsageError
from tensorferry.formats.keras.expressions import Expression
from tensorferry.formats.keras.flattening import Tensor
from tensorferry.formats.keras.layers.table import as_float
from tensorferry.formats.keras.specs import Spec, plain
from tensorferry.formats.keras.wiring import leaves
from tensorferry.formats.reading.source import Layer
from tensorferry.ir import Builder, Value
from tensorferry.options import Definitions


class Definition:
    def __init__(self, text: str) -> None:
        self.text, self._expression = text.strip(), Expression(text)

    def build(self, b: Builder, spec: Spec, call: tuple[Any, dict[str, Any]], weights: Sequence[Value]) -> list[Value]:
        """`call` has the arguments and the keywords that the layer was called with."""
        args, keywords = call[0], {key: item for key, item in call[1].items() if key not in ("mask", "training")}
        inputs = [as_float(b, x) if x.dtype.kind == "f" else x for x in leaves([args, keywords], Value)]
        settings = spec.config.get("arguments") if spec.class_name == "Lambda" else spec.config
        known = {key: item for key, item in {**plain(settings or {}), **keywords}.items() if _is_numbers(item)}
        known |= {f"w{place}": w for place, w in enumerate(weights)}
        known |= {"w": weights[0] if len(weights) == 1 else list(weights)} if weights else {}
        if weights and not any(re.fullmatch(r"w\d*", name) for name in self._expression.names):
            raise UsageError(
                f"it has {len(weights)} weights, and {self.text} uses none", hint="they are w0, w1 and so on"
            )
        return self._expression.build(b, inputs, known)


def _is_numbers(item: Any) -> bool:
    return all(map(_is_numbers, item)) if isinstance(item, list) else isinstance(item, int | float | Value)


def defined_layers(layers: Sequence[Layer], given: Definitions) -> dict[Layer, Definition]:
    """A name is that of a layer, with or without the models around it, or else of a class of layers."""
    own = [layer for layer in layers if layer.raw.spec]
    by_name: dict[Layer, Definition] = {}
    by_class: dict[Layer, Definition] = {}
    for name, text in _pairs(given).items():
        definition = Definition(text)
        exact = [layer for layer in own if layer.name == name]
        nested = [layer for layer in own if layer.name.endswith(f"/{name}")]
        if not exact and len({layer.raw.spec for layer in nested}) > 1:
            names = dict.fromkeys(layer.name for layer in nested)
            raise UsageError(f"several layers are called '{name}':", problems=names, hint="give the whole name")
        of_class = [] if exact or nested else [layer for layer in own if layer.raw.spec.class_name == name]
        if not (exact or nested or of_class):
            close = difflib.get_close_matches(name, [layer.name for layer in own], 1)
            hint = f"did you mean '{close[0]}'?" if close else "`tensorferry inspect` lists the layers"
            raise UsageError(f"--define names '{name}', which is no layer of the model", hint=hint)
        by_name |= dict.fromkeys(exact or nested, definition)
        by_class |= dict.fromkeys(of_class, definition)
    return by_class | by_name


def _pairs(given: Definitions) -> Mapping[str, str]:
    if isinstance(given, Mapping):
        return given
    pairs: dict[str, str] = {}
    for item in [given] if isinstance(given, str) else given:
        name, _, text = map(str.strip, item.partition("="))
        if not name or not text:
            raise UsageError(f"--define takes a layer and what it computes, like 'lambda=x/255', not '{item}'")
        if pairs.setdefault(name, text) != text:
            raise UsageError(f"--define has two definitions of '{name}'")
    return pairs


def how_to_define(layer: Layer) -> str:
    example = "x0+x1" if len(leaves(layer.raw.args, Tensor)) > 1 else "x/127.5-1"
    name = layer.name.replace("'", "'\\''")  # So that the name stays text in a shell.
    return f"if it is arithmetic, say what it computes, as in --define '{name}={example}'"
