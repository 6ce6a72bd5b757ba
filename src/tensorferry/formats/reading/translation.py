"""From a source's layers to a graph: only those between the chosen inputs and outputs, in an order that works."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorferry.errors import InvalidModelError, TensorferryError, UnsupportedError, UsageError, first_line
from tensorferry.formats.base import Format
from tensorferry.formats.reading.constants import as_constant, remember_constants
from tensorferry.formats.reading.feedback import feed_back, fix_batches
from tensorferry.formats.reading.selection import Sizes, chosen_inputs, chosen_outputs, chosen_state
from tensorferry.formats.reading.source import Layer, Source
from tensorferry.formats.writing.table import stop_hint
from tensorferry.ir import Builder, Graph, Origin, State, Value, limits
from tensorferry.ir.dims import BATCH, open_dim
from tensorferry.ir.nodes import NON_NEGATIVE
from tensorferry.ir.semantics.arguments import may_count_from_end
from tensorferry.ir.types import format_shape
from tensorferry.options import FormatOptions
from tensorferry.progress import progress
from tensorferry.rewrite.folding import fold_built

_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)
"""What code that trusts a file's structure raises when the file does not have it."""


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except TensorferryError as error:
        if str(path) not in error.message:
            error.message = f"cannot read {path}: {error.message}"
        raise
    except (*_SIGNS_OF_DAMAGE, OSError, EOFError) as error:
        reason = f"{type(error).__name__}: {first_line(error)}"
        raise InvalidModelError(
            f"cannot read {path}: it is damaged ({reason})", hint="download or save it again"
        ) from error


def parse_source(form: Format, path: Path, options: FormatOptions) -> Source:
    with _reading(path):
        source = form.parse(path, options)
        if len(source.layers) > limits.MOST_NODES:
            raise InvalidModelError(f"it has more than {limits.MOST_NODES:,} operators")
        return source


def read_graph(form: Format, path: Path, options: FormatOptions) -> tuple[Source, Graph]:
    source = parse_source(form, path, options)
    with _reading(path):
        return source, build_graph(source, options)


def build_graph(source: Source, options: FormatOptions) -> Graph:
    producers, shapes, chosen = _selection(source, options)
    pairs = chosen_state(source, {**source.tensors, **producers}, options.state)
    shown = chosen or [name for name in source.default_outputs(list(shapes)) if name not in pairs.values()]
    if not shown and pairs:
        hint = f"--outputs {next(iter(pairs.values()))} makes it an output too"
        raise UsageError("every output of the model is state, so a call would give nothing", hint=hint)
    if not shown:
        raise InvalidModelError("the model has no outputs", hint="name some with --outputs")
    outputs = [*shown, *dict.fromkeys(name for name in pairs.values() if name not in shown)]
    shapes |= {name: None for name in pairs if name not in (*source.inputs, *shapes)}
    whole = {name: _input(name, source.tensors[name], shapes.get(name)) for name in source.inputs}
    if pairs:
        fix_batches(whole, list(pairs))
    fixed = _constants(source, producers, whole, options)
    known = whole | fixed
    source.accept_inputs(known)
    cuts = {name: _cut(source, producers, known, name, shape) for name, shape in shapes.items() if name not in known}
    inputs = {**known, **cuts}
    variables = {name: _input(name, source.tensors[name], None) for name in source.state if name not in inputs}
    translation = _Translation(source, producers, {**inputs, **variables})
    translation.run(outputs)
    kept: list[str] = []
    while added := [name for name in variables if name in translation.needed and name not in kept]:
        kept += added
        translation.run(source.state[name].updated for name in added)
    translation.raise_problems(outputs)
    order = list(inputs if source.inputs_are_ordered else {**shapes, **inputs})
    if cuts or chosen or not source.inputs_are_ordered:
        order = [name for name in order if name in translation.needed or name in {*shapes, *fixed, *pairs}]
    state = [
        State(variables[n], translation.tensor(source.state[n].updated), source.state[n].initial)
        for n in variables
        if n in kept
    ]
    graph = Graph([inputs[name] for name in order if name not in fixed], map(translation.tensor, outputs), state)
    remember_constants(graph, [inputs[name] for name in order])
    for name, value in zip(outputs, graph.outputs, strict=True):
        value.name, value.origin = name, Origin(name)
    graph.prune()
    if not source.counts_indices_from_end:
        for node in graph.nodes:
            if may_count_from_end(node) and not node.inputs[1].is_constant:
                node.attrs[NON_NEGATIVE] = True
    source.finish(graph)
    if pairs:
        if both := [name for name in pairs if name in fixed]:
            raise UsageError(f"'{both[0]}' cannot be both state and a constant")
        starts = {name: own.stored for name in pairs if (own := source.tensors.get(name)) and own.is_constant}
        feed_back(graph, pairs, len(shown), starts)
    return graph


