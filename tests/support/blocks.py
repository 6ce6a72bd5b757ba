"""Small blocks of today's models, spelled as PyTorch's exporters spell them."""

import numpy as np

from support import normal


def dense(b, x, size, seed=0):
    return b.Dense(x, normal(size, x.size(-1), seed=seed) / x.size(-1) ** 0.5, normal(size, seed=seed) / 4)


def conv(b, x, filters, kernel=1, seed=0, **attrs):
    shape = (filters, x.size(1) // attrs.get("group", 1), kernel, kernel)
    weights = normal(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)
    return b.Conv(x, weights, normal(filters, seed=seed) / 4, **{"pads": [kernel // 2] * 4, **attrs})


def layer_norm(b, x, seed=0):
    return b.LayerNormalization(x, 1 + normal(x.size(-1), seed=seed) / 4, normal(x.size(-1), seed=seed + 1) / 4)


def attention(b, x, heads=2):
    """With one product for q, k and v."""
    batch, tokens, width = x.static_shape
    packed = b.transpose(b.reshape(dense(b, x, 3 * width), (batch, tokens, 3, heads, width // heads)), (2, 0, 3, 1, 4))
    q, k, v = (b.Gather(packed, part) for part in range(3))
    weights = b.Softmax(b.MatMul(b.Mul(q, (width // heads) ** -0.5), b.transpose(k, (0, 1, 3, 2))))
    return dense(b, b.reshape(b.transpose(b.MatMul(weights, v), (0, 2, 1, 3)), x.shape), width, seed=1)


def transformer(b, x):
    x = b.Add(x, attention(b, layer_norm(b, x)))
    return b.Add(x, dense(b, b.Gelu(dense(b, layer_norm(b, x, 2), 2 * x.size(-1), 3)), x.size(-1), 4))


def windowed_attention(b, x):
    """On [1, 4, 4, width], in windows of 2 x 2."""
    width = x.size(-1)
    windows = b.reshape(b.transpose(b.reshape(x, (1, 2, 2, 2, 2, width)), (0, 1, 3, 2, 4, 5)), (4, 4, width))
    y = b.reshape(attention(b, windows), (1, 2, 2, 2, 2, width))
    return b.Add(x, b.reshape(b.transpose(y, (0, 1, 3, 2, 4, 5)), x.shape))


def inverted_residual(b, x):
    wide = b.HardSwish(conv(b, b.HardSwish(conv(b, x, 16)), 16, 3, group=16))
    gate = b.HardSigmoid(conv(b, b.Relu(conv(b, b.GlobalAveragePool(wide), 4)), 16), alpha=1 / 6)
    return b.Add(x, conv(b, b.Mul(wide, gate), x.size(1), seed=1))


def _branch(b, x, seed):
    width = x.size(1)
    y = conv(b, b.Relu(conv(b, x, width, seed=seed)), width, 3, seed, group=width)
    return b.Relu(conv(b, y, width, seed=seed + 100))


def shuffle_stage(b, x, is_by_parity=False, units=4):
    """torchvision shuffles after each unit. Others take the even and the odd channels before it."""
    y = b.Concat(_branch(b, x, 50), _branch(b, x, 51), axis=1)
    batch, width, *image = y.static_shape
    for unit in range(units):
        if is_by_parity:
            pairs = b.transpose(b.reshape(y, (batch * width // 2, 2, -1)), (1, 0, 2))
            halves = b.reshape(pairs, (2, batch, width // 2, *image))
            kept, changed = b.Gather(halves, 0), b.Gather(halves, 1)
        else:
            mixed = b.transpose(b.reshape(y, (batch, 2, width // 2, *image)), (0, 2, 1, 3, 4))
            kept, changed = b.split(b.reshape(mixed, y.shape), [width // 2] * 2, 1)
        y = b.Concat(kept, _branch(b, changed, unit), axis=1)
    return y
