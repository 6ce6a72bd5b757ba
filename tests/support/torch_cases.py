"""Calls of PyTorch's operators with varied arguments, by family. A parameter's name chooses its input."""

import itertools
import math

import numpy as np

from support.torch_models import seeded, torch

F, aten = torch.nn.functional, torch.ops.aten
TENSORS = {
    "x": seeded(2, 3, 4),
    "y": seeded(2, 3, 4, seed=1),
    "unit": seeded(2, 3, 4, seed=2).sigmoid(),
    "row": seeded(4, seed=3),
    "scalar": seeded(seed=4),
    "matrix": seeded(4, 5),
    "signal": seeded(2, 4, 11),
    "image": seeded(2, 4, 9, 8),
    "volume": seeded(1, 4, 5, 6, 4),
    "n": (seeded(2, 3, 4, seed=5) * 6).long(),
    "m": (seeded(3, 4, seed=6).abs() * 3).int() + 1,
    "byte": (seeded(4, seed=7).abs() * 40).byte(),
    "mask": seeded(2, 3, 4, seed=8) > 0,
    "ids": torch.tensor([2, 0]),
    "back": torch.tensor([[-1, 0], [1, -2]]),
    "cells": seeded(2, 3, 4, seed=9).argsort(-1)[..., :2].contiguous(),
    "grid": seeded(2, 3, 5, 2),
    "q": seeded(2, 4, 3, 8),
    "kv": seeded(2, 4, 5, 8),
}


def weights(*shape):
    """Constant in the exported program."""
    return torch.tensor(np.random.default_rng(shape).standard_normal(shape).astype(np.float32))


def each(names, module=torch):
    return [getattr(module, name) for name in names.split()]


def product(*choices):
    return list(itertools.product(*choices))


def _in_place(x, y, n, mask):
    z, k, truth = x.clone(), n.clone(), mask.clone()
    z.add_(y, alpha=2).mul_(n).relu_().sub_(1).div_(3).clamp_(-1, 2).masked_fill_(mask, 7).sigmoid_()
    k *= 6
    truth &= y > 0
    truth ^= x > 0
    return (
        z,
        k,
        truth,
        x.clone().gt_(0),
        x.clone().fill_(2),
        x.clone().zero_(),
        x.clone().copy_(n[0]),
        x.clone().unsqueeze_(1),
    )


def _write_through(view):
    def case(x):
        z = x * 2
        other = z[1]
        before = other + 1
        view(z).mul_(3).add_(1)
        return z, before, other + 1

    return case


def _assign(x, y, row, ids, mask, back):
    results = [x.clone() for _ in range(12)]
    results[0][:, :2] += 1
    results[1][1] = row
    results[2][..., ::2] = y[..., 1::2]
    results[3][mask] = 0.5
    results[4][:, ids] = y[:, :2]
    results[5][back[0], :, back[1]] = 3.0
    results[6][:, -1, 1:3] = y[:, 0, :2]
    results[7][:, [2, 0], [1, 3]] += y[:, 0, :2]
    results[8][mask[..., 0]] = row
    results[9].index_put_((back[1] * 0,), y, accumulate=True)
    results[10][:, 5:] = 1
    results[11][:, :, -1] = results[11][:, :, 0]
    return results


def _pools(rank, x):
    maximum, average = each(f"max_pool{rank}d avg_pool{rank}d", F)
    return [
        [maximum(x, k, s, p, ceil_mode=c) for k, s, p, c in product((2, 3), (None, 2), (0, 1), (False, True))],
        [average(x, k, s, p, c, i) for k, s, p, c, i in product((2, 3), (2,), (0, 1), (False, True), (False, True))],
        maximum(x, 2, 1, 1, 2),
        maximum(x, 3, 2, 1, return_indices=True),
        [
            pool(x, size)
            for pool in each(f"adaptive_avg_pool{rank}d adaptive_max_pool{rank}d", F)
            for size in (1, 2, 3, 7)
        ],
        maximum(x[0], 2),
        average(x[0], 2),
    ]


