"""Keyword spotting in 16x8 beside int8, compiled for Cortex-M processors and counted in QEMU."""

import sys
import tempfile
from pathlib import Path

import cortex_m
import fusion
import measure
import numpy as np

IO_TYPES = {"int8": "int8", "int16x8": "int16"}
MOST_INSTRUCTIONS = 2
"""As a multiple of those of int8."""


def quantized_models(shared, folder):
    """As TFLite files, so that TFLite Micro can run the very same integers."""
    source, samples = measure.corpus(shared)["kws-savedmodel"]["path"], shared / "data" / "kws_calib.npz"
    for scheme, io_type in IO_TYPES.items():
        options = {"quantize": scheme, "io_type": io_type, "runtime": "micro"}
        yield scheme, fusion.quantized(source, folder / f"{scheme}.tflite", samples, **options)


def rows(models, cpu, folder, inputs, missed):
    results = {scheme: fusion.measured(model, cpu, folder, inputs) for scheme, model in models.items()}
    for scheme, facts in results.items():
        samples = cortex_m.random_samples(facts["graph"], inputs)
        judge, expected = cortex_m.judged(models[scheme], facts["graph"], samples)
        equal = sum(map(np.array_equal, facts["outputs"], expected))
        work = facts["instructions"] / results["int8"]["instructions"]
        if equal < inputs or work > MOST_INSTRUCTIONS:
            missed.append(f"{scheme} {cpu}")
        sizes = (f"{facts[key]:,}" for key in ("arena_bytes", "constant_bytes", "code_bytes"))
        yield scheme, f"{facts['instructions']:,} ({work:.2f})", *sizes, f"{equal} of {inputs} to {judge}"


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--builds", nargs="+", choices=cortex_m.BUILDS, default=fusion.BUILDS)
    parser.add_argument("--inputs", type=int, default=200, help="on how many inputs the outputs are compared")
    arguments, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = dict(quantized_models(arguments.shared, folder))
        for build in arguments.builds:
            header = f"KWS, {build}", "Instructions", "Arena, bytes", "Constants, bytes", "Code, bytes", "Equal"
            with cortex_m.compiling_for(build) as cpu:
                measure.print_table(header, rows(models, cpu, folder, arguments.inputs, missed))
            print()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
