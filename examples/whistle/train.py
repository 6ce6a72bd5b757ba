"""Trains whistle.keras, which tells of each frame of sound whether a whistle rises or falls, and records one."""

from pathlib import Path

import keras
import numpy as np
import soundfile

RATE, HOP, FRAMES = 8000, 128, 250


def recording(random):
    """Whistles between pauses, in noise, and a class for each frame: nothing, rising or falling."""
    samples, kinds = random.normal(0, random.uniform(0.005, 0.03), HOP * FRAMES), np.zeros(HOP * FRAMES, int)
    start = 0
    while (start := start + random.integers(800, 4000)) + (length := random.integers(2000, 4000)) < len(samples):
        kind, ends = random.integers(1, 3), [random.uniform(500, 1000), random.uniform(2000, 3000)]
        pitch = np.linspace(*(ends if kind == 1 else ends[::-1]), length)
        samples[start : start + length] += random.uniform(0.1, 0.6) * np.sin(2 * np.pi * np.cumsum(pitch) / RATE)
        kinds[start : (start := start + length)] = kind
    return samples.astype(np.float32), np.append(kinds[::HOP], 0)


keras.utils.set_random_seed(0)
random, signal = np.random.default_rng(0), keras.Input((HOP * FRAMES,))
bands = keras.layers.MelSpectrogram(2 * HOP, HOP, num_mel_bins=16, sampling_rate=RATE, power_to_db=False)(signal)
features = keras.layers.Permute((2, 1))(keras.ops.log(bands + 0.1) / 4)
features = keras.layers.Conv1D(12, 3, padding="causal", activation="relu")(features)
model = keras.Model(signal, keras.layers.Dense(3, "softmax")(keras.layers.GRU(12, return_sequences=True)(features)))
model.compile(keras.optimizers.Adam(1e-2), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(*map(np.array, zip(*(recording(random) for _ in range(400)), strict=True)), epochs=12, verbose=2)
keras.Model(model.input, model.output).save(Path(__file__).with_name("whistle.keras"))
calibration = np.concatenate([recording(random)[0] for _ in range(3)])
soundfile.write(Path(__file__).with_name("calibration.wav"), calibration, RATE, "ULAW")
