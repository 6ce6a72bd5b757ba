"""IntegerLookup: tokens as their places in a vocabulary, or the other way around."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorferry.errors import InvalidModelError, require
from tensorferry.formats.keras.layers.preprocessing import category_encoding
from tensorferry.formats.keras.layers.table import Keras, reads
from tensorferry.ir import Array, Builder, Value

_MOST_COMPARED = 32
"""A longer vocabulary is searched by halves."""


def refuses_unknown_tokens(config: Mapping[str, Any]) -> bool:
    return config.get("num_oov_indices") == 0 and not config.get("invert")


@reads("IntegerLookup", inert=["vocabulary_dtype", "vocabulary_size", "has_input_vocabulary", "salt"])
def integer_lookup(
    b: Builder,
    x: Value,
    *,
    weights: list[Value],
    keras: Keras,
    vocabulary: Sequence[int] | str | None = None,
    idf_weights: Sequence[float] | None = None,
    max_tokens: int | None = None,
    num_oov_indices: int = 1,
    mask_token: int | None = None,
    oov_token: int | None = -1,
    invert: bool = False,
    output_mode: str = "int",
    sparse: bool = False,
    pad_to_max_tokens: bool = False,
    oov_method: str = "floormod",
) -> Value:
    require(oov_method == "floormod" or num_oov_indices < 2 or invert, f"hashing by {oov_method} is not supported")
    x = b.cast(x, "int64")
    # Only as an integer does the mask have a place. Otherwise it counts for nothing.
    masks = [mask_token] if mask_token is not None and output_mode == "int" else []
    special = [*masks, *[oov_token] * num_oov_indices]
    listed = _vocabulary(vocabulary, weights)
    has_special = listed[: len(special)].tolist() == special
    tokens = listed[len(special) :] if has_special else listed
    if invert:
        table = np.array([oov_token, *masks, *[oov_token] * num_oov_indices, *tokens, oov_token], np.int64)
        return b.take(Value.constant(table), b.Add(b.Max(b.Min(x, len(table) - 2), -1), 1))
    unknown = b.Add(b.Mod(x, num_oov_indices), len(masks)) if num_oov_indices > 1 else len(special) - 1
    places = _places(b, x, tokens, len(special), unknown if num_oov_indices else -1)
    if mask_token is not None:
        places = b.Where(b.Equal(x, mask_token), 0 if masks else -1, places)
    if output_mode == "int":
        return places
    depth = max_tokens if pad_to_max_tokens and max_tokens else len(special) + len(tokens)
    mode = "count" if output_mode == "tf_idf" else output_mode
    encoded = category_encoding(b, places, num_tokens=depth, output_mode=mode, sparse=sparse)
    if output_mode == "tf_idf":
        return b.Mul(encoded, _idf_weights(idf_weights, weights, 0 if has_special else len(special), depth))
    return b.cast(encoded, "int64") if keras.is_3 else encoded


def _vocabulary(given: Sequence[int] | str | None, weights: Sequence[Value]) -> Array:
    """One that `adapt` found is stored with the weights."""
    stored = [w.array for w in weights if w.dtype.kind == "i" and w.rank == 1]
    require(stored or not isinstance(given, str | None), "the file does not hold its vocabulary")
    return np.asarray(stored[0] if isinstance(given, str | None) else given, np.int64)


def _places(b: Builder, x: Value, tokens: Array, first: int, unknown: Value | int) -> Value:
    require(tokens.size, "its vocabulary is empty")
    order = np.argsort(tokens)
    ascending = tokens[order]
    if (np.diff(ascending) == 0).any():
        raise InvalidModelError("its vocabulary repeats a token")
    rank = _rank_among(b, x, ascending)
    is_known = b.Equal(b.take(Value.constant(ascending), rank), x)
    return b.Where(is_known, b.take(Value.constant(order + first), rank), unknown)


def _rank_among(b: Builder, x: Value, ascending: Array) -> Value:
    """The place of x. For a number that is not there, some other place."""
    last = len(ascending) - 1
    if last < _MOST_COMPARED:
        hits = b.cast(b.Equal(b.Unsqueeze(x, [-1]), ascending), "float32")  # More runtimes sum floats than integers.
        return b.cast(b.ReduceSum(b.Mul(hits, np.arange(last + 1, dtype=np.float32)), [-1], keepdims=0), "int32")
    table, rank = Value.constant(ascending), Value.constant(np.int32(0))
    for power in reversed(range(last.bit_length())):
        further = b.Min(b.Add(rank, 2**power), last)
        rank = b.Where(b.GreaterOrEqual(x, b.take(table, further)), further, rank)
    return rank


def _idf_weights(given: Sequence[float] | None, weights: Sequence[Value], lacking: int, depth: int) -> Array:
    """Keras gives unknown tokens the average weight, unless the vocabulary lists them."""
    if stored := [w.array for w in weights if w.dtype.kind == "f" and w.shape == (depth,)]:
        return stored[0]
    require(given is not None, "the file does not hold its idf_weights")
    numbers = np.asarray(given, np.float32)
    numbers = np.concatenate([np.full(lacking, numbers.mean(), np.float32), numbers])
    return np.pad(numbers, (0, depth - len(numbers)))