def survey(source: Source, options: FormatOptions) -> tuple[dict[str, Value], dict[Layer, TensorferryError]]:
    """For a model whose graph cannot be built: the tensors that can be told, and what is wrong with other layers."""
    producers, shapes, chosen = _selection(source, options)
    given = {name: _input(name, source.tensors[name], shapes.get(name)) for name in (*source.inputs, *source.state)}
    source.accept_inputs(given)
    translation = _Translation(source, producers, given | _constants(source, producers, given, options))
    translation.run(chosen or source.default_outputs(list(shapes)))
    return {name: value for name, value in translation.values.items() if isinstance(value, Value)}, translation.failures


def _selection(source: Source, options: FormatOptions) -> tuple[dict[str, Layer], dict[str, Sizes | None], list[str]]:
    """The layer that gives each tensor, and the inputs and outputs that the user chose."""
    producers = {name: layer for layer in source.layers for name in layer.outputs if name}
    known = {**source.tensors, **producers}
    return (
        producers,
        chosen_inputs(source, known, options.inputs),
        chosen_outputs(source, known, options.outputs),
    )


def _constants(
    source: Source, producers: dict[str, Layer], inputs: dict[str, Value], options: FormatOptions
) -> dict[str, Value]:
    given = options.constants or {}
    names = chosen_outputs(source, {**source.tensors, **producers}, list(given))
    return {
        name: as_constant(name, numbers, inputs.get(name) or _inner(source, producers, inputs, name))
        for name, numbers in zip(names, given.values(), strict=True)
    }


def _input(name: str, declared: Value, sizes: Sizes | None) -> Value:
    value = declared.detached()
    value.name, value.origin, value.data, value.symbolic = name, Origin(name), None, None
    if sizes is not None:
        if declared.dims is not None and len(sizes) != declared.rank:
            given = format_shape([size or "?" for size in sizes])
            raise TensorferryError(f"the input '{name}' is {format_shape(declared.dims)}, so it cannot be {given}")
        own = declared.dims or [open_dim() if axis else BATCH for axis in range(len(sizes))]
        value.dims = tuple(size or dim for size, dim in zip(sizes, own, strict=True))
    limits.check_tensor_size([dim for dim in value.dims or () if isinstance(dim, int)], value.dtype)
    return value


def _inner(source: Source, producers: dict[str, Layer], inputs: dict[str, Value], name: str) -> Value | None:
    """An inner tensor, with the type that the layers before it give it, or else the file."""
    given = {key: value.detached() for key, value in inputs.items()}
    upstream = _Translation(source, producers, given | {key: source.tensors[key].detached() for key in source.state})
    upstream.run([name])
    found = upstream.values.get(name)
    return found if isinstance(found, Value) else source.tensors.get(name)


def _cut(
    source: Source, producers: dict[str, Layer], inputs: dict[str, Value], name: str, sizes: Sizes | None
) -> Value:
    found = _inner(source, producers, inputs, name)
    if sizes is None and (found is None or found.dims is None):
        raise UnsupportedError(
            f"the shape of '{name}' cannot be told", hint=f"give it, as in --inputs {name}=1x96x96x3"
        )
    return _input(name, found or Value(), sizes)


