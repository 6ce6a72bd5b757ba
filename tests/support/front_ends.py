"""What the tests of audio front ends share."""

import numpy as np

import tensorferry
from tensorferry.ir.facts import axes
from tensorferry.ir.semantics.axes import Role, windowed
from tensorferry.rewrite.simplify import simplify

from support import assert_close, run_micro, run_onnx, run_tflite
from support.c_code import load_compiled

TARGETS = ("onnx", "tflite", "c")


def assert_converts(source, inputs, expected, targets=TARGETS, tolerance=2e-5):
    """Each target's own runtime gives what the source's framework did."""
    shapes = {value.name: x.shape for value, x in zip(tensorferry.load(source).inputs, inputs, strict=True)}
    for target in targets:
        path = source.with_name("out.tflite" if target == "micro" else f"out.{target}")
        options = {"runtime": "micro"} if target == "micro" else {}
        conversion = tensorferry.convert(source, path, inputs=shapes, verify=False, **options)
        if target == "c":
            (got,) = load_compiled(conversion).run_from_start([inputs])
        elif target == "micro":
            got = run_micro(path, inputs, outputs=len(expected))
        else:
            got = (run_onnx if target == "onnx" else run_tflite)(path, inputs)
        assert_close(got, expected, tolerance)


def simplified(source):
    simplify(graph := tensorferry.load(source))
    return graph


def assert_keeps_time(graph, length, hop, axis=1):
    """Beside a Pad before it, one operator slides a window over the samples, and all others keep their axis."""
    places, windows = {graph.inputs[0]: axis}, []
    for node in graph.nodes:
        for position, x in enumerate(node.inputs):
            if x in places:
                fate = axes(node, position)[places[x]]
                places[node.output] = fate.to
                if fate.role is not Role.KEPT and (windows or node.op != "Pad"):
                    windows.append(fate._replace(to=None))
    assert set(windows) == {windowed(None, length, hop)}
    assert places[graph.outputs[0]] is not None


def triangles(bands, bins):
    """A filter bank [bands, bins] whose bands get wider."""
    corners = np.linspace(0, 1, bands + 2) ** 1.5 * (bins - 3) + np.linspace(0, 2, bands + 2)
    return np.float32([np.interp(np.arange(bins), corners[band : band + 3], [0, 1, 0]) for band in range(bands)])


def log_mel(b, x, length=50, hop=20, points=64, part="power", bands=16):
    frames = b.Mul(b.Frames(x, axis=-1, length=length, hop=hop), np.hanning(length).astype(np.float32))
    return b.Log(b.Add(b.Dense(b.Spectrum(frames, length=points, part=part), triangles(bands, points // 2 + 1)), 1e-3))
