"""The constants, the arena and the instructions of one second of log-mel features at 16 kHz, in QEMU."""

import argparse
import sys
import tempfile
from pathlib import Path

import cortex_m
import measure

import tensorferry

RATE, BANDS = 16_000, 40
CASES = ((400, 160, 512), (480, 320, 512), (512, 160, 512), (400, 160, 400), (480, 160, 480))
"""The samples of a frame and of a hop, and the points of the transform."""
MOST_CONSTANTS, MOST_INSTRUCTIONS = 20_000, 4_000_000
"""For a transform of 512 points."""
BUILDS = ("cortex-m4:gcc",)


def log_mel(frame, hop, points, folder):
    """As the tutorials of `tf.signal` have it, with the magnitude, which takes a root for each bin."""
    import tensorflow as tf

    def features(samples):
        magnitudes = tf.abs(tf.signal.stft(samples, frame, hop, points))
        bank = tf.signal.linear_to_mel_weight_matrix(BANDS, points // 2 + 1, RATE, 20.0, 7600.0)
        return tf.math.log(tf.tensordot(magnitudes, bank, 1) + 1e-6)

    module, path = tf.Module(), folder / f"log_mel_{frame}_{hop}_{points}"
    module.features = tf.function(features, input_signature=[tf.TensorSpec([1, RATE])], autograph=False)
    tf.saved_model.save(module, str(path))
    return path


def rows(sources, cpu, folder, missed):
    for case, source in sources.items():
        name = "/".join(map(str, (*case, BANDS)))
        for options in ({}, {"max_ram": "least"}):
            conversion = tensorferry.convert(source, folder / "net.c", cpu=cpu, verify_with="tensorflow", **options)
            facts, flags = conversion.facts, "`--max-ram least`" if options else ""
            if case[2] == 512 and (
                facts["constant_bytes"] > MOST_CONSTANTS or facts["instructions"] > MOST_INSTRUCTIONS
            ):
                missed.append(f"{name} {cpu} {flags}")
            sizes = (f"{facts[key]:,}" for key in ("constant_bytes", "arena_bytes", "code_bytes", "instructions"))
            yield "" if options else name, flags, *sizes, f"{conversion.verification.error:.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--builds", nargs="+", choices=cortex_m.BUILDS, default=BUILDS)
    arguments, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sources = {case: log_mel(*case, folder) for case in CASES}
        for build in arguments.builds:
            with cortex_m.compiling_for(build) as cpu:
                header = "Flags", "Constants, bytes", "Arena, bytes", "Code, bytes", "Instructions", "Error"
                measure.print_table((f"Frame/hop/points/bands, {build}", *header), rows(sources, cpu, folder, missed))
                print()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
