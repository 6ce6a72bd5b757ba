"""MACE models made by hand, and the engine as a second judge where it is installed."""

import shutil

import numpy as np

import tensorferry
from tensorferry.formats.mace.container import arguments_of, slot_of
from tensorferry.formats.mace.runner import MaceRuntime
from tensorferry.formats.mace.schema import TYPES, pb

from support import assert_close, evaluate

AUTO = {"data_format": 1000}
TRANSLATED = {**AUTO, "has_data_format": 1}


def net_of(path):
    return pb.MultiNetDef.FromString(path.read_bytes()).net_def[0]


def mace_ops(path):
    return [op.type for op in net_of(path).op]


def args_of(op):
    return arguments_of(op, op.type)


def edit(path, change):
    """Call `change(net)` on a model's file."""
    model = pb.MultiNetDef.FromString(path.read_bytes())
    change(model.net_def[0])
    path.write_bytes(model.SerializeToString())
    return path


def set_args(owner, op="", **args):
    """None removes an argument."""
    kept = [argument for argument in owner.arg if argument.name not in args]
    del owner.arg[:]
    owner.arg.extend(kept)
    for name, value in args.items():
        if value is not None:
            owner.arg.add(name=name, **{slot_of(op, name): value.encode() if isinstance(value, str) else value})


def one_operator(path, op, shape, result, operands=(), **args):
    """From the NHWC input `x` to `y`. Operands after `x` are arrays, or "x" again."""
    model, data = pb.MultiNetDef(input_tensor=["x"], output_tensor=["y"]), bytes(4)
    net = model.net_def.add(input_info=[{"name": "x", "dims": shape}], output_info=[{"name": "y", "dims": result}])
    set_args(net, runtime_type=0)
    written = net.op.add(type=op, name="it", input=["x"], output=["y"], output_shape=[{"dims": result}])
    set_args(written, op, **args)
    for place, array in enumerate(operands):
        written.input.append(array if isinstance(array, str) else f"c{place}")
        if not isinstance(array, str):
            kind = TYPES[array.dtype.name]
            net.tensors.add(name=f"c{place}", dims=array.shape, data_type=kind, offset=len(data), data_size=array.size)
            data += array.tobytes()
    path.write_bytes(model.SerializeToString())
    path.with_suffix(".data").write_bytes(data)
    return path


def assert_gives(path, inputs, expected, tolerance=1e-4):
    """As it is read; and in the engine too, which no registry offers, if `mace_run` is on PATH."""
    graph = tensorferry.load(path)
    expected = [np.asarray(y, np.float32) for y in expected]
    assert_close(evaluate(graph, inputs), expected, tolerance)
    if shutil.which("mace_run"):
        assert_close(MaceRuntime(path, graph).run(inputs), expected, tolerance)
