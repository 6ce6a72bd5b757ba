"""Each runtime's profile against the runtime itself, operator by operator and type by type."""

import functools

import pytest

from tensorferry.formats.tflite.builtins import builtin, data_of, kind_of
from tensorferry.formats.tflite.runtimes.survey import PROFILES

from support.builtin_cases import KINDS, Judge, of_any_rank, of_one_rank
from support.builtin_variants import describe, variants
from support.runtimes import need_runtime

judge_of = functools.cache(Judge)
UNTRIED = {
    *("ASSIGN_VARIABLE", "CALL_ONCE", "DENSIFY", "IF", "READ_VARIABLE", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    *("VAR_HANDLE", "WHILE"),
}
"""They need a model around them."""


def disagreements(runtime, operators, *, must_be_taken):
    """What the profile takes must run rightly. What runs must be taken too, where `must_be_taken` says so."""
    found = []
    for operator in operators:
        obstacle = PROFILES[runtime].obstacle(operator)
        if not obstacle or must_be_taken(operator, obstacle):
            objection = judge_of(runtime).objection(operator)
            found += [f"{describe(operator)}: {obstacle or objection}"] * (bool(obstacle) != bool(objection))
    return found


def is_valid_tflite(operator):
    """Some kernels do not look at types, and compute nonsense."""
    return kind_of(data_of(operator)) in builtin(operator.op).versions


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("runtime", PROFILES)
def test_operators_and_types(runtime, kind):
    need_runtime(runtime)
    operators = [*of_any_rank(kind).values(), *of_one_rank(kind).values()]

    def must_be_taken(operator, obstacle):
        return is_valid_tflite(operator) and (" has no " in obstacle or "no real numbers" in obstacle)

    assert disagreements(runtime, operators, must_be_taken=must_be_taken) == []


@pytest.mark.parametrize("runtime", PROFILES)
def test_every_line_of_a_table_is_tried(runtime):
    tried = {*of_any_rank("float32"), *of_one_rank("float32"), *UNTRIED}
    assert [op for op in PROFILES[runtime].kernels if op not in tried and not op.startswith("CUSTOM:")] == []


@pytest.mark.parametrize("rank", [1, 2, 3, 5, 6])
@pytest.mark.parametrize("runtime", PROFILES)
def test_ranks(runtime, rank):
    need_runtime(runtime)
    operators = of_any_rank("qint8" if runtime == "ethos-u" else "float32", rank)
    operators = [operator for op, operator in operators.items() if rank > 1 or op != "BATCH_MATMUL"]
    assert disagreements(runtime, operators, must_be_taken=lambda *_: False) == []


def test_versions_on_the_gpu():
    need_runtime("gpu")
    operators = {**of_any_rank("float32"), **of_one_rank("float32")}
    limited = [op for op, kernel in PROFILES["gpu"].kernels.items() if kernel.newest_version < 10]
    for op in limited:
        operators[op].version = PROFILES["gpu"].kernels[op].newest_version + 1
    assert disagreements("gpu", map(operators.get, limited), must_be_taken=lambda *_: True) == []


@pytest.mark.parametrize(
    ("runtime", "kind", "every"),
    [
        ("micro", "float32", 1),
        ("micro", "qint8", 1),
        ("xnnpack", "float32", 1),
        ("xnnpack", "qint8", 1),
        ("ethos-u", "qint8", 2),
        ("gpu", "float32", 5),
    ],
)
def test_shapes_constants_and_options(runtime, kind, every):
    """The GPU's conditions are wider than its faults, so only what they let through is tried there."""
    need_runtime(runtime)

    def must_be_taken(operator, obstacle):
        return runtime != "gpu" and is_valid_tflite(operator) and "must be constants" not in obstacle

    assert disagreements(runtime, variants(kind)[::every], must_be_taken=must_be_taken) == []
