"""The arithmetic around a Fourier transform, as one Spectrum and the matrices after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tensorferry.execute.floating import evaluate_constants
from tensorferry.ir import Array, Builder, Node, Value
from tensorferry.ir.facts import axes
from tensorferry.ir.graph import nodes_between
from tensorferry.ir.ops.signals import fourier_matrix
from tensorferry.ir.semantics import arguments
from tensorferry.ir.semantics.axes import kept
from tensorferry.ir.semantics.families import RANDOM, RESHAPES
from tensorferry.ir.walks import source_of
from tensorferry.rewrite import const, op, rule, var

_T = TypeVar("_T")
_MOVES = RESHAPES | {"Slice", "Transpose"}
_MOST_TENSORS_OF_A_BANK = 64
_LONGEST_COSINE_TRANSFORM = 1024
"""Of the Fourier transform in it. Beyond that, two fast transforms cost far less than a matrix."""


class _Chain(NamedTuple):
    """A value as `scale` times the result of `start`, moved by some nodes."""

    start: Node
    moves: list[Node]
    scale: float
    is_shared: bool
    """Whether anything else reads a value on the way."""

    def moved(self, b: Builder, x: Value, scale: float) -> Value:
        """The same moves of another tensor."""
        for move in self.moves:
            x = b.rebuild(move, [x, *move.arguments[1:]])[0]
        return x if scale == 1 else b.Mul(x, scale)


def _scaling(node: Node) -> tuple[Value, float] | None:
    """What is multiplied or divided by a constant number, and the factor."""
    if node.op not in ("Div", "Mul"):
        return None
    x, factor = node.inputs[:: -1 if node.op == "Mul" and node.inputs[0].is_constant else 1]
    if not factor.scalar or x.dims != node.output.dims:
        return None
    return x, factor.scalar if node.op == "Mul" else 1 / factor.scalar


def _chain_from(start: str, value: Value) -> _Chain | None:
    moves, scale, is_shared = list[Node](), 1.0, False
    while (node := value.producer) and not value.quant:
        is_shared |= not value.sole_consumer
        if node.op == start:
            return _Chain(node, moves[::-1], scale, is_shared)
        if scaling := _scaling(node):
            value, scale = scaling[0], scale * scaling[1]
        elif node.op in _MOVES:
            moves.append(node)
            value = node.inputs[0]
        else:
            break
    return None


def _part_behind(value: Value | None, *parts: str) -> _Chain | None:
    """A part that something else reads must stay, since a second transform costs more than any arithmetic."""
    chain = value and _chain_from("Spectrum", value)
    return chain if chain and chain.start.attrs["part"] in parts and not chain.is_shared else None


def _squared(value: Value) -> Value | None:
    node = value.produced_by("Mul", "Pow")
    if not node or value.quant or node.inputs[0].dims != value.dims:
        return None
    x, other = node.inputs
    return x if (other is x if node.op == "Mul" else other.scalar == 2) else None


def _is_same_move(one: Node, other: Node) -> bool:
    if one.op != other.op or one.output.dims != other.output.dims:
        return False
    if one.op == "Slice":
        return arguments.slices(one) is not None and arguments.slices(one) == arguments.slices(other)
    return one.op in RESHAPES or one.attrs == other.attrs


@rule(op.Spectrum(op.Pad(var.x, ...).named("pad")), shared=True)
def drop_pad_before_spectrum(b: Builder, root: Node, pad: Node, x: Value) -> Value | None:
    """Spectrum(Pad(x, zeros at the end)) -> Spectrum(x)"""
    widths = arguments.pad_widths(pad)
    if not widths or arguments.pad_fill(pad) != 0 or any(map(any, widths[:-1])) or widths[-1][0] or widths[-1][1] < 0:
        return None
    return b.rebuild(root, [x])[0] if x.size(-1) else None


@rule(op.Spectrum(op.Reshape(var.x, ...).named("reshape")), shared=True)
def spectrum_before_reshape(b: Builder, root: Node, reshape: Node, x: Value) -> Value | None:
    """Spectrum(Reshape(x)) -> Reshape(Spectrum(x)), where the last axis stays"""
    if not x.rank or x.shape[-1] != reshape.output.size(-1):
        return None
    return b.reshape(b.rebuild(root, [x])[0], root.output.shape)


@rule(op.Add(var.first, var.second))
def sum_of_squares_as_power(b: Builder, first: Value, second: Value) -> Value | None:
    """real ** 2 + imaginary ** 2 -> Spectrum(x, "power"), where both were moved and scaled alike"""
    real, imaginary = _part_behind(_squared(first), "real"), _part_behind(_squared(second), "imaginary")
    if not real or not imaginary or not (first.sole_consumer and second.sole_consumer):
        return None
    one, other = real.start, imaginary.start
    if one.inputs != other.inputs or one.attrs["length"] != other.attrs["length"] or real.scale != imaginary.scale:
        return None
    if len(real.moves) != len(imaginary.moves) or not all(map(_is_same_move, real.moves, imaginary.moves)):
        return None
    return real.moved(b, b.rebuild(one, part="power")[0], real.scale**2)


@rule(op.Sqrt(var.x))
def root_of_power_as_magnitude(b: Builder, x: Value) -> Value | None:
    """Sqrt(Spectrum(x, "power")) -> Spectrum(x, "magnitude")"""
    power = _part_behind(x, "power")
    if not power or power.scale < 0:
        return None
    return power.moved(b, b.rebuild(power.start, part="magnitude")[0], power.scale**0.5)


@rule(op["Mul", "Pow"](...))
def square_of_magnitude_as_power(b: Builder, root: Node) -> Value | None:
    """Spectrum(x, "magnitude") ** 2 -> Spectrum(x, "power")"""
    magnitude = _part_behind(_squared(root.output), "magnitude")
    return magnitude and magnitude.moved(b, b.rebuild(magnitude.start, part="power")[0], magnitude.scale**2)


def _without(items: Sequence[_T], axis: int) -> list[_T]:
    return [*items[:axis], *items[axis + 1 :]]


def _moved_half(b: Builder, move: Node, half: Value, old: int, new: int) -> Value:
    """`move` on a tensor that lacks the axis which it takes from `old` to `new`."""
    if move.op == "Transpose":
        return b.transpose(half, [axis - (axis > old) for axis in _without(move.attrs["perm"], new)])
    if move.op == "Slice":
        return b.slice(half, dict(enumerate(_without(arguments.slices(move) or (), old))))
    return b.reshape(half, _without(move.output.shape, new))


def _unstacked(b: Builder, pairs: Value, axis: int) -> list[Value] | None:
    """The two parts of a spectrum that were stacked along an axis, without that axis."""
    chain = _chain_from("Concat", pairs) if pairs.shape[axis] == 2 else None
    if not chain or len(chain.start.inputs) != 2:
        return None
    along = chain.start.attrs["axis"]
    if not all(half.shape[along] == 1 and source_of(half).produced_by("Spectrum") for half in chain.start.inputs):
        return None
    halves = [b.Squeeze(half, [along]) for half in chain.start.inputs]
    for move in chain.moves:
        fate = axes(move)[along]
        if fate.to is None or fate != kept(fate.to):
            return None
        halves, along = [_moved_half(b, move, half, along, fate.to) for half in halves], fate.to
    return [half if chain.scale == 1 else b.Mul(half, chain.scale) for half in halves] if along == axis else None


@rule(op["ReduceL2", "ReduceSum", "ReduceSumSquare"](var.x, ...))
def norm_of_stacked_parts(b: Builder, root: Node, x: Value) -> Value | None:
    """ReduceSum(stack(real, imaginary) ** 2) -> real ** 2 + imaginary ** 2; and ReduceL2 -> the root of that"""
    pairs, reduced = _squared(x) if root.op == "ReduceSum" else x, arguments.reduced_axes(root)
    halves = _unstacked(b, pairs, reduced[0]) if pairs and reduced and len(reduced) == 1 else None
    if not halves:
        return None
    power = b.Add(*(b.Mul(half, half) for half in halves))
    y = b.Sqrt(power) if root.op == "ReduceL2" else power
    return b.Unsqueeze(y, reduced) if root.attrs["keepdims"] else y


@rule(op.Gather(var.x, const.index.where(lambda index: index.elements == 1)))
def gather_from_stacked_parts(b: Builder, root: Node, x: Value, index: Value) -> Value | None:
    """stack(real, imaginary)[..., 0] -> real"""
    halves = _unstacked(b, x, root.attrs["axis"]) if -2 <= index.ints()[0] < 2 else None
    if not halves:
        return None
    half, axis = halves[index.ints()[0]], root.attrs["axis"]
    return b.Unsqueeze(half, list(range(axis, axis + index.rank))) if index.rank else half


@rule(op.Slice(var.x, ...))
def slice_of_stacked_parts(b: Builder, root: Node, x: Value) -> Value | None:
    """stack(real, imaginary)[..., :1] -> real"""
    parts = arguments.slices(root) or []
    for axis, part in enumerate(parts):
        if x.shape[axis] == 2 and root.output.shape[axis] == 1 and (halves := _unstacked(b, x, axis)):
            return b.Unsqueeze(b.slice(halves[range(2)[part][0]], dict(enumerate(_without(parts, axis)))), [axis])
    return None


def _weighted_bins(term: Value) -> tuple[Value, Array] | None:
    """Some bins of a real or imaginary part, each times a constant, as the transform's input and a matrix."""
    product = term.produced_by("Mul")
    if not product or not term.sole_consumer or term.quant:
        return None
    bins, factors = sorted(product.inputs, key=lambda value: value.is_constant)
    chain = _part_behind(bins, "real", "imaginary")
    if not chain or not factors.is_constant or factors.shape[-1:] != (factors.elements,) or bins.dims != term.dims:
        return None
    x, length = chain.start.inputs[0], chain.start.attrs["length"]
    if length > _LONGEST_COSINE_TRANSFORM:
        return None
    matrix = fourier_matrix(x.size(-1), length, chain.start.attrs["part"])
    for move in chain.moves:
        parts = arguments.slices(move) if move.op == "Slice" else None
        if not parts or parts[:-1] != [slice(None)] * (x.rank - 1):
            return None
        matrix = matrix[parts[-1]]
    return x, matrix * factors.array.reshape(-1, 1) * chain.scale


