"""The writer's table, narrowed to what one runtime takes."""

from __future__ import annotations

from tensorferry.errors import UnsupportedError
from tensorferry.formats.tflite.integers import in_float, runs_quantized
from tensorferry.formats.tflite.narrowing import is_idle_cast, narrow_operator
from tensorferry.formats.tflite.runtimes.profile import Profile
from tensorferry.formats.tflite.runtimes.spellings import spellings_of
from tensorferry.formats.tflite.schema import operator_name, options_as_attrs
from tensorferry.formats.tflite.writes import writes
from tensorferry.formats.tflite.writes.table import OperatorTable, completed
from tensorferry.formats.writing.emit import Emit
from tensorferry.ir import Node
from tensorferry.ir.semantics.families import MOVEMENT, UNARY, WEIGHTED


class RuntimeTable(OperatorTable):
    """A node is legal if one of its spellings has a form that the runtime takes. Its types are settled later."""

    has_fallback = has_int64 = False

    def __init__(self, profile: Profile, *, widens_weights: bool = True) -> None:
        super().__init__(profile.title)
        self.profile, self.entries, self._widens_weights = profile, writes.entries, widens_weights

    def translate(self, node: Node) -> Emit:
        """The first spelling that the runtime takes as it is, or else the first that it may take in other types."""
        if node.op == "Requantize":  # If it is not taken, the operator that needs floats is the one to name.
            return writes.translate(node)
        formed, errors = [], []
        for entry in (writes.translate, *spellings_of(node)):
            try:
                operator = completed(entry(node), node)
                if self.takes(operator):
                    return operator
                for each in self._as_stored(operator):
                    self.profile.check_form(each)
                formed.append(operator)
            except UnsupportedError as error:
                errors.append(error)
        if not formed:
            raise errors[0]
        return formed[0]

    def takes(self, operator: Emit) -> bool:
        return not any(map(self.profile.obstacle, self._as_stored(operator)))

    def widens(self, widening: Emit) -> bool:
        return self._widens_weights and self.takes(widening)

    def runs_quantized(self, node: Node) -> bool:
        operator = self.translate(node)
        if not any(value.quant and not value.is_constant for value in (*node.inputs, *node.outputs)):
            return runs_quantized(node)
        is_lookup = operator.op == "GATHER" and node.op in UNARY
        return is_lookup or (runs_quantized(node, self) and self.takes(operator))

    def moves_integers(self, node: Node) -> bool:
        """False for a node that only moves quantized data, and has no kernel for its type."""
        return not (node.output.quant and node.op in MOVEMENT | {"Pad"} and self.is_legal(node)) or self.runs_quantized(
            node
        )

    def _as_stored(self, operator: Emit) -> list[Emit]:
        if operator.native:
            return [_as_read(operator)]
        parts = operator.flattened()
        return parts if self.has_int64 else [narrow_operator(each) for each in parts if not is_idle_cast(each)]


class DelegateTable(RuntimeTable):
    """For a delegate that leaves the rest to LiteRT's own kernels, so that whatever those take is legal."""

    has_fallback = has_int64 = True

    def translate(self, node: Node) -> Emit:
        return writes.translate(node)

    def widens(self, widening: Emit) -> bool:
        return True

    def delegates(self, node: Node) -> bool:
        """Whether it takes the node as it is, or would in float."""
        return self.takes_node(node) or self.takes_node(in_float(node))

    def runs_quantized(self, node: Node) -> bool:
        """A float layer between 8-bit ones is faster than a cut in the delegate's part."""
        if not runs_quantized(node):
            return False
        activations = [x.quant for x in (*node.inputs, *node.outputs) if x.quant and not x.is_constant]
        is_movable = activations and all(quant.bits == 8 for quant in activations) and node.op not in WEIGHTED
        return not is_movable or self.takes(self.translate(node)) or not self.delegates(node)


def _as_read(operator: Emit) -> Emit:
    code, options = operator.native.code, options_as_attrs(operator.native.operator.builtinOptions)
    return Emit(operator_name(code), operator.inputs, options, operator.outputs, version=code.version)
