"""ONNX models of recurrent layers, written with ONNX's own helpers."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_BOUNDED = ("Tanh", "Softsign", "Sigmoid", "HardSigmoid", "ScaledTanh")
_ALPHAS, _BETAS = {"HardSigmoid": 0.3, "ScaledTanh": 0.9}, {"HardSigmoid": 0.4, "ScaledTanh": 1.1}
_WEIGHTS = ("w", "r", "bias", "peepholes")


@dataclass
class Layer:
    """`optional` names the other operands that it has, and `fed` those of all that are inputs of the model."""

    op: str = "LSTM"
    steps: int | str = 40
    batch: int | str = 1
    features: int = 5
    units: int = 6
    optional: tuple = ("bias",)
    fed: tuple = ("lengths", "h0", "c0")
    results: tuple = ("y", "h")
    attrs: dict = field(default_factory=dict)
    seed: int = 0

    def operands(self, steps, batch, seed=0):
        """Every one that it has, by name, in ONNX's order."""
        weights, data = np.random.default_rng(self.seed), np.random.default_rng([self.seed, seed, 1])
        sides, rows = 1 + (self.attrs.get("direction") == "bidirectional"), _GATES[self.op] * self.units
        drawn = {
            "x": data.standard_normal((steps, batch, self.features)),
            "w": weights.standard_normal((sides, rows, self.features)) / self.features**0.5,
            "r": weights.standard_normal((sides, rows, self.units)) / self.units**0.5 / 2,
            "bias": weights.standard_normal((sides, 2 * rows)) / 4,
            "lengths": data.integers(0, steps + 1, batch),
            "h0": data.uniform(-1, 1, (sides, batch, self.units)),
            "c0": data.uniform(-1, 1, (sides, batch, self.units)),
            "peepholes": weights.standard_normal((sides, 3 * self.units)) / 4,
        }
        present = ("x", "w", "r", *self.optional)
        return {k: a.astype(np.int32 if k == "lengths" else np.float32) for k, a in drawn.items() if k in present}

    def inputs(self, steps=50, batch=3, seed=0):
        """With these numbers for the sizes that are open."""
        sizes = [own if isinstance(own, int) else size for own, size in ((self.steps, steps), (self.batch, batch))]
        return [array for name, array in self.operands(*sizes, seed).items() if name in ("x", *self.fed)]

    def save(self, path):
        arrays = self.operands(*(size if isinstance(size, int) else 1 for size in (self.steps, self.batch)))
        sides = len(arrays["w"])
        state = [sides, self.batch, self.units]
        shapes = {"x": [self.steps, self.batch, self.features], "lengths": [self.batch], "y": [self.steps, *state]}
        shapes |= dict.fromkeys(("h0", "c0", "h", "c"), state) | {
            k: a.shape for k, a in arrays.items() if k in _WEIGHTS
        }

        def info(name):
            kind = TensorProto.INT32 if name == "lengths" else TensorProto.FLOAT
            return helper.make_tensor_value_info(name, kind, shapes[name])

        places = ("x", "w", "r", "bias", "lengths", "h0", "c0", "peepholes")[: 8 if self.op == "LSTM" else 6]
        results = ("y", "h", "c")[: 2 + (self.op == "LSTM")]
        operands = [name if name in arrays else "" for name in places]
        node = helper.make_node(self.op, operands, results, "layer", hidden_size=self.units, **self.attrs)
        fed = [name for name in arrays if name in ("x", *self.fed)]
        constants = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed]
        graph = helper.make_graph([node], "g", list(map(info, fed)), list(map(info, self.results)), constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        return path


def random_layer(seed, *, is_open):
    rng = np.random.default_rng(seed)

    def some(*names):
        return tuple(name for name in names if rng.random() < 0.5)

    op = ("LSTM", "GRU", "RNN")[seed % 3]
    attrs = {"direction": str(rng.choice(["forward", "reverse", "bidirectional"]))}
    attrs |= dict.fromkeys(some(*{"LSTM": ["input_forget"], "GRU": ["linear_before_reset"], "RNN": []}[op]), 1)
    attrs |= dict.fromkeys(some("clip"), 1.5)
    if some("activations"):
        count = {"LSTM": 3, "GRU": 2, "RNN": 1}[op] * (1 + (attrs["direction"] == "bidirectional"))
        is_gate = [op != "RNN" and place % (3 if op == "LSTM" else 2) == 0 for place in range(count)]
        names = [str(rng.choice(_BOUNDED[2:4] if gate else _BOUNDED)) for gate in is_gate]
        attrs["activations"] = names
        if op != "RNN" and (alphas := [_ALPHAS[name] for name in names if name in _ALPHAS]):
            attrs |= {"activation_alpha": alphas, "activation_beta": [_BETAS[name] for name in names if name in _BETAS]}
        elif op == "RNN":  # ONNX Runtime's RNN takes an alpha and a beta for each activation, wanted or not.
            attrs["activations"] = [str(rng.choice(_BOUNDED[:3])) for _ in names]
    steps = "steps" if is_open and rng.random() < 0.7 else int(rng.integers(33, 48))
    batch = "batch" if is_open and rng.random() < 0.7 else int(rng.integers(1, 4))
    optional = some("bias", "lengths", "h0", *(("c0", "peepholes") if op == "LSTM" else ()))
    fed = (*(("lengths", "h0", "c0") if batch == "batch" else some("lengths", "h0", "c0")), *some("w", "bias"))
    results = some("y", "h", *(("c",) if op == "LSTM" else ())) or ("y",)
    return Layer(
        op, steps, batch, int(rng.integers(1, 8)), int(rng.integers(1, 8)), optional, fed, results, attrs, seed
    )
