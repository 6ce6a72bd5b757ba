"""NNEF models from text, written with Khronos's package, and its interpreter and tract as judges."""

import re

import numpy as np
import pytest

nnef = pytest.importorskip("nnef")
tract = pytest.importorskip("tract")


def nnef_model(folder, body, *shapes, outputs="y", head="", quant=None, **variables):
    """A graph of the inputs x0, x1... and the `variables`."""
    (path := folder / "source.nnef").mkdir()
    lines = [f"x{n} = external<scalar>(shape = {list(shape)});" for n, shape in enumerate(shapes)]
    for name, array in variables.items():
        is_quantized = f'"{name}"' in (quant or "") and array.dtype.kind != "f"
        kind = "scalar" if is_quantized else {"f": "scalar", "i": "integer", "b": "logical"}[array.dtype.kind]
        lines.append(f"{name} = variable<{kind}>(shape = {list(array.shape)}, label = '{name}');")
        with (path / f"{name}.dat").open("wb") as file:
            nnef.write_tensor(file, array, quantized=is_quantized)
    inputs, statements = ", ".join(f"x{n}" for n in range(len(shapes))), "\n".join([*lines, body])
    (path / "graph.nnef").write_text(f"version 1.0;\n{head}\ngraph g({inputs}) -> ({outputs})\n{{\n{statements}\n}}\n")
    if quant:
        (path / "graph.quant").write_text(quant)
    return path


def run_khronos(path, inputs, lowered=()):
    with nnef.Session(str(path), lowered=list(lowered)) as session:
        return [np.array(y) for y in session(*inputs)]


def run_tract(path, inputs):
    """Khronos's parser must accept the model first."""
    nnef.infer_shapes(nnef.load_graph(str(path)))
    return [np.array(y.to_numpy()) for y in tract.nnef().load(str(path)).into_runnable().run(list(inputs))]


def nnef_ops(path):
    found = re.findall(r"^    \w+ = (\w+)", (path / "graph.nnef").read_text(), re.MULTILINE)
    return [name for name in found if name not in ("external", "variable")]
