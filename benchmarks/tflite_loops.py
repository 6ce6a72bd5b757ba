"""LSTMs in TFLite, unrolled, as WHILE loops and fused: size, time in LiteRT, and arena in TFLite Micro."""

import tempfile
from pathlib import Path

import measure
import numpy as np

import tensorferry
from tensorferry.ir import Builder, Graph, Value

MODELS = ((1, 64, 49, 10), (4, 64, 100, 16), (1, 128, 1000, 16))
"""Layers, units, steps and features. Each gives the outputs of all its steps."""
UNROLLED = {"skip_rules": ["recurrent_as_loop", "recurrent_as_lean_loop"]}
FORMS = {
    "unrolled": UNROLLED,
    "WHILE": {},
    "fused": {"fused_lstm": True},
    "fused, int8": {"fused_lstm": True, "quantize": "int8"},
}
MOST_STEPS_IN_MICRO = 100


def stacked(layers, units, steps, features):
    rng, b = np.random.default_rng(0), Builder()
    y = x = Value("x", shape=(steps, 1, features))
    for _ in range(layers):
        weights = [np.float32(rng.standard_normal((1, 4 * units, size)) / size**0.5) for size in (y.size(2), units)]
        y = b.Squeeze(b.LSTM(y, *weights, hidden_size=units), [1])
    y.name = "y"
    return Graph([x], [y])


def rows(sizes, folder):
    graph, (layers, units, steps, features) = stacked(*sizes), sizes
    samples = np.random.default_rng(0).standard_normal((50, steps, 1, features), np.float32)
    paths, cells = [], []
    for number, (form, options) in enumerate(FORMS.items()):
        options = {**options, **({"calibration": samples} if "quantize" in options else {})}
        paths.append(folder / f"{number}.tflite")
        target, arena = tensorferry.save(graph, paths[-1], **options).target, ""
        if steps <= MOST_STEPS_IN_MICRO:
            facts = tensorferry.save(graph, folder / "micro.tflite", runtime="micro", **options).to_json()
            arena = f"{facts['arena_bytes']:,}"
        cells.append(
            (
                f"{layers} x {units} units, {steps:,} steps",
                form,
                f"{target.operators:,}",
                f"{target.bytes / 1000:,.0f}",
                arena,
            )
        )
    return [(*row, f"{time:.2f}") for row, time in zip(cells, measure.best_times(paths), strict=True)]


def main():
    with tempfile.TemporaryDirectory() as folder:
        header = "LSTM", "Form", "Operators", "File, kB", "Arena, bytes", "LiteRT, ms"
        measure.print_table(header, [row for sizes in MODELS for row in rows(sizes, Path(folder))])


if __name__ == "__main__":
    main()
