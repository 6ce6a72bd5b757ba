"""What C asks of a graph."""

from __future__ import annotations

import functools

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.portable.detection import ranks_integers
from tensorferry.codegen.select.processor import Processor
from tensorferry.codegen.select.transformer.filters import keeps_integer_weights
from tensorferry.errors import UnsupportedError
from tensorferry.execute.integer import runs_on_integers
from tensorferry.formats.c import fusing, rules
from tensorferry.formats.c.attention import fuse_attention
from tensorferry.formats.c.schemes import C_SCHEMES, VECTOR_SCHEMES
from tensorferry.formats.writing.target import IntegerKernels, Target
from tensorferry.ir import Graph, Node
from tensorferry.rewrite import applying, rules_in
from tensorferry.rewrite.lower import loops
from tensorferry.rewrite.lower.integers import align_operands, rescale_pools, to_signed


def _require_c_types(graph: Graph) -> None:
    if foreign := [
        f"'{v.label}' is {v.dtype}" for v in graph.sources if v.container or v.stored_dtype.name not in TYPES
    ]:
        raise UnsupportedError("C has no type for some inputs", problems=foreign)


def _has_kernel(node: Node) -> bool:
    return runs_on_integers(node) or keeps_integer_weights(node) or ranks_integers(node)


def target_for(processor: Processor, *, fuses: bool = False) -> Target:
    return Target(
        processor.table,
        rules=[*(rules_in(fusing, rules) if fuses else rules_in(rules)), *loops.SPELLINGS],
        is_channels_last=True,
        holds="blocks",
        schemes=VECTOR_SCHEMES if processor.has_fast_floats else C_SCHEMES,
        requirements=[_require_c_types],
        prepare=[rescale_pools, applying(fuse_attention)],
        refine=[applying(loops.last_step_as_state)],
        integers=IntegerKernels(_has_kernel, [to_signed, functools.partial(align_operands, keeps_int32_biases=True)]),
    )