@rule(op.Sub(var.first, var.second))
def cosine_transform_as_dense(b: Builder, first: Value, second: Value) -> Value | None:
    """real[:n] * c - imaginary[:n] * s -> Dense(x), which is how a DCT is made of a Fourier transform"""
    one, other = _weighted_bins(first), _weighted_bins(second)
    if not one or not other or one[0] is not other[0] or one[1].shape != other[1].shape:
        return None
    return b.Dense(one[0], (one[1] - other[1]).astype(first.dtype))


@rule(op.MatMul(const.bank, op.Transpose(var.x).named("transpose")))
def filter_bank_as_dense(b: Builder, transpose: Node, bank: Value, x: Value) -> Value | None:
    """bank @ Transpose(Spectrum(x)) -> Transpose(Dense(Spectrum(x), bank)), which moves far fewer numbers"""
    perm = transpose.attrs["perm"]
    if bank.rank != 2 or x.rank < 2 or perm[-2] != x.rank - 1 or not _chain_from("Spectrum", x):
        return None
    return b.transpose(b.Dense(x, bank), perm)


def _is_made_of_constants(value: Value) -> bool:
    pending = [value]
    for each in pending:
        node = each.producer
        if each.quant or len(pending) > _MOST_TENSORS_OF_A_BANK or not each.is_static:
            return False
        if not each.is_constant and (not node or node.is_opaque or node.op in RANDOM):
            return False
        pending += node.inputs if node else ()
    return not value.is_constant


def _evaluated(value: Value) -> Value | None:
    known: dict[Value, Value] = {}
    for node in nodes_between((), [value]):
        operands = [x and known.get(x, x).detached() for x in node.arguments]
        results = evaluate_constants(Node(node.op, operands, node.attrs, [y.detached() for y in node.outputs]))
        if not results:
            return None
        known.update(zip(node.outputs, results, strict=True))
    return known[value]


@rule(op["Dense", "MatMul"](...))
def store_filter_bank(b: Builder, root: Node) -> Value | None:
    """Spectrum(x) @ f(constants) -> Spectrum(x) @ a constant, which folding leaves alone since it is far larger"""
    bank = next(filter(_is_made_of_constants, root.inputs[:2]), None)
    if not bank or not any(node.op == "Spectrum" for node in nodes_between((), root.inputs)):
        return None
    stored = _evaluated(bank)
    return stored and b.rebuild(root, [stored if value is bank else value for value in root.arguments])[0]
