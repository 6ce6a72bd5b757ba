"""Small PyTorch programs, and what PyTorch itself computes for them."""

import inspect
import warnings

import pytest

import tensorferry

from support import assert_close, run_onnx, run_tflite

torch = pytest.importorskip("torch")


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def seeded(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def exported(path, model, *inputs, open_axes=None, decomposed=False):
    """`model` is a module or a function. `open_axes` has a dictionary of `Dim` for each input."""
    module = model if isinstance(model, torch.nn.Module) else Calling(model)
    shapes = (tuple(open_axes),) if open_axes and isinstance(module, Calling) else open_axes
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(module, tuple(x.clone() for x in inputs), dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if decomposed else program, path)
    return path


def eager(model, *inputs):
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        results = model(*(x.clone() for x in inputs))
    return [y.numpy() for y in torch.utils._pytree.tree_leaves(results)]


def converted(source, target, inputs, /, **options):
    """The outputs in the target's own runtime."""
    path = source.with_suffix(f".{target}")
    tensorferry.convert(source, path, **{"verify": False, **options})
    return {"onnx": run_onnx, "tflite": run_tflite}[target](path, [x.numpy() for x in inputs])


def assert_like_torch(source, model, *inputs, targets=("onnx", "tflite")):
    for target in targets:
        assert_close(converted(source, target, inputs), eager(model, *inputs))


def together(cases, tensors):
    """One function that gives the results of all the cases, and its inputs. A case names its inputs as parameters."""
    wanted = [list(inspect.signature(case).parameters) for case in cases]
    names = list(dict.fromkeys(name for own in wanted for name in own))

    def function(*inputs):
        given = dict(zip(names, inputs, strict=True))
        results = [case(*(given[name] for name in own)) for case, own in zip(cases, wanted, strict=True)]
        return torch.utils._pytree.tree_leaves(results)

    return function, [tensors[name] for name in names]
