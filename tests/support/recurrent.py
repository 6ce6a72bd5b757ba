"""Random recurrent layers with any of ONNX's attributes, in float or on integers."""

import numpy as np

from tensorferry.ir import Quantization, Value

from support.c_code import RandomLayers

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class RandomLoops(RandomLayers):
    """`each(rnn=1, gru=2, lstm=2)`. Integer layers go in one direction, as the quantizer leaves them."""

    def __init__(self, seed, quantized=True, gain=1):
        super().__init__(seed, quantized)
        self.gain = gain

    def stored(self, reach):
        if not self.quantized:
            return None
        self.wide = self.pick(False, True)
        return self.pick(self.quantization(reach / 128), Quantization(2**-15, 0, "int16") if reach == 1 else None) or (
            self.quantization(reach / 128)
        )

    def tensor(self, reach, *shape):
        self.inputs.append(Value("", shape=shape, quant=self.stored(reach)))
        return self.inputs[-1]

    def state(self, shape):
        kind = self.pick("zeros", "given", "given", "trained")
        if kind == "trained":
            return self.b.requantize(Value.constant(self.normal(0.5, *shape)), self.stored(2))
        return self.tensor(self.pick(1, 1, 5), *shape) if kind == "given" else None

    def normal(self, spread, *shape):
        return self.random.normal(0, spread, shape).astype(np.float32)

    def matrix(self, spread, *shape):
        w = self.normal(self.gain * spread / shape[2] ** 0.5, *shape)
        if not self.quantized:
            return w
        quant = Quantization(np.abs(w).max(self.pick((0, 2), (0, 2), None)) / 127, 0, "int8", 1)
        return Value.constant(quant.quantize(w), quant=quant)

    def activations(self, op, directions):
        gates = [self.pick("Sigmoid", "Sigmoid", "HardSigmoid")] * (op != "RNN")
        kinds = ("Tanh", "Tanh", "Relu") if op == "RNN" else ("Tanh", "Tanh", "Tanh", "Relu", "Affine", "Sigmoid")
        names = (gates + [self.pick(*kinds) for _ in range(1 + (op == "LSTM"))]) * directions
        lines = [name for name in names if name in ("Affine", "HardSigmoid")]
        alphas, betas = ([self.pick(*numbers) for _ in lines] or None for numbers in ((1 / 6, 0.2, 1.0), (0.5, 0.1)))
        return {"activations": names, "activation_alpha": alphas, "activation_beta": betas}

    def loop(self, op, **attrs):
        steps, batch, features = self.pick(1, 2, 7, 13), self.pick(1, 1, 2, 7), self.pick(1, 3, 10, 16, 139)
        units, direction = self.pick(1, 5, 8, 22, 64, 73), self.pick("forward", "forward", "reverse", "bidirectional")
        direction = "reverse" if self.quantized and direction == "bidirectional" else direction
        sides, rows = 1 + (direction == "bidirectional"), GATES[op] * units
        operands = [
            self.tensor(self.pick(4, 4, 300), steps, batch, features),
            self.matrix(0.3, sides, rows, features),
            self.matrix(0.5, sides, rows, units),
            self.pick(None, *[self.normal(0.3, sides, 2 * rows)] * 3),
            self.pick(None, None, self.random.integers(0, steps + 1, batch).astype(np.int32)),
            *(self.state((sides, batch, units)) for _ in range(1 + (op == "LSTM"))),
            self.pick(None, self.normal(0.2, sides, 3 * units)) if op == "LSTM" else None,
        ]
        attrs |= {"hidden_size": units, "direction": direction, "clip": self.pick(None, None, 1.5)}
        results = self.b.add(op, operands, attrs | self.activations(op, sides), 2 + (op == "LSTM"))
        for value in results:
            value.quant = self.stored(self.pick(1, 1, 20))
        return self.pick(results, results, results[:1], results[1:])

    def rnn(self):
        return self.loop("RNN")

    def gru(self):
        return self.loop("GRU", linear_before_reset=self.pick(0, 1))

    def lstm(self):
        return self.loop("LSTM", input_forget=self.pick(0, 0, 0, 1))

    def each(self, **counts):
        return self.graph([y for kind, count in counts.items() for _ in range(count) for y in getattr(self, kind)()])
