"""Functions of one int16."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorferry.codegen.select.footprints import element_wise
from tensorferry.codegen.select.steps import Call, Operand, Step
from tensorferry.codegen.select.structs import Multiplier, Storage
from tensorferry.codegen.select.table import Kernel
from tensorferry.errors import require
from tensorferry.execute.integer import wide_functions
from tensorferry.execute.integer.lstm import SIGMOID
from tensorferry.ir import Node

_FILE = "int16/functions.c"


@dataclass(frozen=True)
class Rectifier:
    below: Multiplier
    above: Multiplier
    storage: Storage


@dataclass(frozen=True)
class Squashing:
    factor: int
    shift: int


def _in_int16(node: Node) -> None:
    require(wide_functions.takes(node), "its kernel is for int16")


def _rectify(node: Node) -> Step:
    (below, above), operands = map(Multiplier.of, wide_functions.slopes(node)), {"x": node.inputs[0], "y": node.output}
    call = Call(_FILE, "rectify", Rectifier(below, above, Storage.of(node)), operands, range(node.output.elements))
    return Step([call], element_wise(node))


def _squash(node: Node) -> Step:
    operands: dict[str, Operand] = {"x": node.inputs[0], "table": SIGMOID.astype(np.uint16), "y": node.output}
    constants, rows = Squashing(*wide_functions.sigmoid_factor(node)), range(node.output.elements)
    return Step([Call(_FILE, "squash", constants, operands, rows, {"OP": node.op.lower()})], element_wise(node))


def _reciprocal_roots(node: Node) -> Step:
    multiplier, operands = Multiplier.of(wide_functions.root_multiplier(node)), {"x": node.inputs[0], "y": node.output}
    call = Call(_FILE, "reciprocal_roots", multiplier, operands, range(node.output.elements))
    return Step([call], element_wise(node))


WIDE_FUNCTIONS = [
    Kernel(wide_functions.RECTIFIERS, _rectify, [_in_int16]),
    Kernel(wide_functions.SIGMOIDS, _squash, [_in_int16]),
    Kernel(["Rsqrt"], _reciprocal_roots, [_in_int16]),
]
