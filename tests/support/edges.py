"""Inputs at the edges of an operator's domain, and the comparison that is fair there."""

import numpy as np
from hypothesis import strategies as st

from tensorferry.execute.floating import FloatExecutor

EDGES = {
    "zeros": lambda rng, x: 0 * x,
    "some zeros": lambda rng, x: x * (rng.random(x.shape) < 0.3),
    "ties": lambda rng, x: np.round(2 * x) / 2,
    "tiny": lambda rng, x: x * 10 ** rng.uniform(-10, -4),
    "large": lambda rng, x: x * rng.uniform(30, 100),
    "huge": lambda rng, x: x * 10 ** rng.uniform(4, 9),
    "far from zero": lambda rng, x: x + rng.choice([-1, 1]) * rng.uniform(50, 1000),
    "masked": lambda rng, x: np.where(rng.random(x.shape) < 0.2, -np.inf, x),
}
seeds = st.integers(0, 2**32 - 1)


def _with_masks_alike(x):
    """ONNX Runtime's Clip makes minus infinity the lowest float, which a factor may then scale."""
    return np.where(np.abs(x) > 1e34, np.sign(x) * np.inf, x)


def misses_at_edges(before, after, shape, seed, tolerance=1e-4, without=()):
    """The edges at which `after` differs, where `before` gives a number, by more than the inputs' last bits explain."""
    rng, expected, got = np.random.default_rng(seed), FloatExecutor(before), FloatExecutor(after)
    misses = {}
    for name, draw in (item for item in EDGES.items() if item[0] not in without):
        x = draw(rng, rng.standard_normal(shape)).astype(np.float32)
        nudged = [expected.run([x * rng.uniform(1 - 1e-6, 1 + 1e-6, shape).astype(np.float32)]) for _ in range(4)]
        for a, z, *others in zip(expected.run([x]), got.run([x]), *nudged, strict=True):
            assert (a.shape, a.dtype) == (z.shape, z.dtype)
            with np.errstate(invalid="ignore"):
                a, z, *others = (_with_masks_alike(array.astype(float)) for array in (a, z, *others))
                size = np.abs(a[np.isfinite(a)]).max(initial=0)
                unsteadiness = np.nan_to_num(np.abs(np.array(others) - a), posinf=0).max(initial=0)
                is_right = (a == z) | np.isnan(a) | (np.abs(a - z) <= tolerance * size + 10 * unsteadiness + 1e-6)
            if not is_right.all():
                misses[name] = f"{z[~is_right].flat[0]} for {a[~is_right].flat[0]}"
    return misses
