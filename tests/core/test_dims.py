"""Expressions in open sizes, beside Python's integers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorferry.ir import dims

from support import graph_of

NAMES = ("past", "tokens", "heads")
expressions = st.recursive(
    st.sampled_from(NAMES) | st.integers(0, 9),
    lambda inner: (
        st.tuples(st.sampled_from("+-*"), inner, inner) | st.tuples(st.sampled_from("/%"), inner, st.integers(1, 4))
    ),
    max_leaves=6,
)


def computed(expression, sizes):
    """As a Dim, with some names replaced by numbers."""
    if not isinstance(expression, tuple):
        return sizes.get(expression, expression)
    sign, a, b = expression[0], computed(expression[1], sizes), computed(expression[2], sizes)
    operations = {
        "+": lambda: dims.total([a, b]),
        "-": lambda: dims.total([a], less=[b]),
        "*": lambda: dims.product([a, b]),
        "/": lambda: dims.quotient(a, b),
        "%": lambda: dims.remainder(a, b),
    }
    return None if None in (a, b) else operations[sign]()


@given(expressions, st.lists(st.integers(0, 50), min_size=3, max_size=3))
def test_the_text_of_an_expression_computes_its_value(expression, numbers):
    sizes = dict(zip(NAMES, numbers, strict=True))
    if (dim := computed(expression, {})) is not None:
        assert eval(str(dim), {}, sizes) == computed(expression, sizes)
        assert computed(expression, sizes) >= 0 or not dims.is_never_negative(dim)


def test_equal_sizes_have_one_spelling():
    length = dims.total(["past", "tokens"])
    assert length == dims.total(["tokens", 1, "past"], less=[1])
    assert dims.total([length], less=["past"]) == "tokens"
    assert dims.product([length, 64], over=[length, 8]) == 8
    assert dims.product([length], over=["past"]) is None


def test_a_name_from_a_file_is_never_taken_for_an_expression():
    assert dims.total(["past", "tokens"]) != "past + tokens"


@pytest.mark.parametrize("order", [1, -1])
def test_a_cache_grows_by_its_tokens(order):
    graph = graph_of(lambda b, *parts: b.Concat(*parts[::order], axis=1), (1, "past", 8), (1, "tokens", 8))
    assert graph.outputs[0].shape == (1, dims.total(["past", "tokens"]), 8)
