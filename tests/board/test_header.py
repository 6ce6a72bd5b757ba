"""Shapes, names and labels in the header."""

import pytest

import tensorferry
from tensorferry.errors import TensorferryError

from support import graph_of, normal
from support.board import run_here

LABELS = ['say "hi"\\', "Mähdrescher 猫", "??/ */ %s", "1 int net_push(void *arena);"]
PRINTING = """
int main(void) {
    static const char *const labels[] = NET_LABELS;
    static const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
    printf("%d %d %s %d %d %d\\n", NET_INPUTS, NET_OUTPUTS, NET_OUTPUT_0_NAME, shape[0], shape[1], NET_OUTPUT_0_DIM_1);
    for (int i = 0; i < NET_LABEL_COUNT; i++) puts(labels[i]);
    return 0;
}
"""


def classifier():
    return graph_of(lambda b, x: b.Dense(x, normal(4, 6)), (1, 6))


def test_a_program_sees_the_shapes_and_the_labels(tmp_path):
    (tmp_path / "labels.txt").write_text("\r\n".join([*LABELS, "", ""]), encoding="utf-16")
    tensorferry.save(classifier(), tmp_path / "net.c", labels=tmp_path / "labels.txt", verify=False)
    assert run_here(tmp_path, PRINTING).splitlines() == ["1 1 y0 1 6 4", *LABELS]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("labels.txt", "a\nb\nc\n", "there are 3 labels, and 'y0' is 1x4"),
        ("labels.txt", "a\n\nb\nc\n", "line 2 of .* is empty"),
        ("labels.txt", "\n", "there are no labels"),
        ("labels.json", '[\n"a",\n"b"\n]', "cannot read labels from a .json file"),
    ],
)
def test_labels_that_may_be_out_of_step_are_refused(name, text, reason, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(TensorferryError, match=reason):
        tensorferry.save(classifier(), tmp_path / "net.c", labels=tmp_path / name)
