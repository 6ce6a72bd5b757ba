"""Trains shapes.tflite, which tells a disc, a square and a triangle apart in a grey frame of 128x96 pixels."""

import tempfile
from pathlib import Path

import keras
import numpy as np

import tensorferry

HEIGHT, WIDTH = 96, 128


def frames(count, random):
    """Light shapes on a dark ground, with noise, from 0 to 1."""
    kinds, size = random.integers(3, size=count), random.uniform(12, 26, (count, 1, 1))
    down = np.arange(HEIGHT)[:, None] - random.uniform(28, HEIGHT - 28, (count, 1, 1))
    across = np.abs(np.arange(WIDTH) - random.uniform(28, WIDTH - 28, (count, 1, 1)))
    disc, square = np.hypot(down, across) < size, np.maximum(np.abs(down), across) < size
    triangle = (down < size) & (2 * across < down + size)
    inside = np.choose(kinds[:, None, None], [disc, square, triangle])
    shades = np.where(inside, random.uniform(0.6, 0.9, size.shape), random.uniform(0.1, 0.3, size.shape))
    return (shades + random.uniform(-0.1, 0.1, shades.shape)).astype(np.float32)[..., None], kinds


keras.utils.set_random_seed(0)
random, layers = np.random.default_rng(0), [keras.Input((HEIGHT, WIDTH, 1))]
for kind, channels in [(keras.layers.Conv2D, 4), *((keras.layers.SeparableConv2D, count) for count in (8, 16, 32))]:
    layers += [kind(channels, 3, 2, "same"), keras.layers.BatchNormalization(momentum=0.9), keras.layers.ReLU()]
model = keras.Sequential([*layers, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(3, "softmax")])
model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(*frames(3000, random), epochs=8, validation_data=frames(300, random), verbose=2)
with tempfile.TemporaryDirectory() as folder:
    model.save(source := Path(folder, "shapes.keras"))
    options = {"quantize": "int8", "calibration": frames(200, random)[0], "io_type": "int8"}
    print(tensorferry.convert(source, Path(__file__).with_name("shapes.tflite"), **options))
