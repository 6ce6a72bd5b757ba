import numpy as np
import pytest

from tensorferry import TensorferryError

from support import assert_close

ROWS = np.float32([[1.5, -2, 30], [4, 0.25, 6e-3]])
CLEAN = "1.5,-2,30\n4,0.25,6e-3\n"


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        "sep=;\nx;y;°C\n1,5;-2;30\n;;\n\n4;0,25;6e-3",
        '"1,5","-2","30"\n"4","0,25","6e-3"\n',
        "# a comment\nSensor log, 2024\n\nx,y,z\n" + CLEAN,
        ",0,1,2\n0,1.5,-2,30\n1,4,0.25,6e-3\n",
        "0,1,2\n" + CLEAN,
        "time,x,y,z,note\n1,1.5,-2,30,\n2,4,0.25,6e-3,\n",
        "timestamp,x,y,z\n10,1.5,-2,30\n20,4,0.25,6e-3\n",
        "2024-01-01 10:00,1.5,-2,30\n2024-01-01 10:01,4,0.25,6e-3\n",
    ],
)
def test_the_same_numbers_however_they_were_saved(table, loaded, text, encoding):
    assert_close([loaded(table(text, encoding), (1, 3))], [ROWS], 0)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 2, 3), ROWS[None]),
        ((1, 3, 2), ROWS.T[None]),
        ((1, 6), ROWS.reshape(1, 6)),
        (("n", "t", 3), ROWS[None]),
        ((1, 1, 3), ROWS[:, None]),
        (("n", "f"), ROWS),
    ],
)
def test_rows_as_steps_of_a_window(table, loaded, shape, expected):
    assert_close([loaded(table(CLEAN), shape)], [expected], 0)


def test_labels(table, opened):
    dataset = opened(table("x,Label\n1,walk\n2,run\n3,walk\n"), ("n", 1))
    assert (next(dataset.batches()).labels.tolist(), dataset.classes) == ([1, 0, 1], ["run", "walk"])
    assert next(opened(table("label,x\n7,1\n2,1\n"), ("n", 1)).batches()).labels.tolist() == [7, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,,3\n", "line 3 .* has nothing in column 2"),
        ("1,n/a,3\n" + CLEAN, "line 1 .* has 'n/a'"),
        (CLEAN + "#DIV/0!,2,3\n", "line 3 .* has '#DIV/0!'"),
        ("x,y,z\n" + CLEAN + "1,nan,3\n", "line 4 .* no finite number in column 'y'"),
        ("a,b,c\n(1),2,3\n(4),5,6\n(7),8,9\n", r"line 2 .* has '\(1\)' in column 'a'"),
        ("a,b,c\n1,2,3\nlow,5,6\nlow,8,9\n", "has '1' in column 'a'"),
        (CLEAN + "1,2\n", "line 3 .* has 2 cells"),
        ("1.234;2,5;3\n", "has both"),
        ("1,234\t2\t3\n", "may be decimal or group thousands"),
        ("a,1,2,3\nb,1,2,3\nTotal,2,4,6\n", "line 3 .* is a summary"),
        ("1,2\n", "has 2 columns of numbers"),
        ("x,y,z,label\n1,2,3,walk\n1,2,3,Walk\n", "the labels 'walk' and 'Walk'"),
        ("only,words\n", "no rows of numbers"),
    ],
)
def test_what_is_ambiguous_or_missing_is_named(table, loaded, text, message):
    with pytest.raises(TensorferryError, match=message):
        loaded(table(text), (1, 3))
