"""What each runtime asks of a graph, as data for the one lowering sequence."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from tensorferry.formats.tflite.narrowing import narrow_boundary
from tensorferry.formats.tflite.runtimes import ethos_u, gpu, micro, rules, xnnpack
from tensorferry.formats.tflite.runtimes.integers import (
    centre_dynamic_weights,
    dense_as_convolution,
    give_integers_at_the_boundary,
    require_integers,
    sign_weights_of_float_layers,
    store_four_bits_as_bytes,
)
from tensorferry.formats.tflite.runtimes.schemes import SCHEMES_BY_RUNTIME
from tensorferry.formats.tflite.runtimes.table import DelegateTable, RuntimeTable
from tensorferry.formats.tflite.target import TARGET, concat_in_batches, l2_norm_on_last_axis, transpose_signed_bytes
from tensorferry.formats.writing.target import IntegerKernels, Step, Target
from tensorferry.ir import Graph, Node
from tensorferry.ir.ops.fused_lstm import FUSED_LSTM
from tensorferry.ir.ops.recurrent_loop import LOOP
from tensorferry.rewrite import Rule, apply_rules
from tensorferry.rewrite.decompositions.activations import softmax_as_exp
from tensorferry.rewrite.decompositions.definitions import expand_operator
from tensorferry.rewrite.decompositions.indexing import gather_as_slices
from tensorferry.rewrite.decompositions.movement import expand_as_tile, pad_as_concat, split_as_slices, tile_as_concat
from tensorferry.rewrite.decompositions.signals import spectrum_as_products
from tensorferry.rewrite.engine.passes import applying
from tensorferry.rewrite.lower.integers import align_operands, to_signed
from tensorferry.rewrite.lower.while_loops import loop_unless_unrollable, recurrent_as_lean_loop, recurrent_as_loop

_ON_INTEGERS = [
    rules.floor_mod_as_division,
    rules.select_integers_by_product,
    rules.reduce_by_halves,
    rules.move_integers_as_floats,
]
_MOVING = [gather_as_slices, expand_as_tile, tile_as_concat, split_as_slices, pad_as_concat]
_FOR_XNNPACK = [
    rules.concat_in_small_batches,
    rules.enlarge_by_repeating,
    rules.power_as_exp,
    *_MOVING,
    spectrum_as_products,
    expand_operator,
    softmax_as_exp,
]


def _strict(table: RuntimeTable, own_rules: Sequence[Rule], integer_steps: Sequence[Step] = ()) -> Target:
    """For a runtime that has no CPU to fall back on, or whose user does not want that."""
    return dataclasses.replace(
        TARGET,
        table=table,
        rules=[
            rules.compute_int64_in_int32,
            *own_rules,
            concat_in_batches,
            *[l2_norm_on_last_axis] * ("L2_NORMALIZATION" in table.profile.kernels),
        ],
        wrap_indices=rules.wrap_indices_by_adding,
        schemes=SCHEMES_BY_RUNTIME[table.profile.name],
        holds="integers",
        prepare=[narrow_boundary, to_signed, *TARGET.prepare],
        refine=[functools.partial(apply_rules, rules=(), repairs=_MOVING, is_legal=table.moves_integers)],
        integers=IntegerKernels(
            table.runs_quantized, [applying(transpose_signed_bytes), align_operands, *integer_steps]
        ),
    )


def _micro() -> Target:
    table = RuntimeTable(micro.PROFILE, widens_weights=False)  # The floats would be in RAM, not in flash.
    return _strict(table, [rules.power_as_exp, *_ON_INTEGERS, recurrent_as_lean_loop], [applying(dense_as_convolution)])


def _ethos_u(keeps_boundary: bool) -> Target:
    table = RuntimeTable(ethos_u.PROFILE)
    own_rules = [rules.search_last_axis, rules.enlarge_by_repeating]
    # The layout is settled by then, so that a mean is reshaped only if it still has to be.
    means = functools.partial(apply_rules, rules=(), repairs=[rules.mean_over_the_image], is_legal=table.takes_node)
    target = _strict(table, own_rules, [means, _bytes_for(table)])
    boundary = [] if keeps_boundary else [give_integers_at_the_boundary]
    prepare = [*boundary, *target.prepare]
    return dataclasses.replace(target, keeps_state=False, requirements=[require_integers], prepare=prepare)


def _gpu() -> Target:
    table = RuntimeTable(gpu.PROFILE)
    own_rules = [
        rules.part_padding_from_a_pool,
        rules.least_as_greatest,
        rules.copy_one_operand,
        rules.one_slope_as_leaky_relu,
        rules.constant_factor_last,
        rules.on_four_axes,
        rules.broadcast_first,
        rules.compute_the_first_operand,
        rules.gather_by_a_vector,
        rules.power_as_exp,
        rules.floor_mod_as_division,
        rules.pick_cells_before_a_pointwise_layer,
    ]
    return dataclasses.replace(_strict(table, own_rules, [_bytes_for(table)]), keeps_state=False)


def _xnnpack() -> Target:
    assert TARGET.integers
    table = DelegateTable(xnnpack.PROFILE)

    def is_settled(node: Node) -> bool:
        return node.op in (LOOP, FUSED_LSTM) or table.delegates(node)

    def respell(graph: Graph) -> bool:
        return apply_rules(graph, (), repairs=_FOR_XNNPACK, is_legal=is_settled)

    return dataclasses.replace(
        TARGET,
        table=table,
        rules=[loop_unless_unrollable if item is recurrent_as_loop else item for item in TARGET.rules],
        schemes=SCHEMES_BY_RUNTIME["xnnpack"],
        refine=[centre_dynamic_weights, respell, sign_weights_of_float_layers],
        integers=IntegerKernels(
            table.runs_quantized, [*TARGET.integers.steps, _bytes_for(table)], is_float_faster=True
        ),
    )


def _bytes_for(table: RuntimeTable) -> Step:
    return functools.partial(store_four_bits_as_bytes, table=table)


@functools.cache
def target_for(runtime: str | None, has_io_type: bool = False) -> Target:
    if runtime == "ethos-u":
        return _ethos_u(has_io_type)
    return {"micro": _micro, "gpu": _gpu, "xnnpack": _xnnpack}[runtime]() if runtime else TARGET
