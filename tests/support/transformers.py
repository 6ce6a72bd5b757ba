"""Pieces of transformers with random weights."""

from tensorferry.ir import Value

from support import normal


def encoder_block(b, x, heads, is_spelled=False):
    """As timm's vision transformers have it, with one product for queries, keys and values."""
    batch, tokens, width = x.shape

    def dense(y, outputs):
        return b.Dense(y, normal(outputs, y.size(-1)) / y.size(-1) ** 0.5, normal(outputs))

    def norm(y):
        return b.LayerNormalization(y, 1 + normal(width) / 4, normal(width))

    packed = b.transpose(b.reshape(dense(norm(x), 3 * width), (batch, tokens, 3, heads, -1)), (2, 0, 3, 1, 4))
    q, k, v = (b.reshape(part, part.shape[1:]) for part in b.split(packed, [1, 1, 1], 0))
    if is_spelled:
        mixed = b.MatMul(b.Softmax(b.Div(b.MatMul(q, b.transpose(k, (0, 1, 3, 2))), 3)), v)
    else:
        mixed = b.Attention(q, k, v)
    x = b.Add(x, dense(b.reshape(b.transpose(mixed, (0, 2, 1, 3)), x.shape), width))
    return b.Add(x, dense(b.Gelu(dense(norm(x), 2 * width)), width))


def random_attention(layers):
    """On new inputs of `RandomLayers`, some of which are transposed first."""
    b, pick = layers.b, layers.pick
    batch, (heads, shared) = pick(1, 1, 2), pick((1, 1), (3, 3), (4, 2), (2, 1))
    queries, keys, depth, width = pick(1, 5, 33), pick(1, 7, 32, 101), pick(3, 16, 40), pick(5, 16, 70)

    def operand(*shape):
        perm = pick((0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2))
        return b.transpose(layers.input(*(shape[axis] for axis in perm)), perm)

    inputs = (
        operand(batch, heads, queries, depth),
        operand(batch, shared, keys, depth),
        operand(batch, shared, keys, width),
    )
    shape = pick(None, (queries, keys), (batch, 1, 1, keys), (1, heads, queries, keys))
    mask = shape and Value("", pick("bool", "float32"), shape)
    layers.inputs += [mask] if mask else []
    y = b.Attention(*inputs, mask, scale=pick(None, 0.7), is_causal=pick(0, 0, 1))
    return b.transpose(y, pick((0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 1, 3, 2)))
