"""Which stored arrays belong to which layer. Each kind of file tells that in another way."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorferry.errors import InvalidModelError
from tensorferry.formats.keras.specs import Spec
from tensorferry.formats.keras.weight_counts import WeightCount, weight_count
from tensorferry.ir import Array

_RANDOM_STATE = re.compile(r"seed_generator|(^|/)StateVar")
_IN_CONTAINER = re.compile(
    r"(?:layer/|cell/|_functional/)*(?:_?layers|_pipeline_layers|_?operations|_layer_checkpoint_dependencies|cells)/([^/]+)/(.+)"
)
_SUBLAYER_ORDER = ("vars", "forward", "backward", "query", "key", "gate", "value", "output")
_ROLE_ORDER = (
    *("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance", "count"),
)


class Stored(NamedTuple):
    path: str
    array: Array


def role_of(path: str) -> str:
    """Such as "kernel", in the files that name their weights."""
    return path.rpartition("/")[2].partition(":")[0]


def role_rank(path: str) -> int:
    """Where a named weight stands among those of its layer."""
    role = role_of(path)
    return _ROLE_ORDER.index(role) if role in _ROLE_ORDER else len(_ROLE_ORDER)


def forward_first(stored: Sequence[Stored]) -> list[Stored]:
    """A Bidirectional's weights. An .h5 file lists a frozen direction last, whichever it is."""

    def is_backward(item: Stored) -> bool:
        return re.findall(r"(?:^|/)(forward|backward)_", item.path)[-1:] == ["backward"]

    return sorted(stored, key=is_backward)


class Weights:
    """The weights of a layer or a model, in the order in which .h5 files list them."""

    def __init__(self, stored: Iterable[Stored] = ()) -> None:
        self.stored = [item for item in stored if not _RANDOM_STATE.search(item.path)]

    def among(self, layers: Sequence[Spec]) -> list[Weights]:
        """The share of each layer of a model. Variables keep their names when layers are renamed, so names may fail."""
        shares = self._by_name(layers) or self._by_position(layers)
        if shares is None:
            names = ", ".join(f"'{layer.name}'" for layer in layers[:3])
            raise InvalidModelError(f"the stored weights do not fit the layers {names}...")
        return [type(self)(share) for share in shares]

    def _owners(self, layers: Sequence[Spec]) -> list[int | None]:
        """For each weight, the layer whose name is in its path: one of that layer's own, if it holds others."""
        places = {name: place for place, layer in enumerate(layers) for name in layer.inner_names()}
        places |= {layer.name: place for place, layer in reversed(list(enumerate(layers)))}

        def owner(path: str) -> int | None:
            # A name may hold slashes itself, so the longest run of parts wins.
            parts = path.split("/")[:-1][-16:]
            runs = (parts[i : i + n] for n in range(len(parts), 0, -1) for i in range(len(parts) - n + 1))
            return next((places[name] for run in runs if (name := "/".join(run)) in places), None)

        return [owner(item.path) for item in self.stored]

    def _by_name(self, layers: Sequence[Spec]) -> list[list[Stored]] | None:
        shares: list[list[Stored]] = [[] for _ in layers]
        for item, place in zip(self.stored, self._owners(layers), strict=True):
            if place is None:
                return None
            shares[place].append(item)
        fits = all(
            layer.original or (weight_count(layer) or WeightCount()).total <= len(share)
            for layer, share in zip(layers, shares, strict=True)
        )
        return shares if fits else None

    def _by_position(self, layers: Sequence[Spec]) -> list[list[Stored]] | None:
        """All that training changes comes first, layer by layer, and then the rest."""
        counts = [weight_count(layer) or WeightCount() for layer in layers]
        if sum(count.total for count in counts) != len(self.stored):
            return None
        items = iter(self.stored)
        trained = [[next(items) for _ in range(count.trained)] for count in counts]
        return [[*head, *(next(items) for _ in range(n.fixed))] for head, n in zip(trained, counts, strict=True)]


class ByGroup(Weights):
    """An .h5 file has a group for each layer of the outermost model."""

    def __init__(self, groups: Mapping[str, Sequence[Stored]]) -> None:
        super().__init__()
        self._groups = groups

    def among(self, layers: Sequence[Spec]) -> list[Weights]:
        return [Weights(self._groups.get(layer.name, ())) for layer in layers]


class ByPlace(ByGroup):
    """A file of weights alone may come from a model whose layers were numbered otherwise. Keras goes by their order."""

    def among(self, layers: Sequence[Spec]) -> list[Weights]:
        if list(self._groups) == [layer.name for layer in layers]:
            return super().among(layers)
        filled = [group for group in self._groups.values() if group]
        weighted = [layer for layer in layers if (weight_count(layer) or WeightCount()).total]
        if len(filled) != len(weighted):
            raise InvalidModelError(f"the weights are those of {len(filled)} layers, and it has {len(weighted)}")
        shares = dict(zip(map(id, weighted), filled, strict=True))
        return [Weights(shares.get(id(layer), ())) for layer in layers]


class ByName(Weights):
    """TF.js knows weights by their names alone, and lists them in any order."""

    def __init__(self, stored: Iterable[Stored]) -> None:
        super().__init__(
            sorted(stored, key=lambda item: ([*map(_rank, item.path.split("/")[:-1])], role_rank(item.path)))
        )

    def _by_position(self, layers: Sequence[Spec]) -> None:
        return None


class ByAttribute(Weights):
    """A .keras file follows Python's attributes, and numbers the layers of each class: layers/conv2d_1/vars/0."""

    def __init__(self, stored: Iterable[Stored], *, numbers_repeats: bool) -> None:
        """Keras 3 uses up a number for a layer that it has stored elsewhere, and Keras 2 does not."""
        super().__init__(sorted(stored, key=lambda item: [_rank(part) for part in item.path.split("/")]))
        self._numbers_repeats = numbers_repeats

    def among(self, layers: Sequence[Spec]) -> list[Weights]:
        groups = collections.defaultdict(list)
        for item in self.stored:
            if found := _IN_CONTAINER.fullmatch(item.path):
                groups[found[1]].append(Stored(found[2], item.array))
        seen: collections.Counter[str] = collections.Counter()
        shares: list[Weights] = []
        for layer in layers:
            key = _snake_case(layer.class_name)
            own = () if layer.original else groups[f"{key}_{seen[key]}" if seen[key] else key]
            shares.append(ByAttribute(own, numbers_repeats=self._numbers_repeats))
            seen[key] += self._numbers_repeats or not layer.original
        return shares


def _rank(part: str) -> tuple[int, int, str]:
    word = part.strip("_").partition("_")[0]
    place = _SUBLAYER_ORDER.index(word) if word in _SUBLAYER_ORDER else len(_SUBLAYER_ORDER)
    return place, len(part) if part.isdigit() else 0, part


def _snake_case(name: str) -> str:
    words = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub("([a-z])([A-Z])", r"\1_\2", words).lower()
