"""Flash, instructions and loss of recurrent layers of 64 units over 49 steps of 10 features, counted in QEMU."""

import argparse
import sys
import tempfile
from pathlib import Path

import cortex_m
import measure
import numpy as np

import tensorferry

UNITS, STEPS, FEATURES = 64, 49, 10
KINDS = ("LSTM", "GRU", "RNN")
SCHEMES = {"int8": "int8", "int16x8": "int16", "float": None}
"""Each with its type of inputs and outputs."""
MOST_FLASH, MOST_INSTRUCTIONS, LEAST_DECIBELS = 32_000, 1_500_000, 30
"""For the int8 LSTM on the Cortex-M4."""
BUILDS = ("cortex-m4:gcc", "cortex-m55:clang")


def keras_model(kind, folder):
    import keras

    keras.utils.set_random_seed(0)
    layer = getattr(keras.layers, "SimpleRNN" if kind == "RNN" else kind)(UNITS)
    keras.Sequential([keras.Input((STEPS, FEATURES)), layer]).save(path := folder / f"{kind}.keras")
    return path


def pytorch_lstm(folder):
    import torch

    class LastStep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(FEATURES, UNITS, batch_first=True)

        def forward(self, x):
            return self.lstm(x)[0][:, -1]

    torch.manual_seed(0)
    program = torch.export.export(LastStep().eval(), (torch.zeros(1, STEPS, FEATURES),))
    torch.export.save(program, path := folder / "LSTM.pt2")
    return path


def cases(folder):
    """Each kind from Keras in every scheme, and the int8 LSTM from two other sources."""
    models = {kind: keras_model(kind, folder) for kind in KINDS}
    tensorferry.convert(models["LSTM"], exported := folder / "LSTM.onnx")
    return [
        *((kind, "Keras", scheme, path) for kind, path in models.items() for scheme in SCHEMES),
        ("LSTM", "ONNX", "int8", exported),
        ("LSTM", "PyTorch", "int8", pytorch_lstm(folder)),
    ]


def rows(models, cpu, folder, missed):
    samples = np.random.default_rng(0).standard_normal((200, STEPS, FEATURES), np.float32)
    for kind, source, scheme, path in models:
        options = {"quantize": scheme, "io_type": SCHEMES[scheme], "calibration": samples} if SCHEMES[scheme] else {}
        facts = tensorferry.convert(path, folder / "net.c", cpu=cpu, **options).facts
        decibels = facts["quantization"]["sqnr_db"] if options else None
        if (kind, scheme, cpu) == ("LSTM", "int8", "cortex-m4") and (
            facts["flash_bytes"] > MOST_FLASH or facts["instructions"] > MOST_INSTRUCTIONS or decibels < LEAST_DECIBELS
        ):
            missed.append(f"the LSTM from {source}")
        sizes = (f"{facts[key]:,}" for key in ("flash_bytes", "arena_bytes", "instructions"))
        yield f"{kind} from {source}", scheme, *sizes, f"{decibels:.1f}" if options else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", nargs="+", choices=cortex_m.BUILDS, default=BUILDS)
    arguments, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = cases(folder)
        for build in arguments.builds:
            with cortex_m.compiling_for(build) as cpu:
                header = build, "Scheme", "Flash, bytes", "Arena, bytes", "Instructions", "SQNR, dB"
                measure.print_table(header, rows(models, cpu, folder, missed))
                print()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
