"""The weights and the bias with which one layer comes closest to its float results, on rows of real inputs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tensorferry.ir import Array
from tensorferry.ir.semantics.arguments import NO_CLAMP
from tensorferry.quantization.schemes import Range

_DAMPING = 0.01
_WIDEST_PART = {4: 1152, 8: 576}
"""By the weights' bits. Longer filters are rounded in parts, which bounds time and memory."""
_NEWTON_STEPS, _DOUBTED_ROWS = 3, 4


@dataclass
class Inputs:
    """The rows that a layer meets in the float model and in the quantized one: [groups, rows, weights of a filter].

    Weights are [groups, filters, weights of a filter] throughout.
    """

    exact: Array
    rounded: Array
    exact_skip: Array | float = 0.0
    rounded_skip: Array | float = 0.0
    """What its result is added to, as [groups, rows, filters]. It makes up for the error of that too."""
    bits: int = field(default=8, kw_only=True)

    def __post_init__(self) -> None:
        self.count, width = self.rounded.shape[1:]
        self.mean = self.rounded.mean(1, keepdims=True, dtype=np.float64)
        self._centred = self.rounded - self.mean.astype(np.float32)
        widest = _WIDEST_PART[4 if self.bits < 8 else 8]
        self.blocks = [slice(start, start + widest) for start in range(0, width, widest)]
        self.moments = [self._moments(self._centred[..., block]) for block in self.blocks]

    def _moments(self, rows: Array) -> Array:
        """The covariance, damped the more the fewer rows it rests on."""
        width = rows.shape[2]
        moments = (rows.mT @ rows).astype(np.float64) / self.count
        typical = np.einsum("gii->g", moments) / width
        damping = np.where(typical > 0, typical, 1) * max(_DAMPING, 0.1 * width / self.count)
        return np.asarray(moments + damping[:, None, None] * np.eye(width))

    def refitted(self, w: Array) -> Array:
        """Weights that better give the float results from the rounded inputs.

        They move only as far as the two halves of the samples agree on the way: the rest would be chance.
        """
        rest, parts = (self.exact - self.rounded) @ w.mT + (self.exact_skip - self.rounded_skip), []
        rest -= rest.mean(1, keepdims=True)  # The bias takes that.
        halves = slice(self.count // 2), slice(self.count // 2, None)
        for block, moments in zip(self.blocks, self.moments, strict=True):
            rows = self._centred[..., block]
            first, second = (rows[:, half].mT @ rest[:, half] / self.count for half in halves)
            # The fewer rows, the more the weights stay what they are.
            ridge = np.einsum("gii->g", moments)[:, None, None] / self.count * np.eye(rows.shape[2])
            both = np.linalg.solve(moments + ridge, np.dstack([first + second, first - second]))
            common, apart = np.split(both, 2, 2)
            gain, chance = np.vdot(common, first + second), np.vdot(apart, first - second)
            parts.append((common * (1 - chance / gain if gain > chance else 0)).astype(np.float32))
            rest = rest - rows @ parts[-1]
        return np.asarray(w + np.concatenate(parts, 1).mT)

    def cost(self, errors: Array) -> Array:
        """The variance that these errors of the weights add to each filter's result."""
        parts = zip((errors[..., block] for block in self.blocks), self.moments, strict=True)
        return np.asarray(sum(((part @ moments.astype(np.float32)) * part).sum(2) for part, moments in parts))

    def integers(self, w: Array, scales: Array, limits: tuple[int, int]) -> Array:
        """Rounds one weight of each filter at a time, and lets those still to come make up for it, as GPTQ does."""
        steps, parts = np.broadcast_to(scales, w.shape), zip(self.blocks, self.moments, strict=True)
        return np.concatenate([_compensated(w[..., part], steps[..., part], own, limits) for part, own in parts], 2)

    def corrected(self, bias: Array, w: Array, rounded_w: Array, clamp: Range = NO_CLAMP) -> Array:
        """The bias for the least squared error after `clamp`. A few rows are not quite believed.

        A ReLU turns noise into a higher mean. If only the mean before it is right, that grows from layer to layer.
        """
        if clamp == NO_CLAMP:
            lost = (w * self.exact.mean(1, keepdims=True, dtype=np.float64) - rounded_w * self.mean).sum(2)
            if np.ndim(self.exact_skip):
                lost += np.mean(self.exact_skip - self.rounded_skip, 1, np.float64)
            return np.asarray(bias + lost.ravel() * self.count / (self.count + _DOUBTED_ROWS))
        found = bias.reshape(len(w), 1, -1).astype(np.float32)
        wanted = np.clip(self.exact @ w.astype(np.float32).mT + self.exact_skip + found, *clamp)
        sums = self.rounded @ rounded_w.astype(np.float32).mT + self.rounded_skip
        for _ in range(_NEWTON_STEPS):
            got = sums + found
            is_active = (got > clamp[0]) & (got < clamp[1])
            errors = ((wanted - got) * is_active).sum(1, keepdims=True)
            found = found + (errors / (is_active.sum(1, keepdims=True) + _DOUBTED_ROWS)).astype(np.float32)
        return found.ravel()


def _compensated(w: Array, scales: Array, moments: Array, limits: tuple[int, int]) -> Array:
    # With moments = L @ L.T the error is |errors @ L| ** 2, whose terms can be made small from the last to the first.
    order = np.argsort(np.einsum("gii->gi", moments), axis=1, kind="stable")
    groups = np.arange(len(order))[:, None]
    factor = np.linalg.cholesky(moments[groups[..., None], order[..., None], order[:, None]])
    pull = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).mT, np.float32)
    wanted, steps = (array.mT[groups, order].astype(np.float32) for array in (w, scales))
    errors = np.zeros_like(wanted)
    for i in reversed(range(order.shape[1])):
        aim = wanted[:, i] + (pull[:, i : i + 1, i + 1 :] @ errors[:, i + 1 :])[:, 0]
        errors[:, i] = (
            wanted[:, i] - np.minimum(np.maximum(np.rint(aim / steps[:, i]), limits[0]), limits[1]) * steps[:, i]
        )
    integers = np.empty_like(wanted)
    integers[groups, order] = np.rint((wanted - errors) / steps)
    return integers.mT
