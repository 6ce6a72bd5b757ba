"""Trains the example model on scikit-learn's digits. Needs keras, tensorflow and scikit-learn."""

from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
TEST_SAMPLES, CALIBRATION_SAMPLES = 360, 200

keras.utils.set_random_seed(0)
digits = load_digits()
order = np.random.default_rng(0).permutation(len(digits.target))
images, labels = (digits.images[order, :, :, None] / 16).astype(np.float32), digits.target[order]

model = keras.Sequential(
    [
        keras.Input((8, 8, 1), name="image"),
        keras.layers.Conv2D(16, 3, padding="same", use_bias=False),
        keras.layers.BatchNormalization(momentum=0.9),
        keras.layers.ReLU(),
        keras.layers.SeparableConv2D(32, 3, padding="same", activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax", name="digit"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(images[TEST_SAMPLES:], labels[TEST_SAMPLES:], epochs=25, verbose=0)
print("test accuracy", model.evaluate(images[:TEST_SAMPLES], labels[:TEST_SAMPLES], verbose=0)[1])

keras.Sequential([keras.Input((8, 8, 1), name="image"), *model.layers]).save(HERE / "digits.keras")
np.save(HERE / "calibration.npy", images[TEST_SAMPLES:][:CALIBRATION_SAMPLES])
np.savez_compressed(HERE / "test.npz", x=images[:TEST_SAMPLES], y=labels[:TEST_SAMPLES])
