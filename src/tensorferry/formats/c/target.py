"""What C asks of a graph."""

from __future__ import annotations

import functools

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.processor import Processor
from tensorferry.errors import UnsupportedError
from tensorferry.execute.integer import runs_on_integers
from tensorferry.formats.c import fusing, rules
from tensorferry.formats.c.schemes import C_SCHEMES
from tensorferry.formats.writing.target import IntegerKernels, Target
from tensorferry.ir import Graph
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.lower import loops
from tensorferry.rewrite.lower.integers import align_operands, rescale_pools, to_signed


def _require_c_types(graph: Graph) -> None:
    if foreign := [
        f"'{v.label}' is {v.dtype}" for v in graph.sources if v.container or v.stored_dtype.name not in TYPES
    ]:
        raise UnsupportedError("C has no type for some inputs", problems=foreign)


def target_for(processor: Processor, *, fuses: bool = False) -> Target:
    return Target(
        processor.table,
        rules=rules_in(fusing, rules, loops) if fuses else rules_in(rules, loops),
        is_channels_last=True,
        schemes=C_SCHEMES,
        requirements=[_require_c_types],
        prepare=[rescale_pools],
        integers=IntegerKernels(
            runs_on_integers, [to_signed, functools.partial(align_operands, keeps_int32_biases=True)]
        ),
    )