def _convolutions(rank, x):
    plain, transposed = each(f"conv{rank}d conv_transpose{rank}d", F)
    settings = product((1, 2), (0, 1), (1, 2), (1, 2))[:: 1 if rank == 2 else 3]
    return [
        [plain(x, weights(6, 4 // g, *[2] * rank), weights(6), s, p, d, g) for s, p, d, g in settings],
        [transposed(x, weights(4, 3, *[3] * rank), None, s, p, s - 1, g, d) for s, p, d, g in settings],
        [plain(x, weights(4, 1, *[k] * rank), padding=p, groups=4) for k, p in product((2, 3), ("same", "valid"))],
        plain(x[0], weights(2, 4, *[1] * rank)),
    ]


def _resized(x, modes):
    amounts = [
        {"size": 7},
        {"size": 1},
        {"size": 13},
        {"scale_factor": 2},
        {"scale_factor": 0.6},
        {"scale_factor": 1.7},
    ]
    return [F.interpolate(x, **amount, **mode) for amount, mode in product(amounts, modes)]


def _nearest_and(name):
    return [{"mode": "nearest"}, {"mode": "nearest-exact"}, {"mode": name}, {"mode": name, "align_corners": True}]


def _recurrent(kind, gates, x, layers, sides, has_biases, projected=0):
    size, parameters = projected or 5, []
    for layer, _ in product(range(layers), range(sides)):
        parameters += [weights(5 * gates, size * sides if layer else 4), weights(5 * gates, size) / 2]
        parameters += [weights(5 * gates), weights(5 * gates).flip(0)] * has_biases
        parameters += [weights(size, 5)] * bool(projected)
    batch_first = layers == 1
    h, c = (weights(layers * sides, x.shape[not batch_first], width) for width in (size, 5))
    return kind(x, (h, c) if gates == 4 else h, parameters, has_biases, layers, 0.0, False, sides == 2, batch_first)


def _multi_head(x, y, mask):
    projections = weights(12, 4), weights(12), None, None, False, 0.0, weights(4, 4), weights(4), False
    padding = mask[..., 0].T & torch.tensor([False, True])
    return [
        F.multi_head_attention_forward(x, y, y, 4, 2, *projections, key_padding_mask=padding),
        F.multi_head_attention_forward(x, x, x, 4, 2, *projections, need_weights=False)[0],
    ]


_VIEWS = [
    lambda z: z[:, 1:],
    lambda z: z[..., -1],
    lambda z: z.view(6, 4)[1:5:2],
    lambda z: z.permute(2, 0, 1)[1],
    lambda z: z.transpose(0, 2).reshape(-1),
    lambda z: z.transpose(0, 1).reshape(3, 2, 2, 2)[0],
    lambda z: z.mT.contiguous(),
    lambda z: z.flatten(1).t()[2:9],
    lambda z: z.chunk(2, -1)[1],
    lambda z: z.split([1, 2], 1)[0].squeeze(1),
    lambda z: z.unbind(1)[2],
    lambda z: z.narrow(2, -3, 2),
    lambda z: z.diagonal(1, 1, 2),
    lambda z: z.as_strided((2, 2), (7, 2), 1),
    lambda z: z.movedim(0, 2)[1:].detach(),
    lambda z: z.to(torch.float32),
    lambda z: z.to(torch.float32, copy=True),
    lambda z: z.tensor_split(3, 2)[0],
    lambda z: z.clone(),
]
_COMPARISONS = each("eq ne lt le gt ge less greater less_equal greater_equal not_equal")
_AXES = product((None, 1, -1, (0, 2)), (False, True))
_PADS = ("constant", "reflect", "replicate", "circular")

CASES = {
    "unary": [
        lambda x: [f(x) for f in each("abs absolute neg negative positive sign sgn exp exp2 expm1 erf erfc square")],
        lambda x: [f(x) for f in each("sin cos tan atan arctan sinh cosh tanh asinh arcsinh sinc deg2rad rad2deg")],
        lambda x: [f(x * 3) for f in each("floor ceil round trunc fix frac sigmoid")],
        lambda unit: [f(unit) for f in each("log log2 log10 log1p sqrt rsqrt reciprocal asin acos atanh logit")],
        lambda unit: [f(unit) for f in (*each("arcsin arccos arctanh"), *each("erf expit", torch.special))],
        lambda unit: [(unit + 1).acosh(), (unit + 1).arccosh(), unit.logit(0.3), unit.round(decimals=1)],
        lambda n: [f(n) for f in each("abs neg sign sin sigmoid floor square bitwise_not logical_not isfinite")],
        lambda x, mask: [f(torch.where(mask, x.sqrt(), x / 0)) for f in each("isnan isinf isfinite isposinf isneginf")],
        lambda x, mask: [torch.where(mask, x.sqrt(), x / 0).nan_to_num(1, 2, 3), ~mask],
    ],
    "binary": [
        lambda x, row: [
            f(x, row) for f in each("add sub subtract mul multiply div divide true_divide maximum minimum")
        ],
        lambda x, row: [f(x, row) for f in each("max min atan2 arctan2 hypot logaddexp fmod remainder floor_divide")],
        lambda x, y: [x.add(y, alpha=2), x.sub(3, alpha=0.5), torch.rsub(x, y, alpha=3), 2 - x, 2 / x, 2**x, x**3],
        lambda x, y, unit: [unit**x, unit**-0.5, x.xlogy(unit), x.addcmul(y, x, value=2), x.addcdiv(y, unit, value=3)],
        lambda x, y, unit: [x.lerp(y, 0.3), x.lerp(y, unit), x.clamp(y, unit), x.clamp(1, -1), x.clip(max=0.2)],
        lambda x, y, n: [x.clamp_min(0.1), x.clamp_max(y), n.clamp(-2, 3), n.clamp(-2.5), x % 0.7, x.fmod(-0.7)],
        lambda x, n, m: [a.div(m, rounding_mode=r) for a, r in product((x * 9, n), (None, "floor", "trunc"))],
        lambda n, m: [n % m, n % -3, n.fmod(m), n // m, n // -2, n**2, m**m, n.int() ^ m, n << 2, n >> 1],
        lambda x, mask: [f(mask, x > 0) for f in each("add mul maximum minimum bitwise_and bitwise_or bitwise_xor eq")],
        lambda x, n: [f(x.relu(), n) for f in each("logical_and logical_or logical_xor")],
        lambda x, y, mask: [x.where(mask, y), x.where(mask, 1), torch.where(mask, 2, y), torch.where(mask, 1, 0.5)],
        lambda x, scalar, mask: [x.masked_fill(mask, -math.inf), x.masked_fill(mask, scalar), mask.where(x > 0, ~mask)],
    ],
    "rare": [
        lambda x, y: [f(x.sqrt(), y) for f in each("fmax fmin isclose")] + [x.sqrt().nansum(1), x.sqrt().nanmean()],
        lambda x, y: [x.relu().heaviside(y), x.inner(y), torch.linalg.vecdot(x, y), x[0].kron(y), x[0].trace()],
        lambda x, row: [torch.linalg.matrix_norm(x), torch.atleast_2d(row), torch.column_stack([row, row]), x[:, :0]],
        lambda n, ids: [
            torch.isin(n, ids),
            n.argmax(1),
            n.argmin(),
            (n * 2**58 + 3) // 7,
            n.div(n * 2**33 + 1, rounding_mode="trunc"),
        ],
        lambda x, row: [torch.einsum("...i,...i->...", x, row), torch.searchsorted(row, x, sorter=row.argsort())],
        lambda image: F.adaptive_max_pool2d(image, (4, 3), return_indices=True),
        lambda x, back: aten._unsafe_masked_index(x, back[..., None, None] > 0, [back * 3 - 2], 5),
    ],
    "promotion": [
        lambda x, n, m, byte: [x + n, n + m, m + byte, byte + 300 - 299, m * 2.5, n / 2, m + n[0, 0, 0], byte * 2],
        lambda x, n, mask, scalar: [
            mask + 1,
            mask * x,
            n * scalar,
            mask.sum(),
            torch.cat([x, n]),
            torch.stack([n, mask]),
        ],
        lambda x, n: [f(a, z) for f in _COMPARISONS for a, z in ((x * 6, n), (n, 1.5), (n, 2))],
        lambda m, byte, mask: [
            byte > m,
            mask > 0,
            mask < mask[0],
            m.sum(),
            m.cumsum(0),
            m.prod(0),
            m.sum(dtype=m.dtype),
        ],
        lambda x, n: [(x * 9).long(), x.relu().bool(), n.float(), n.type_as(x), x.to(n), x.to("cpu", torch.int32)],
    ],
    "activations": [
        lambda x: [f(x * 4) for f in each("relu relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh", F)],
        lambda x: [
            f(x * 4) for f in each("leaky_relu softplus softsign logsigmoid tanhshrink hardshrink softshrink", F)
        ],
        lambda x: [F.elu(x, 0.3), F.celu(x, 2), F.gelu(x, approximate="tanh"), F.hardtanh(x, -0.2, 2), F.rrelu(x)],
        lambda x: [F.leaky_relu(x, 3), F.softplus(x, 2, 1), F.threshold(x, 0.1, 5), F.glu(x), F.glu(x, 0)],
        lambda x: [F.prelu(x, weights(3)), F.prelu(x, weights(1)), aten.elu(x, 2, 3, 0.5), F.softshrink(x, 0.2)],
        lambda x, scalar: [
            [f(x, d) for f in each("softmax log_softmax softmin", F) for d in (0, -1)],
            scalar.softmax(0),
        ],
        lambda x: [f(x, 0.5, False) + 1 for f in each("dropout dropout1d alpha_dropout feature_alpha_dropout", F)],
        lambda x, mask: aten._safe_softmax(x.masked_fill(mask[..., :1], -math.inf), -1),
    ],
    "reductions": [
        lambda x: [f(x, d, k) for f in each("sum mean") for d, k in _AXES],
        lambda x: [f(x, d, k) for f in each("amax amin logsumexp") for d, k in _AXES[2:]],
        lambda x: [
            f(x, d, keepdim=k, correction=int(k)) for f in each("var std var_mean std_mean") for d, k in _AXES[1::3]
        ],
        lambda x: [f(x) for f in each("sum mean prod max min var std argmax argmin median norm count_nonzero aminmax")],
        lambda x: [f(x, 1, keepdim=k) for f in each("prod max min argmax argmin median") for k in (False, True)],
        lambda x, scalar: [x.var(1, False), x.std(False), x.argmax(keepdim=True), scalar.sum(0), x.kthvalue(2)],
        lambda mask: [f(mask, d, k) for f in each("any all") for d, k in _AXES[2:]] + [mask.any(), mask.amax(1)],
        lambda x: [torch.linalg.vector_norm(x, p, (0, 2)) for p in (0, 1, 2, 3, 0.5, math.inf, -math.inf)],
        lambda x: [x.norm(1, 1), torch.linalg.norm(x, dim=(1, 2)), torch.linalg.norm(x, 1, 2), F.normalize(x, dim=-1)],
        lambda x, y: [F.cosine_similarity(x, y[0]), F.pairwise_distance(x, y), torch.cdist(x, y), F.pdist(x[0], 1)],
        lambda x, mask: [x.cumsum(1), x.cumprod(-1), mask.cumsum(-1), x.diff(2), x.diff(dim=1, prepend=x[:, :1] * 2)],
        lambda x, n: [
            x.topk(2),
            x.topk(2, 1, False),
            x.sort(),
            x.argsort(0, True),
            n.sort(stable=True, descending=True),
        ],
    ],
    "shapes": [
        lambda x, y: [x.view(-1, 2), x.reshape(4, 6), x.flatten(1), x.unflatten(2, (2, -1)), x.flatten().view_as(y)],
        lambda x, scalar: [
            x[:1, :, None].squeeze(),
            x[:1].squeeze((0, 1)),
            x.squeeze(1) + 1,
            scalar.flatten(),
            x.ravel(),
        ],
        lambda x: [x.permute(2, 0, -2), x.transpose(0, -1), x[0].T, x[0].t(), x.mT, x.movedim((0, 1), (2, 0))],
        lambda x, row: [
            row.expand(2, 3, -1),
            row.expand_as(x),
            x[:, :1].expand(-1, 5, -1),
            torch.broadcast_tensors(row, x + 1),
        ],
        lambda x, row: [x.repeat(2, 1, 2, 1), x.tile(2), x.repeat_interleave(2, 1), row.repeat_interleave(3)],
        lambda x, row: [torch.meshgrid(row, x[0, :, 0], indexing=order) for order in ("ij", "xy")],
        lambda x, y: [torch.cat([x, y], -1), torch.cat([x, torch.empty(0), y], 1), torch.stack([x, y], -1)],
        lambda x, y, row: [torch.hstack([x, y]), torch.vstack([row, row]), torch.concat([x, y]), x.swapaxes(0, 1)],
        lambda x: [x[1], x[:, -2:], x[..., 1::2], x[:, :-1, -1], x.narrow(2, -3, 2), x[:, 1:99], x.unfold(2, 2, 2)],
        lambda x: [
            x.split(3, 2),
            x.split([1, 2], 1),
            x.chunk(3, -1),
            x.tensor_split(3, 2),
            x.tensor_split([1], 1),
            x.unbind(1),
        ],
        lambda x: [x.flip(0, 2), x.fliplr(), x.flipud(), x.roll(5), x.roll((1, -1), (1, 2)), x.rot90(3, (1, 2))],
        lambda image: [
            [F.pad(image, (1, 2, 3, 0), mode) for mode in _PADS],
            F.pad(image, (-1, 2, 0, 0, 1, -2), value=3),
        ],
        lambda x, volume: [(F.pad(x, (2, 1), mode), F.pad(volume, (1, 0, 0, 2, 1, 1), mode)) for mode in _PADS[1:3]],
        lambda x, row: [x.diagonal(-1, 2, 1), x.diag_embed(1), row.diag(-1), x[0].diag(), x.tril(), x.triu(-1)],
        lambda x: [x.as_strided((3, 2), (2, 5), 1), x.mT[1].as_strided((2, 2), (1, 4))],
    ],
    "creation": [
        lambda x: [f(x) + x for f in each("zeros_like ones_like")] + [torch.full_like(x, 2, dtype=torch.long)],
        lambda x: [x.new_zeros(2), x.new_ones(2, 1), x.new_full((3,), 4), x.new_empty(4).fill_(1), x.clone()],
        lambda row: [row + made for made in (torch.zeros(4), torch.ones(2, 1), torch.full((4,), 3), torch.eye(3, 4))],
        lambda row: [row + made for made in (torch.arange(4), torch.arange(1, 2.1, 0.3), torch.linspace(-1, 2, 4))],
        lambda row, ids: [row * torch.tensor([1, 2, 3, 4]), torch.arange(5, -3, -2) * row, F.one_hot(ids, 4)],
    ],
    "indexing": [
        lambda x, ids, back: [
            x[:, ids],
            x[back],
            x[back, :, ids],
            x[:, back, ids],
            x[back, back, back],
            x[..., [3, -4]],
        ],
        lambda x, ids, cells: [x.index_select(1, ids), x.gather(2, cells), x.gather(2, cells[:1, :2]), x.take(cells)],
        lambda x, cells: x.take_along_dim(cells[:1], 2),
        lambda matrix, cells: [F.embedding(cells, matrix), F.embedding(cells, weights(4, 3), padding_idx=1)],
        lambda x, y, ids: [
            x.index_copy(1, ids, y[:, :2]),
            x.index_copy(2, ids[:1], y[..., :1]),
            x.index_fill(2, ids, 5),
        ],
        lambda x, y, ids: [
            x.index_add(1, ids * 0, y[:, :2], alpha=2),
            x.slice_scatter(y[:, :1], 1, 1, 2),
            x.select_scatter(y[0], 0, -1),
        ],
        lambda x, y, cells: [x.scatter(2, cells, y), x.scatter(-1, cells, 2.0), x.scatter_add(2, cells // 2, y)],
        lambda x, y, cells: [
            x.scatter_reduce(2, cells // 2, y, how, include_self=own)
            for how, own in product(("sum", "prod", "mean", "amax", "amin"), (True, False))
        ],
        lambda x, y, mask, row: [
            x.masked_scatter(mask, y),
            torch.bucketize(x, row.sort()[0]),
            torch.searchsorted(y.sort()[0], x, right=True),
        ],
        lambda matrix, cells: [F.embedding_bag(cells[0], matrix, mode=mode) for mode in ("sum", "mean", "max")],
        lambda matrix, cells: F.embedding_bag(cells.flatten(), matrix, torch.tensor([0, 3, 3]), padding_idx=1),
    ],
    "sizes from the data": [
        lambda x, mask: [x[mask], x[:, mask[0]], mask.nonzero(), x.masked_select(mask[0]), torch.where(mask)],
    ],
    "writes": [_in_place, _assign, *map(_write_through, _VIEWS)],
    "products": [
        lambda x, row, matrix: [
            x @ matrix,
            x @ row,
            row @ matrix,
            row @ row,
            x.bmm(x.mT),
            x[0].mm(matrix),
            x[0].mv(row),
        ],
        lambda x, row: [
            F.linear(x, weights(5, 4), weights(5)),
            F.linear(row, weights(2, 4)),
            F.linear(x, row),
            row.outer(row),
        ],
        lambda x, matrix, row: [
            matrix[0].addmm(x[0], matrix, beta=2, alpha=3),
            x[0, :, 0].addmv(x[1], row),
            x[..., :3].baddbmm(x, x.mT, beta=0),
        ],
        lambda x, y: [torch.einsum(e, x, y) for e in ("bij,bkj->bik", "...j,...j", "abc, abd -> dc")],
        lambda x, y: [
            torch.tensordot(x, y, ([0, 2], [0, 2])),
            F.bilinear(x, y, weights(5, 4, 4), weights(5)),
            torch.linalg.cross(x, y, dim=1),
        ],
    ],
    "convolutions": [
        lambda signal: _convolutions(1, signal),
        lambda image: _convolutions(2, image),
        lambda volume: _convolutions(3, volume),
        lambda image: [F.unfold(image, (2, 3), 2, 1, (1, 2)), F.unfold(image[0], 2)],
        lambda image: F.fold(F.unfold(image, 3, 1, 1, 2), (9, 8), 3, 1, 1, 2),
    ],
    "pools": [
        lambda signal: _pools(1, signal),
        lambda image: _pools(2, image),
        lambda volume: _pools(3, volume),
        lambda image: [F.avg_pool2d(image, 3, 2, 1, True, i, 5) for i in (False, True)],
        lambda image: [
            F.lp_pool2d(image, 2, 2),
            F.adaptive_avg_pool2d(image, (None, 1)),
            F.local_response_norm(image, 2),
        ],
        lambda image: F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2),
    ],
    "normalizations": [
        lambda image: F.batch_norm(image, weights(4), weights(4).abs(), weights(4) + 1, weights(4), eps=0.1),
        lambda x, image: [
            F.batch_norm(x[0], weights(4), weights(4).abs()),
            F.batch_norm(image, None, None, training=True),
        ],
        lambda signal, image: [F.instance_norm(signal), F.instance_norm(image, None, None, weights(4), weights(4))],
        lambda image: F.instance_norm(image, weights(4), weights(4).abs(), use_input_stats=False),
        lambda x: [F.layer_norm(x, (4,)), F.layer_norm(x, (3, 4), weights(3, 4), weights(3, 4), 0.1)],
        lambda x: [F.rms_norm(x, (4,)), F.rms_norm(x, (3, 4), weights(3, 4), 0.1)],
        lambda x, image: [
            F.group_norm(image, 2),
            F.group_norm(image, 4, weights(4), weights(4)),
            F.group_norm(x[0], 1),
        ],
        lambda x: [torch._weight_norm(x, weights(2, 1, 1), 0), torch._weight_norm(x, weights(1, 1, 4), 2)],
    ],
    "resizing": [
        lambda signal: _resized(signal, _nearest_and("linear")),
        lambda image: _resized(image, [*_nearest_and("bilinear"), *_nearest_and("bicubic")[2:], {"mode": "area"}]),
        lambda image: _resized(image, [{"mode": name, "antialias": True} for name in ("bilinear", "bicubic")]),
        lambda volume: _resized(volume, _nearest_and("trilinear")[::2]),
        lambda image, grid: [
            F.grid_sample(image, grid, *settings)
            for settings in product(
                ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
            )
        ],
        lambda x: [F.affine_grid(x[:, :2, :3], (2, 1, 3, 5), corners) for corners in (False, True)],
        lambda image: [F.pixel_shuffle(image, 2), F.pixel_unshuffle(image[0, :, 1:], 2), F.channel_shuffle(image, 2)],
    ],
    "attention": [
        lambda q, kv: [
            F.scaled_dot_product_attention(q, kv, kv * 2, is_causal=c, scale=s)
            for c, s in product((False, True), (None, 0.5))
        ],
        lambda q, kv: [
            F.scaled_dot_product_attention(q, kv, kv, mask)
            for mask in (weights(3, 5), q[..., :5] > 0.8, q[..., :1] > 0)
        ],
        lambda q, kv: F.scaled_dot_product_attention(q, kv[:, :2], kv[:, 2:], enable_gqa=True),
        lambda q, kv: [F.scaled_dot_product_attention(q[i], kv[i], kv[i]) for i in (0, (0, 0), None)],
        _multi_head,
    ],
    "recurrent": [
        lambda x: [_recurrent(torch.lstm, 4, x, *form) for form in ((1, 1, True), (2, 2, False), (2, 2, True, 3))],
        lambda x: [_recurrent(torch.gru, 3, x, *form) for form in ((1, 2, True), (2, 1, False))],
        lambda x: [_recurrent(kind, 1, x, 1, 2, True) for kind in each("rnn_tanh rnn_relu")],
        lambda x: torch.lstm_cell(x[0], (x[1], x[1] * 2), weights(16, 4), weights(16, 4) / 2, weights(16), weights(16)),
        lambda x: [kind(x[0], x[1], weights(4, 4), weights(4, 4).T) for kind in each("rnn_tanh_cell rnn_relu_cell")],
        lambda x: torch.gru_cell(x[0], x[1], weights(12, 4), weights(12, 4) / 2, weights(12), weights(12) * 2),
    ],
}
