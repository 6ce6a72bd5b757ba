"""How the cost grows with the number of nodes, and the memory that a large model takes."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from measure import TENSORFERRY, print_table, run_once


def save(path, nodes, arrays, shape):
    import onnx

    boundary = [[onnx.helper.make_tensor_value_info(name, 1, shape)] for name in ("x0", nodes[-1].output[0])]
    graph = onnx.helper.make_graph(
        nodes, "scale", *boundary, [onnx.numpy_helper.from_array(a, name) for name, a in arrays]
    )
    is_large = sum(array.nbytes for _, array in arrays) >= 2**31
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, path, save_as_external_data=is_large)


def deep(path, count):
    """One chain of residual blocks, five nodes each."""
    import numpy as np
    from onnx.helper import make_node

    rng, nodes, arrays = np.random.default_rng(0), [], []
    for i in range(count // 5):
        arrays += [
            (f"w{i}", rng.normal(0, 0.01, (4, 4, 3, 3)).astype("f")),
            (f"n{i}", rng.uniform(0.5, 1, 4).astype("f")),
        ]
        nodes += [
            make_node("Conv", [f"x{i}", f"w{i}"], [f"a{i}"], pads=[1] * 4),
            make_node("BatchNormalization", [f"a{i}", *[f"n{i}"] * 4], [f"b{i}"]),
            make_node("Relu", [f"b{i}"], [f"c{i}"]),
            make_node("Add", [f"c{i}", f"x{i}"], [f"d{i}"]),
            make_node("Tanh", [f"d{i}"], [f"x{i + 1}"]),
        ]
    save(path, nodes, arrays, [1, 4, 8, 8])


def large(path, layers):
    """Matrices of 64 MiB, each followed by an activation."""
    import numpy as np
    from onnx.helper import make_node

    rng = np.random.default_rng(0)
    arrays = [(f"w{i}", (rng.random((4096, 4096), "f") - 0.5) / 16) for i in range(layers)]
    pairs = [
        [make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]), make_node("Tanh", [f"a{i}"], [f"x{i + 1}"])]
        for i in range(layers)
    ]
    save(path, [node for pair in pairs for node in pair], arrays, [1, 4096])


def make(kind, path, size):
    """In another process, since a child's peak memory starts from its parent's."""
    run_once([sys.executable, __file__, "--make", kind, path, size])
    return path


def growth(folder):
    sources = [make("deep", folder / f"{count}.onnx", count) for count in (5, 3000, 30000)]
    for suffix in ("onnx", "tflite"):
        commands = [[*TENSORFERRY, "convert", path, folder / f"out.{suffix}", "--no-verify"] for path in sources]
        # The sizes take turns, since a shared machine's speed drifts.
        rounds = [[run_once(command).seconds for command in commands] for _ in range(5)]
        start, small, big = map(statistics.median, zip(*rounds, strict=True))
        yield [suffix, f"{start:.2f}", f"{small:.2f}", f"{big:.2f}", f"{(big - start) / (small - start):.1f}"]


def memory(folder, layers):
    source = make("large", folder / "large.onnx", layers)
    for destination in (folder / "large.tflite", folder / "back.onnx"):
        peak = run_once([*TENSORFERRY, "convert", source, destination, "--no-verify"]).megabytes
        yield [
            f"{source.suffix[1:]} to {destination.suffix[1:]}",
            64 * layers,
            f"{peak:.0f}",
            f"{peak / 64 / layers:.2f}",
        ]
        source = destination


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--make", nargs=3, help=argparse.SUPPRESS)
    arguments.add_argument("--layers", type=int, default=16, help="of 64 MiB each")
    given = arguments.parse_args()
    if given.make:
        {"deep": deep, "large": large}[given.make[0]](given.make[1], int(given.make[2]))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["Target", "Start-up, s", "3,000 nodes", "30,000 nodes", "Growth"], growth(Path(scratch)))
        print()
        print_table(["Conversion", "Model, MiB", "Peak, MiB", "Ratio"], memory(Path(scratch), given.layers))