class _Translation:
    def __init__(self, source: Source, producers: dict[str, Layer], given: dict[str, Value]) -> None:
        self.source, self.producers = source, producers
        self.values: dict[str, Any] = dict(given)
        self.given = set(given)
        self.needed: set[str] = set()
        self.ordered: dict[Layer, bool] = {}
        """Each layer that was reached, and whether all that it needs has been."""
        self.failures: dict[Layer, TensorferryError] = {}
        self.lost: set[str] = set()
        """Tensors that depend on a failure."""

    def run(self, names: Iterable[str]) -> None:
        for layer in progress(self._order(names), "reading"):
            self._translate(layer)

    def _order(self, wanted: Iterable[str]) -> list[Layer]:
        order = []
        stack: list[tuple[Layer | None, Iterator[str]]] = [(None, iter(wanted))]
        while stack:
            layer, pending = stack[-1]
            for name in filter(None, pending):
                self.needed.add(name)
                producer = None if name in self.given else self.producers.get(name)
                if producer is None:
                    self._load(name, layer)
                elif producer not in self.ordered:
                    self.ordered[producer] = False
                    stack.append((producer, iter(producer.inputs)))
                    break
                elif not self.ordered[producer]:
                    raise InvalidModelError(f"its operators form a cycle through {producer}")
            else:
                stack.pop()
                if layer:
                    self.ordered[layer] = True
                    order.append(layer)
        return order

    def _load(self, name: str, reader: Layer | None) -> None:
        if name not in self.values:
            declared = self.source.tensors.get(name)
            if declared is None or not declared.is_constant:
                raise InvalidModelError(f"nothing produces '{name}', which {reader or 'an output'} needs")
            self.values[name] = declared.detached()
            self.values[name].name = name

    def _translate(self, layer: Layer) -> None:
        if not self.lost.isdisjoint(layer.inputs):
            self.lost.update(filter(None, layer.outputs))
        try:
            if all(name in self.values for name in layer.inputs if name):
                return self._build(layer)
            if not self.source.knows(layer):
                raise UnsupportedError("this operator is not supported")
        except TensorferryError as error:
            self.failures[layer] = error
        except _SIGNS_OF_DAMAGE as error:
            self.failures[layer] = InvalidModelError(
                f"its inputs or attributes do not fit together ({first_line(error)})"
            )
        for name in filter(None, layer.outputs):
            self.lost.add(name)
            # With the type that the file states, the layers that follow can still be tried.
            if (declared := self.source.tensors.get(name)) and declared.dims is not None:
                self.values.setdefault(name, declared.detached())

    def _build(self, layer: Layer) -> None:
        b = Builder(layer.name)
        results = fold_built(b, list(self.source.translate(b, layer, [self.values.get(name) for name in layer.inputs])))
        if any(name in self.needed for name in layer.outputs[len(results) :]):
            raise UnsupportedError(f"only its first {len(results)} outputs are supported")
        for name, value in zip(layer.outputs, results, strict=False):
            if isinstance(value, Value) and value.origin is None and value.producer in b.created:
                value.name, value.origin = name, Origin(name)
                value.share_origin()
            elif isinstance(value, Value) and value.is_constant and not value.name:
                value.name = name
            if name and name not in self.given:
                self.values[name] = value

    def tensor(self, name: str) -> Value:
        value = self.values.get(name)
        if not isinstance(value, Value):
            raise UnsupportedError(f"'{name}' is no tensor that inference computes, so it cannot be an output")
        return value

    def raise_problems(self, outputs: list[str]) -> None:
        if not self.failures:
            return
        errors = self.failures.values()
        hint = self.source.explain(list(self.failures)) or next((error.hint for error in errors if error.hint), None)
        kind = UnsupportedError if any(isinstance(error, UnsupportedError) for error in errors) else InvalidModelError
        raise kind(
            f"{len(errors)} of {len(self.ordered)} operators cannot be read",
            problems=[
                f"{layer}: {' '.join([error.message, *error.problems])}" for layer, error in self.failures.items()
            ],
            hint="; or ".join(filter(None, (hint, stop_hint(self._frontier(outputs))))) or None,
        )

    def _frontier(self, outputs: list[str]) -> list[str]:
        """The last tensors that were computed."""
        read = [name for layer in self.ordered if not self.lost.isdisjoint(layer.outputs) for name in layer.inputs]
        found = {name: self.values.get(name) for name in (*read, *outputs) if name not in self.lost}
        return [
            name
            for name, value in found.items()
            if isinstance(value, Value) and value.producer and value.symbolic is None
        ]
