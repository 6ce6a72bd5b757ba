"""Operators spelled in others, for targets that lack them. They never lead back to where they started."""

from __future__ import annotations

import functools

from tensorferry.rewrite import Rule, rules_in


@functools.cache
def decompositions() -> list[Rule]:
    """The better spelling of an operator comes first."""
    from tensorferry.rewrite.decompositions import (
        activations,
        arithmetic,
        convolution,
        definitions,
        indexing,
        movement,
        normalization,
        pooling,
        precision,
        products,
        ranks,
        recurrent,
        reductions,
        resize,
        signals,
    )

    specific = (activations, arithmetic, convolution, indexing, movement, normalization, pooling, products, recurrent)
    return [
        precision.compute_in_float32,
        *rules_in(ranks, *specific, reductions, resize, signals, definitions),
        precision.compute_in_int32,
        precision.divide_by_refinement,
    ]
