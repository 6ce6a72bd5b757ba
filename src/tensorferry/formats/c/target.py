"""What C asks of a graph."""

from __future__ import annotations

from tensorferry.codegen.emit.literals import TYPES
from tensorferry.codegen.select.processor import Processor
from tensorferry.errors import UnsupportedError, UsageError
from tensorferry.execute.integer import runs_on_integers
from tensorferry.formats.c import rules
from tensorferry.formats.writing.target import IntegerKernels, Target
from tensorferry.ir import Graph
from tensorferry.ir.types import format_shape
from tensorferry.options import FormatOptions
from tensorferry.quantization.schemes import WITHOUT_DYNAMIC_KERNELS
from tensorferry.rewrite import rules_in
from tensorferry.rewrite.layout.images import LAYOUTS, image_layouts, transpose_boundary
from tensorferry.rewrite.lower.integers import align_operands, rescale_pools, to_signed
from tensorferry.rewrite.simplify import simplify


def _require_c_types(graph: Graph) -> None:
    if foreign := [
        f"'{v.label}' is {v.dtype}" for v in graph.sources if v.container or v.stored_dtype.name not in TYPES
    ]:
        raise UnsupportedError("C has no type for some inputs", problems=foreign)


def interleave_image(graph: Graph, options: FormatOptions) -> None:
    """For `--rows`: a row holds whole pixels, so the first input gets its channels last."""
    if options.layout == "nchw":
        raise UsageError("--rows takes rows of whole pixels, which --layout nchw does not have")
    image = graph.inputs[0] if graph.inputs else None
    if image is None or image.rank < 3 or image.size(0) != 1 or not image.elements:
        found = f"'{image.label}' is {format_shape(image.dims)}" if image else "there is none"
        raise UnsupportedError(f"--rows needs one image as the first input, and {found}")
    if image_layouts(graph).get(image) == LAYOUTS["nchw"]:
        graph.notes.append(f"a row holds whole pixels, so '{image.label}' is NHWC")
        transpose_boundary(graph, image, LAYOUTS["nhwc"])
        simplify(graph)


def target_for(processor: Processor) -> Target:
    return Target(
        processor.table,
        rules=rules_in(rules),
        is_channels_last=True,
        schemes=WITHOUT_DYNAMIC_KERNELS,
        requirements=[_require_c_types],
        prepare=[rescale_pools],
        integers=IntegerKernels(runs_on_integers, [to_signed, align_operands]),
    )
