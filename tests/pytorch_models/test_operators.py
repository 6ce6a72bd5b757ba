"""Each operator against PyTorch on the CPU, as it is exported and after `run_decompositions()`."""

import inspect

import pytest

from tensorferry.formats.pytorch.reads import reads
from tensorferry.formats.pytorch.reads.views import VIEWS

from support.torch_cases import CASES, TENSORS
from support.torch_models import assert_like_torch, exported, together, torch

NOT_READ = {
    *("_fft_c2r", "_fft_r2c", "randperm", "resize_"),
    *("sym_is_contiguous", "sym_storage_offset", "sym_stride"),
}
"""Of the Core ATen set, beside the operators for gradients."""


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("family", CASES)
def test_family_computes_what_torch_does(tmp_path, family, decomposed):
    function, inputs = together(CASES[family], TENSORS)
    assert_like_torch(exported(tmp_path / "model.pt2", function, *inputs, decomposed=decomposed), function, *inputs)


def _overloads():
    for op in reads.ops:
        namespace, name, overload, *_ = (*op.split("."), "default", "")
        if namespace == "aten":
            yield op, getattr(getattr(torch.ops.aten, name), overload)._schema


def _simplest(default):
    """A list of equal numbers stands for one."""
    return (
        (default[0] if len(set(default)) == 1 else list(default) or None)
        if isinstance(default, list | tuple)
        else default
    )


def test_parameters_follow_the_schemas():
    """A file leaves out what has its default, so a wrong default would go unseen."""
    wrong = []
    for op, schema in _overloads():
        function, inert = reads._entries[op]
        parameters = list(inspect.signature(function).parameters.values())[1:]
        positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        for place, argument in enumerate(schema.arguments):
            candidates = (
                [p for p in parameters if p.name == argument.name] if argument.kwarg_only else positional[place:]
            )
            if not candidates:
                is_right = argument.name in inert if argument.kwarg_only else takes_more
            else:
                ours, theirs = _simplest(candidates[0].default), _simplest(argument.default_value)
                is_right = (
                    not argument.has_default_value() or ours == theirs or (ours, theirs) in ((0, "valid"), (-1, None))
                )
            wrong += [] if is_right else [f"{op}: {argument.name}"]
    assert not wrong, wrong


def test_every_view_is_known_as_one():
    views = {
        op
        for op, schema in _overloads()
        if any(result.alias_info and not result.alias_info.is_write for result in schema.returns)
    }
    assert {".".join(op.split(".")[:2]) for op in views} <= VIEWS


def test_the_core_set_is_read():
    names = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
    }
    packets = [getattr(torch.ops.aten, name) for name in names - NOT_READ if not name.endswith("backward")]
    core = [
        op
        for packet in packets
        for op in (getattr(packet, name) for name in packet.overloads())
        if torch.Tag.core in op.tags
    ]
    assert len(core) > 170
    assert [op for op in map(str, core) if op.removesuffix(".default") not in reads and not op.endswith(".out")] == []
