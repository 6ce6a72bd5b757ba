"""Rules and passes by name, and the mistakes that their authors make."""

import pytest

import tensorferry
from tensorferry.extend import Declined, op, require, rule, var
from tensorferry.formats.registry import all_formats
from tensorferry.options import FormatOptions
from tensorferry.rewrite import apply_rules
from tensorferry.rewrite.decompositions import decompositions
from tensorferry.rewrite.engine.patterns import require_known_operators
from tensorferry.rewrite.simplify import BUILT_IN_RULES

from support import command, graph_of, ops
from support.cnn import cnn


def relu():
    return graph_of(lambda b, x: b.Relu(x), (1, 4))


def test_a_rule_declines_explicitly():
    @rule(op.Relu(var.x))
    def by_raising(b, x):
        raise Declined("not today")

    @rule(op.Relu(var.x))
    def by_requiring(b, x):
        require(x.rank == 9, "it takes nine axes")

    assert not apply_rules(relu(), [by_raising, by_requiring])


def test_an_unknown_operator_in_a_pattern_or_a_result_is_an_error():
    @rule(op.Rleu(var.x))
    def in_the_pattern(b, x):
        return x

    @rule(op.Relu(var.x))
    def in_the_result(b, x):
        return b.Mxa(x, 0)

    for item, typo in ((in_the_pattern, "Rleu"), (in_the_result, "Mxa")):
        with pytest.raises(tensorferry.TensorferryError, match=f"{item.name}.*{typo}"):
            apply_rules(relu(), [item])


def test_an_unknown_capture_or_attribute_is_an_error():
    with pytest.raises(tensorferry.TensorferryError, match="'y'"):
        rule(op.Relu(var.x))(lambda b, y: y)
    with pytest.raises(tensorferry.TensorferryError, match="alhpa"):
        apply_rules(relu(), [rule(op.LeakyRelu(var.x, alhpa=0.1))(lambda b, x: x)])
    with pytest.raises(tensorferry.TensorferryError, match="alhpa"):
        apply_rules(relu(), [rule(op.Relu(var.x))(lambda b, x: b.LeakyRelu(x, alhpa=0.0))])


def test_our_own_rules_name_only_operators_that_exist():
    """Users' rules are checked when they are applied. Ours are spared that time."""
    targets = [form.lowering_target(relu(), FormatOptions()) for form in all_formats().values() if form.can_write]
    rules = [*BUILT_IN_RULES, *decompositions(), *(item for target in targets if target for item in target.rules)]
    assert len(rules) > 200
    for item in rules:
        require_known_operators(item.pattern, item.name)


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite", "net.c", "net.nnef", "net.prototxt"])
def test_whatever_fires_can_be_skipped(tmp_path, name):
    arguments = "convert", cnn(tmp_path), tmp_path / name, "--no-verify", "--json"
    fired = command(*arguments).json["rules"]
    assert fired
    for skipped in fired:
        finished = command(*arguments, "--skip-rule", skipped)
        assert "there is no rule" not in finished.err
        assert "unexpected" not in finished.err
        assert finished.status or skipped not in finished.json["rules"]


def test_a_rule_of_another_target_is_no_name_to_skip(tmp_path):
    tensorferry.save(relu(), tmp_path / "net.c", skip_rules=["repeat_channels"], verify=False)
    with pytest.raises(tensorferry.TensorferryError, match="there is no rule"):
        tensorferry.save(relu(), tmp_path / "net.onnx", skip_rules=["repeat_channels"])


def test_spellings_that_go_in_a_circle_end_and_leave_the_node_illegal():
    @rule(op["Relu", "Abs"](var.x))
    def swap(b, root, x):
        return b.Abs(x) if root.op == "Relu" else b.Relu(x)

    graph = relu()
    apply_rules(graph, (), repairs=[swap], is_legal=lambda node: False)
    assert ops(graph) in (["Relu"], ["Abs"])
