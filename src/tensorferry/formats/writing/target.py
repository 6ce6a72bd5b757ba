"""What a target asks of a graph, as data. `lowering.py` is the one sequence that reads it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from tensorferry.formats.writing.table import Legality
from tensorferry.ir import Graph
from tensorferry.options import ImageLayout
from tensorferry.rewrite import Rule
from tensorferry.rewrite.engine.driver import NodeTest
from tensorferry.rewrite.lower.integers import align_operands

if TYPE_CHECKING:
    from tensorferry.quantization.schemes import Scheme

Step = Callable[[Graph], object]
"""A pass, some rules through `applying`, or a function that only refuses a graph or adds a note."""


class IntegerKernels(NamedTuple):
    """What a target can run on quantized tensors."""

    runs: NodeTest
    """Whether a node has a kernel for its mix of quantized and float tensors. If not, it runs in float."""
    steps: Sequence[Step] = (align_operands,)
    """What gives a legal graph the types and scales that those kernels take."""
    is_float_faster: bool = False
    """Whether layers run in float because that is the fast way there, which needs no note."""


@dataclass(frozen=True, eq=False)
class Target:
    """The steps run in the order of their fields."""

    table: Legality
    rules: Sequence[Rule] = ()
    """Its own spellings of illegal nodes, which are tried before the shared decompositions."""
    is_channels_last: bool = False
    """Whether its table has the operators of `ir/ops/channels_last.py`, with activations fused."""
    passing: Collection[str] = ()
    """Illegal operators that are not decomposed, since they may yet cancel."""
    keeps_state: bool = True
    holds: Literal["floats", "integers", "blocks"] = "integers"
    """The most that it can store. With "blocks", weights may have a scale for each block."""
    wrap_indices: Rule | None = None
    """The rule for a gather whose indices may be negative, if its runtime does not count those from the end."""
    image_layout: ImageLayout | None = None
    """The layout that image inputs and outputs must have."""
    converts_images: bool = False
    """Whether its runtime takes images in the other layout too, and transposes them by itself."""
    schemes: Mapping[str, Scheme] = field(default_factory=dict)
    """Its own forms of quantization schemes, where they differ from the usual ones."""

    requirements: Sequence[Step] = ()
    prepare: Sequence[Step] = ()
    refine: Sequence[Step] = ()
    """On the legal graph. If one of them says that it changed something, the graph is made legal again."""
    integers: IntegerKernels | None = None
    finish: Sequence[Step] = ()
