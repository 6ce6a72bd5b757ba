"""Random image networks with every kind of layer that is fused by rows, and some that are not."""

import numpy as np

from support.c_code import RandomLayers


class RandomNetwork(RandomLayers):
    """Each method adds a block to a channels-last image."""

    def channels(self):
        return self.pick(1, 3, 4, 5, 8, 12, 16)

    def same_size(self, x, channels=None, kernel=None):
        kernel, dilation = kernel or self.pick(1, 3, 3, 5), self.pick(1, 1, 2)
        w, bias, scale = self.weights(x, (channels or x.size(3), x.size(3), kernel, kernel))
        window = {"pads": (kernel // 2 * dilation,) * 4, "dilations": (dilation, dilation)}
        return self.finish(self._on_image("Conv", x, w, bias, **window), scale)

    def residual(self, x):
        y = self.same_size(self.same_size(x, self.channels()), x.size(3))
        return self.finish(self.b.add(self.pick("Add", "Sub"), self.pick([x, y], [y, x]))[0], 0.1)

    def inverted(self, x):
        y = self.same_size(x, self.pick(19, 32, 48), kernel=1)
        y = self.pick(self.activation, lambda y: y)(y)
        return self.same_size(self.depthwise(y), self.channels(), kernel=1)

    def grouped(self, x):
        x = self.same_size(x, 8, kernel=1)
        w, bias, scale = self.weights(x, (6, 4, 3, 3))
        return self.finish(self._on_image("Conv", x, w, bias, group=2, pads=(1, 1, 1, 1)), scale)

    def joined(self, x):
        axis = self.pick(3, 3, 3, 2, 1)
        parts = [x, *(self.same_size(x, self.channels() if axis == 3 else None) for _ in range(2))]
        return self.b.Concat(*(self.b.requantize(part, x.quant) for part in parts), axis=axis)

    def split(self, x):
        first, second = self.b.split(self.same_size(x, 8), [3, 5], 3)
        return self.b.Concat(self.b.requantize(self.same_size(second), first.quant), first, axis=3)

    def resized(self, x, size=None):
        size = size or [self.pick(2 * old, 2 * old, old + 3, old // 2 + 1) for old in x.shape[1:3]]
        mode, transformation = self.pick("linear", "nearest"), self.pick("half_pixel", "align_corners", "asymmetric")
        mode = "nearest" if self.wide else mode
        y = self.b.Resize2D(x, np.array(size), mode=mode, coordinate_transformation_mode=transformation)
        return self.b.stored_as(y, x.quant)

    def hourglass(self, x):
        deep = self.resized(self.conv(x), x.shape[1:3])
        return self.b.Concat(self.b.requantize(deep, x.quant), x, axis=3)

    def padded(self, x):
        widths = [(0, 0), *(tuple(self.random.integers(min(size, 4), size=2)) for size in x.shape[1:3]), (0, 0)]
        return self.b.pad(x, widths, mode=self.pick("constant", "constant", "reflect", "edge"))

    def sliced(self, x):
        rows = slice(self.pick(0, 1), None, self.pick(1, 1, 2)) if x.size(1) > 3 else slice(None)
        return self.b.slice(x, {1: self.pick(rows, rows, slice(None, None, -1)), 2: slice(-self.pick(3, 9), None)})

    def shuffled(self, x):
        x = self.same_size(x, 8, kernel=1)
        if x.size(1) % 2 == x.size(2) % 2 == 0 and self.pick(True, False):
            return self.b.SpaceToDepth2D(x, blocksize=2)
        return self.b.DepthToSpace2D(x, blocksize=2)

    def scaled(self, x):
        """By a constant that may have rows of its own."""
        shape = self.pick(x.shape[1:], x.shape[3:], (x.size(1), 1, 1))
        factors = self.b.Identity(self.random.standard_normal(shape).astype(np.float32))
        factors = self.b.requantize(factors, self.quantization(0.02) if self.quantized else None)
        return self.finish(self.b.add(self.pick("Add", "Mul"), [x, factors])[0], 0.1)

    def excited(self, x):
        gate = self.activation(self.finish(self.b.ReduceMean(x, [1, 2]), 0.03, activation=False), "Sigmoid")
        return self.finish(self.b.Mul(x, gate), 0.05)

    def pooled(self, x):
        op = self.pick("ReduceMean", "ReduceSum", "ReduceMax", "AveragePool", "MaxPool")
        if op.endswith("Pool"):
            return self.finish(self._on_image(op, x, kernel_shape=x.shape[1:3]), quant=x.quant, activation=False)
        y = self.b.add(op, [x, self.pick([1, 2], [1])])[0]
        return y if op == "ReduceMax" else self.finish(y, 0.03 if op == "ReduceMean" else 0.5, activation=False)

    def other_width(self, x):
        """Goes on in int16 after int8, and the other way around."""
        self.wide = not self.wide
        return self.b.requantize(x, self.quantization())

    def network(self, blocks, mixed=False):
        kinds = [self.conv, self.depthwise, self.pool, self.activation, self.residual, self.inverted, self.grouped]
        kinds += [self.joined, self.split, self.hourglass, self.padded, self.sliced, self.scaled, self.dense]
        growing = [self.resized, self.transposed, self.shuffled]
        x, outputs = self.input(1, int(self.random.integers(16, 40)), self.pick(5, 8, 11), 3), []
        for number in range(blocks):
            x = self.other_width(x) if mixed and number % 2 else x
            choices = growing if x.size(1) < 8 else kinds + growing * (x.size(1) < 40) + [self.excited]
            x = self.pick(*choices)(x if x.size(3) <= 40 else self.same_size(x, 8, kernel=1))
            if self.random.random() < 0.2:
                outputs.append(self.pick(self.pooled, self.pooled, self.conv, self.softmax)(x))
        return self.graph([*outputs, self.pick(self.pooled, self.conv)(x)])
