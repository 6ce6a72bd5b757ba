"""A wake word that streams on Cortex-M processors, and the reported loss of a voice detector with state."""

import sys
import tempfile
from pathlib import Path

import cortex_m
import fusion
import measure
import numpy as np
import soundfile

import tensorferry
from tensorferry.codegen.run.runner import CompiledRuntime
from tensorferry.codegen.select.processors import processor_named

WINDOW = 30
MOST_INSTRUCTIONS = {"cortex-m4": 87_872}
MOST_DECIBELS_APART = 3
HOP, CONTEXT = 512, 64
"""Silero's detector takes so many new samples, after so many of the last call's."""


def wake_word_rows(shared, builds, folder, missed):
    model = measure.corpus(shared)["wakeword-tflite-int8"]["path"]
    whole = tensorferry.convert(model, folder / "whole.c", verify=False).graph
    signal = whole.inputs[0].to_stored(np.concatenate(list(np.load(shared / "data" / "wakeword_calib.npz")["x"])))[None]
    windows = [[signal[:, end - WINDOW : end].copy()] for end in range(WINDOW, signal.shape[1] + 1)]
    judge, expected = cortex_m.judged(model, whole, windows)
    frames = [[frame] for frame in np.split(signal, signal.shape[1], 1)]

    def equal(outputs):
        count = sum(map(np.array_equal, outputs[WINDOW - 1 :], expected))
        missed.extend(["the wake word's bytes"] * (count < len(windows)))
        return f"{count:,} of {len(windows):,} to {judge}"

    for build in builds:
        with cortex_m.compiling_for(build) as cpu:
            before = fusion.measured(model, cpu, folder, 1)
            done = tensorferry.convert(model, folder / "net.c", cpu=cpu, stream=1, verify=False)
            runtime = CompiledRuntime(folder / "net.c", done.graph, processor_named(cpu))
        outputs = [y for (y,) in runtime.run_from_start(frames)]
        work = runtime.measured.instructions
        missed.extend([f"instructions on {build}"] * (work > MOST_INSTRUCTIONS.get(cpu, work)))
        share, arenas = before["instructions"] / work, (before["arena_bytes"], done.facts["arena_bytes"])
        yield (
            build,
            f"{before['instructions']:,}",
            f"{work:,} (1/{share:.1f})",
            *map("{:,}".format, arenas),
            equal(outputs),
        )
    done = tensorferry.convert(model, folder / "net.tflite", runtime="micro", stream=1)
    before = tensorferry.convert(model, folder / "whole.tflite", runtime="micro")
    arenas = (f"{each.facts['arena_bytes']:,}" for each in (before, done))
    yield "`--runtime micro`", "", "", *arenas, equal(cortex_m.judged(folder / "net.tflite", done.graph, frames)[1])


def detector_rows(model, speech, folder, missed):
    """The first third of the recording calibrates, and the rest is one stream."""
    samples, rate = soundfile.read(speech, dtype="float32")
    soundfile.write(calibration := folder / "calibration.wav", samples[: len(samples) // 3], rate, "FLOAT")
    soundfile.write(stream := folder / "stream.wav", samples[len(samples) // 3 :], rate, "FLOAT")
    reading = {"inputs": f"input=1x{CONTEXT + HOP},state=2x1x128", "constants": {"sr": rate}, "state": "state=stateN"}
    (expected,) = tensorferry.run(model, stream, hop=HOP, **reading).arrays.values()
    for scheme in ("int8", "int16x8"):
        options = {"quantize": scheme, "calibration": calibration, "hop": HOP, **reading}
        reported = tensorferry.convert(model, folder / "vad.tflite", **options).facts["quantization"]["sqnr_db"]
        (got,) = tensorferry.run(folder / "vad.tflite", stream, hop=HOP).arrays.values()
        real = 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))
        missed.extend([f"the loss of {scheme}"] * bool(abs(real - reported) > MOST_DECIBELS_APART))
        yield scheme, f"{reported:.1f}", f"{real:.1f}", f"{len(got):,}"


def main():
    parser = measure.parser(__doc__)
    parser.add_argument("--builds", nargs="+", choices=cortex_m.BUILDS, default=fusion.BUILDS)
    parser.add_argument("--detector", nargs=2, type=Path, metavar=("SILERO.onnx", "SPEECH.wav"))
    arguments, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        header = "Wake word", "Instructions a window", "A frame", "Arena, bytes", "Streamed", "Equal windows"
        measure.print_table(header, wake_word_rows(arguments.shared, arguments.builds, Path(temporary), missed))
        if arguments.detector:
            print()
            header = "Silero VAD", "Reported, dB", "On the stream, dB", "Calls"
            measure.print_table(header, detector_rows(*arguments.detector, Path(temporary), missed))
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
