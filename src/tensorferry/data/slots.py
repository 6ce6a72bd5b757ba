"""A model's input as data sees it: how an array's axes fit it, and how its numbers are prepared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorferry.data.resizing import Resizing
from tensorferry.errors import TensorferryError, UsageError
from tensorferry.ir import Array, DType, Graph, Quantization, Shape, Value
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.semantics.families import RECURRENT
from tensorferry.ir.types import Perm, channels_first_perm, channels_last_perm, compatible, format_shape, permuted
from tensorferry.options import DataOptions

_CHANNEL_COUNTS = ((1, 3), (4,))


class Fit(NamedTuple):
    """How an array becomes samples: it is taken whole or `rows` rows at a time, transposed by `perm`, and reshaped."""

    shape: tuple[int, ...]
    rows: int | None
    perm: Perm | None = None
    is_resized: bool = False


@dataclass
class Slot:
    name: str
    aliases: tuple[str, ...]
    dims: Shape | None
    dtype: DType
    quant: Quantization | None
    is_sequence: bool
    """Whether the first axis is time, and so no batch."""
    channel_axis: int | None
    options: DataOptions

    @property
    def has_open_batch(self) -> bool:
        return bool(self.dims and isinstance(self.dims[0], str) and not self.is_sequence)

    def __str__(self) -> str:
        return f"the input '{self.name}' ({format_shape(self.dims)})"

    def fit(self, shape: tuple[int, ...], source: str) -> Fit:
        if found := next(self.fits(shape), None):
            return found
        is_image = self.channel_axis is not None and len(shape) >= 3 and self.options.resize is None
        hint = "--resize stretch scales images to the model's size" if is_image else None
        raise TensorferryError(f"{source} is {format_shape(shape)}, which does not fit {self}", hint=hint)

    def fits(self, shape: tuple[int, ...]) -> Iterator[Fit]:
        """The ways to read an array of this shape, the most literal first."""
        dims = self.dims
        if dims is None:
            yield Fit((1, *shape[1:]), 1) if shape else Fit((), None)
            return
        if shape and compatible(shape[1:], dims):
            yield Fit(shape[1:], 1)
        if not dims or self.is_sequence:
            if compatible(shape, dims):
                yield Fit(shape, None)
            return
        batch = dims[0] if isinstance(dims[0], int) else 1
        readings = [(shape[1:], batch)] * bool(shape) + [(shape, None)] * (batch == 1)
        for arrange in (self._as_it_is, self._with_unit_axes, self._transposed, self._flattened, self._resized):
            for item, rows in readings:
                if fit := arrange(item, dims[1:]):
                    yield fit._replace(shape=(batch, *fit.shape), rows=rows)

    def _as_it_is(self, item: tuple[int, ...], dims: Shape) -> Fit | None:
        return Fit(item, None) if compatible(item, dims) and not self._must_resize(item) else None

    def _with_unit_axes(self, item: tuple[int, ...], dims: Shape) -> Fit | None:
        sizes = [size for size in item if size != 1]
        if not compatible(tuple(sizes), tuple(dim for dim in dims if dim != 1)):
            return None
        return self._as_it_is(tuple(1 if dim == 1 else sizes.pop(0) for dim in dims), dims)

    def _transposed(self, item: tuple[int, ...], dims: Shape) -> Fit | None:
        rank = len(dims) + 1
        if len(item) != len(dims) or rank < 3 or (rank == 4 and self.channel_axis is None):
            return None
        perms = {1: channels_first_perm(rank), 3: channels_last_perm(rank)}
        for perm in [perms[self.channel_axis]] if self.channel_axis else perms.values():
            if fit := self._as_it_is(permuted((1, *item), perm)[1:], dims):
                return fit._replace(perm=perm)
        return None

    def _flattened(self, item: tuple[int, ...], dims: Shape) -> Fit | None:
        """Only a matrix: the order of a colour image's numbers would be a guess."""
        is_matrix = len([size for size in item if size != 1]) == 2
        return Fit((math.prod(item),), None) if is_matrix and dims == (math.prod(item),) else None

    def _resized(self, item: tuple[int, ...], dims: Shape) -> Fit | None:
        if self.options.resize is None or self.channel_axis is None:
            return None
        channels = dims[self.channel_axis - 1]
        if len(item) == 2 and channels == 1:
            return Fit((*item, 1), None, None, True)
        if len(item) == 3 and channels in (item[2], item[0]):
            perm = None if channels == item[2] else channels_last_perm(4)
            return Fit(item if perm is None else (*item[1:], item[0]), None, perm, True)
        return None

    def _must_resize(self, item: tuple[int, ...]) -> bool:
        if self.options.resize is None or self.channel_axis is None or len(item) != 3:
            return False
        size = item[1:] if self.channel_axis == 1 else item[:2]
        return self.resizing.size_for(size) != size

    @property
    def resizing(self) -> Resizing:
        dims = self.dims or ()
        return Resizing.parse(self.options.resize, dims[2:] if self.channel_axis == 1 else dims[1:3])

    def from_channels_last(self, images: Array) -> Array:
        return np.moveaxis(images, -1, -3) if self.channel_axis == 1 else images

    def takes_as_stored(self, dtype: DType) -> bool:
        """Whether data of this type is the quantized input's own integers, and not real numbers."""
        return bool(self.quant and dtype == self.quant.dtype and not self.options.normalizes)

    def prepare(self, samples: Array, source: str) -> Array:
        """Samples along a new first axis, as the real numbers that the model receives."""
        if (samples.dtype.kind in "SU") != (self.dtype.kind == "O") or samples.dtype.kind not in "biufSU":
            raise TensorferryError(f"{source} holds {samples.dtype}, and {self} takes {self.dtype}")
        if self.dtype.kind == "O":
            return samples.astype(str).astype(object)
        axis = -1 if self.channel_axis is None else self.channel_axis + 1
        if self.options.bgr and self.channel_axis is not None and samples.shape[axis] >= 3:
            samples = samples.take([2, 1, 0, *range(3, samples.shape[axis])], axis)
        if self.quant and self.takes_as_stored(samples.dtype):
            return self.quant.dequantize(samples)
        with np.errstate(all="ignore"):
            if self.options.normalizes:
                mean, std = (
                    self._per_channel(key, numbers, samples, axis)
                    for key, numbers in mean_and_std(self.options).items()
                )
                samples = (samples.astype(np.result_type(self.dtype, np.float32)) - mean) / std
            prepared = np.ascontiguousarray(samples, self.dtype)
        if self.dtype.kind in "biu" and np.isfinite(samples).all() and not np.array_equal(prepared, samples):
            raise TensorferryError(f"{source} holds numbers that are no {self.dtype}, which {self} takes")
        return prepared if np.isfinite(samples).all() else samples

    def _per_channel(self, key: str, given: Array, samples: Array, axis: int) -> Array:
        numbers = given.astype(np.float32).reshape(-1)
        if numbers.size not in (1, samples.shape[axis]):
            raise UsageError(f"--{key} has {numbers.size} numbers, and {self} has {samples.shape[axis]} channels")
        return numbers.reshape(-1, *[1] * (samples.ndim - 1 - axis % samples.ndim))


