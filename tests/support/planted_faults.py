"""Small faults, planted one at a time in the graph that a conversion is about to write."""

from typing import NamedTuple
from unittest import mock

import numpy as np

import tensorferry
from tensorferry import Value, pipeline
from tensorferry.check import verification
from tensorferry.check.sides import Side

_OTHER_ACTIVATION = {"Sigmoid": "Tanh", "Tanh": "Sigmoid", "HardSwish": "Relu", "Relu": "Abs", "Abs": "Relu"}


def wrong_constant(node, random):
    """One output channel of the weights, or one number of any other constant, by 5 % of the largest."""
    places = [place for place, x in enumerate(node.arguments) if x and x.is_constant and x.dtype.kind == "f"]
    if places:
        place = random.choice(places)
        old = node.arguments[place]
        real = old.array.copy()
        real.reshape(real.shape[0] if real.ndim else 1, -1)[random.integers(real.shape[0] if real.ndim else 1)] += (
            0.05 * np.abs(real).max()
        )
        node.set_argument(place, Value.constant(old.to_stored(real), old.name, quant=old.quant))
    return bool(places)


def wrong_axis(node, random):
    """The height and the width of a square filter change places, or a softmax takes the axis before its own."""
    if node.op == "Softmax" and node.attrs["axis"] > 1:
        node.attrs = {**node.attrs, "axis": node.attrs["axis"] - 1}
        return True
    if node.op not in ("Conv", "Conv2D", "DepthwiseConv2D"):
        return False
    w, axes = node.inputs[1], (2, 3) if node.op == "Conv" else (1, 2)
    if not w.size(axes[0]) == w.size(axes[1]) > 1:
        return False
    node.set_argument(1, Value.constant(np.ascontiguousarray(w.stored.swapaxes(*axes)), w.name, quant=w.quant))
    return True


def wrong_pad(node, random):
    """One cell of padding goes to the other side."""
    pads = list(node.attrs.get("pads", ()))
    if not any(pads):
        return False
    side = random.choice(np.flatnonzero(pads))
    pads[side] -= 1
    pads[(side + len(pads) // 2) % len(pads)] += 1
    node.attrs = {**node.attrs, "pads": tuple(pads)}
    return True


def wrong_rounding(node, random):
    """A quantized layer is two steps off, or a float one has its weights in bfloat16."""
    if node.op not in ("Conv", "Conv2D", "DepthwiseConv2D", "Dense", "Gemm") or not node.argument(2):
        return False
    w, bias = node.inputs[1:3]
    if not bias.quant:
        node.set_argument(1, Value.constant((w.array.copy().view(np.uint32) & 0xFFFF0000).view(np.float32), w.name))
        return True
    result = node.output.quant or node.output.sole_consumer.output.quant
    node.set_argument(2, Value.constant(bias.to_stored(bias.array + 2 * result.scale), bias.name, quant=bias.quant))
    return True


def wrong_activation(node, random):
    if node.attrs.get("clamp") in ((0, np.inf), (0, 6)) and not node.output.quant:
        node.attrs = {**node.attrs, "clamp": (0, 6) if node.attrs["clamp"][1] == np.inf else (0, np.inf)}
    elif node.op in _OTHER_ACTIVATION:
        node.op = _OTHER_ACTIVATION[node.op]
    else:
        return False
    return True


KINDS = (wrong_constant, wrong_axis, wrong_pad, wrong_rounding, wrong_activation)


class Outcome(NamedTuple):
    fault: str
    changes_an_output: bool
    is_caught: bool


def _changes_an_output(right, wrong, samples):
    """By more than 1e-3 of its largest number, or by more than the one step that integer kernels may differ by."""
    for before, after in zip(*(Side.simulated(graph).outputs(samples) for graph in (right, wrong)), strict=True):
        for value, a, z in zip(right.outputs, before, after, strict=True):
            quant = value.quant or (value.producer.inputs[0].quant if value.produced_by("Requantize") else None)
            if a.shape != z.shape or np.abs(a - z).max() > (1.5 * quant.scale if quant else 1e-3 * np.abs(a).max()):
                return True
    return False


def convert_with_a_fault(graph, path, seed, samples, **options):
    """None if the fault does not apply, or the writer refuses it. `samples` tell whether it changes an output."""
    random, lower, planted = np.random.default_rng(seed), pipeline._lower, []
    kind = KINDS[seed % len(KINDS)]

    def lower_wrongly(*arguments, **keywords):
        result = lower(*arguments, **keywords)
        right, nodes = result.copy(), result.nodes
        if node := next((nodes[i] for i in random.permutation(len(nodes)) if kind(nodes[i], random)), None):
            planted.append((f"{kind.__name__} in {node}", _changes_an_output(right, result, samples)))
        return result

    # Finding the culprit would lower the graph again, many times.
    with (
        mock.patch.object(pipeline, "_lower", lower_wrongly),
        mock.patch.object(verification, "first_wrong_rewrite", return_value=None),
    ):
        try:
            tensorferry.save(graph, path, **options)
        except tensorferry.VerificationError:
            return Outcome(*planted[0], is_caught=True)
        except tensorferry.UnsupportedError:
            return None
    return Outcome(*planted[0], is_caught=False) if planted else None
