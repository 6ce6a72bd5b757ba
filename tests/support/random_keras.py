"""Whole Keras models of random layers, saved with their outputs by whichever Keras is imported.

python -m support.random_keras PACKAGE FOLDER FIRST COUNT
"""

import importlib
import random
import sys
import warnings
from pathlib import Path

import numpy as np

from support.keras_models import predict, randomize, save

STEPS, WORDS = 6, 9
ACTIVATIONS = (None, "relu", "tanh", "sigmoid", "gelu", "elu", "selu", "softplus", "swish", "hard_sigmoid", "softmax")
INTERPOLATIONS = ("bilinear", "nearest", "bicubic")
MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")


class RandomModel:
    def __init__(self, keras, seed):
        self.keras, self.random = keras, random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def make(self, kind, **choices):
        """A layer with one of the choices for each setting."""
        settings = {name: self.pick(*options) for name, options in choices.items()}
        return getattr(self.keras.layers, kind)(trainable=self.random.random() < 0.8, **settings)

    def any_rank(self, x):
        both, axis = (True, False), range(1 - len(x.shape), 0)
        return self.pick(
            lambda: self.make("Dense", units=(4, 6), activation=ACTIVATIONS, use_bias=both),
            lambda: self.make("Activation", activation=ACTIVATIONS[1:]),
            lambda: self.make("ReLU", max_value=(None, 0.8), negative_slope=(0.0, 0.2), threshold=(0.0, 0.1)),
            lambda: self.make(self.pick("PReLU", "LeakyReLU", "ELU", "Identity", "Softmax")),
            lambda: self.make("BatchNormalization", axis=axis, center=both, scale=both),
            lambda: self.make("LayerNormalization", axis=axis, center=both, scale=both),
            lambda: self.make("GroupNormalization", groups=(1, 2), center=both, scale=both),
            lambda: self.make("UnitNormalization", axis=axis),
            lambda: self.make("Dropout", rate=(0.3,)),
            lambda: self.make("Rescaling", scale=(0.5, -2.0), offset=(0.0, 0.3)),
            lambda: self.make("Normalization", mean=(0.2,), variance=(1.5,), axis=(None, -1)),
        )()

    def window(self, x):
        rank, paddings = f"{len(x.shape) - 2}D", ("same", "valid")
        window = {"kernel_size": (1, 2, 3), "padding": paddings, "activation": ACTIVATIONS, "use_bias": (True, False)}
        window |= {self.pick("strides", "dilation_rate"): (1, 2)}
        pool = {"pool_size": (2, 3), "strides": (1, 2), "padding": paddings}
        return self.pick(
            lambda: self.make(f"Conv{rank}", filters=(4, 6), **window | {"padding": (*paddings, "causal")}),
            lambda: self.make(f"DepthwiseConv{rank}", depth_multiplier=(1, 2), **window),
            lambda: self.make(f"SeparableConv{rank}", filters=(4,), depth_multiplier=(1, 2), **window),
            lambda: self.make(
                f"Conv{rank}Transpose", filters=(4,), kernel_size=(2, 3), strides=(1, 2), padding=paddings
            ),
            lambda: self.make(self.pick("MaxPooling", "AveragePooling") + rank, **pool),
            lambda: self.make(self.pick("GlobalMaxPooling", "GlobalAveragePooling") + rank, keepdims=(True, False)),
            lambda: self.make(f"UpSampling{rank}", size=(2, 3)),
            lambda: self.make(f"ZeroPadding{rank}", padding=(1, (0, 2))),
            lambda: self.make(f"Cropping{rank}", cropping=(1, (0, 1))),
            *[lambda: self.make("Resizing", height=(3, 9), width=(4, 7), interpolation=INTERPOLATIONS)]
            * (rank == "2D"),
            lambda: self.make("Permute", dims=(self.random.sample(range(1, len(x.shape)), len(x.shape) - 1),)),
            lambda: self.make("Flatten"),
        )()

    def recurrent(self):
        flow = {"return_sequences": (True, True, False), "go_backwards": (False, False, True)}
        return self.make(self.pick("SimpleRNN", "GRU", "LSTM"), units=(4, 6), use_bias=(True, False), **flow)

    def on_sequence(self, x, other):
        layers, causal = self.keras.layers, {"use_causal_mask": self.pick(True, False)}
        return self.pick(
            lambda: self.recurrent()(x),
            lambda: layers.Bidirectional(self.recurrent(), merge_mode=self.pick("concat", "sum", "mul", "ave"))(x),
            lambda: layers.TimeDistributed(self.make("Dense", units=(4,), activation=ACTIVATIONS))(x),
            lambda: self.make("MultiHeadAttention", num_heads=(1, 2), key_dim=(3,), dropout=(0.0, 0.1))(
                x, other, **causal
            ),
            lambda: self.make(self.pick("Attention", "AdditiveAttention"), use_scale=(True, False))(
                [x, other], **causal
            ),
            lambda: layers.GlobalAveragePooling1D()(x),
            lambda: layers.Masking()(x),
        )()

    def nested(self, x):
        inner = self.keras.Input(x.shape[1:])
        if self.pick(True, False):
            return self.keras.Sequential([inner, self.any_rank(x), self.any_rank(x)])(x)
        return self.keras.Model(inner, self.grown([inner], 2)[-1])(x)

    def step(self, tensors):
        x = self.pick(*tensors[-2:])
        other = self.pick(*(y for y in tensors if tuple(y.shape) == tuple(x.shape)))
        choices = [
            lambda: self.any_rank(x)(x),
            lambda: self.make(self.pick(*MERGES))([x, other]),
            lambda: (shared := self.any_rank(x))(shared(x)),
            lambda: self.nested(x),
        ]
        choices += [lambda: self.window(x)(x)] * (0, 1, 4)[min(len(x.shape), 4) - 2]
        choices += [lambda: self.on_sequence(x, other)] * 4 * (len(x.shape) == 3)
        choices += [lambda: self.make("RepeatVector", n=(STEPS,))(x)] * (len(x.shape) == 2)
        return self.pick(*choices)()

    def grown(self, tensors, count):
        tensors, wanted = list(tensors), len(tensors) + count
        while len(tensors) < wanted:
            try:
                y = self.step(tensors)
            except (ValueError, TypeError, AttributeError):  # The layer does not fit, or this Keras lacks it.
                continue
            tensors += [y] * (min(y.shape[1:]) > 0)
        return tensors

    def build(self):
        """The model, and inputs for it. Sequences have steps of padding."""
        rng, kind = np.random.default_rng(self.random.getrandbits(32)), self.pick("image", "signal", "tokens", "tokens")
        shape = {"image": (8, 7, 4), "signal": (STEPS, 4), "tokens": (STEPS,)}[kind]
        inputs = [self.keras.Input(shape, dtype="int32" if kind == "tokens" else None) for _ in range(self.pick(1, 2))]
        is_kept = rng.random((len(inputs), 3, shape[0], *[1] * (len(shape) - 1))) < 0.7
        is_kept[:, :, 0] = True
        if kind == "tokens":
            starts = [
                self.make("Embedding", input_dim=(WORDS,), output_dim=(4,), mask_zero=(True, True, False))(x)
                for x in inputs
            ]
            arrays = (rng.integers(1, WORDS, is_kept.shape) * is_kept).astype(np.int32)
        else:
            starts, arrays = inputs, (rng.standard_normal((len(inputs), 3, *shape)) * is_kept).astype(np.float32)
        starts = starts if len(starts) == 1 else [*starts, self.make(self.pick(*MERGES[:4]))(starts)]
        outputs = self.grown(starts, self.pick(3, 5, 7))[-2:]
        return randomize(self.keras.Model(inputs if len(inputs) > 1 else inputs[0], outputs)), list(arrays)


def record(keras, folder, seed):
    """Nothing is saved of a model that Keras itself cannot run."""
    try:
        model, inputs = RandomModel(keras, seed).build()
        outputs = predict(model, inputs)
        (folder / str(seed)).mkdir(parents=True)
        save(model, folder / str(seed) / ("model.h5" if seed % 4 == 3 else "model.keras"))
    except Exception as error:
        print(seed, type(error).__name__, file=sys.stderr)
        return
    arrays = {f"{side}{i}": x for side, own in (("in", inputs), ("out", outputs)) for i, x in enumerate(own)}
    np.savez(folder / str(seed) / "case.npz", **arrays)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    package, folder, first, count = sys.argv[1:]
    for seed in range(int(first), int(first) + int(count)):
        record(importlib.import_module(package), Path(folder), seed)