def slots_of(graph: Graph, options: DataOptions, layouts: Mapping[Value, Perm]) -> list[Slot]:
    """Among several inputs, the preprocessing is for the images, or else for those that take real numbers."""
    _check(options)
    times = {(node.inputs[0].dims or (0,))[0] for node in graph.nodes if node.op in RECURRENT}
    times |= {node.inputs[0].shape[1] for node in graph.nodes if node.op == FUSED_LSTM}
    axes = {value: _channel_axis(value, layouts.get(value)) for value in graph.inputs}
    images = [value for value in graph.inputs if axes[value]]
    if options.bgr and not images:
        raise UsageError("--bgr is for images, and no input of the model is one")
    prepared = images or [value for value in graph.inputs if value.dtype.kind == "f"] or graph.inputs
    return [
        Slot(
            value.label,
            _aliases([value.name, value.label]),
            value.dims,
            value.dtype,
            value.quant,
            bool(value.dims and isinstance(value.dims[0], str) and value.dims[0] in times),
            axes[value],
            options if value in prepared else DataOptions(),
        )
        for value in graph.inputs
    ]


def mean_and_std(options: DataOptions) -> dict[str, Array]:
    mean, std = 0 if options.mean is None else options.mean, 1 if options.std is None else options.std
    return {"mean": np.asarray(mean, float), "std": np.asarray(std, float)}


def _check(options: DataOptions) -> None:
    mean, std = mean_and_std(options).values()
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
        raise UsageError("--mean and --std must be finite, and --std cannot be 0")
    if options.hop is not None and options.hop < 1:
        raise UsageError("--hop must be at least 1")
    Resizing.parse(options.resize, ("", ""))


def _aliases(names: Sequence[str]) -> tuple[str, ...]:
    bare = [name.removesuffix(":0") for name in names]
    forms = [*names, *bare, *(f"{name}:0" for name in bare), *(name.removeprefix("serving_default_") for name in bare)]
    return tuple(dict.fromkeys(forms))


def _channel_axis(value: Value, layout: Perm | None) -> int | None:
    """Where no operator tells the layout, the sizes may: only one end of an image can be its channels."""
    if layout:
        return layout.index(1)
    for counts in _CHANNEL_COUNTS if len(value.dims or ()) == 4 else ():
        if ends := [axis for axis in (1, 3) if value.shape[axis] in counts]:
            return ends[0] if len(ends) == 1 else None
    return None
