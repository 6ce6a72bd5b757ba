"""Bytes as text."""

import pytest

from tensorferry.text import decode

TEXTS = [
    "a,b,c\n1.5,\N{MINUS SIGN}2,30\n4,0.25,6\n",
    'name: "größe→€😀"',
    "温度,湿度\n1,2\n",
    "µ,Ω\n1,2",
    "{}",
    "x → y",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", TEXTS)
def test_unicode_is_never_taken_for_a_code_page(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_other_ways_that_windows_saves(encoding):
    assert decode("time;Größe in µm\r\n1;2,5\r\n".encode(encoding)) == "time;Größe in µm\n1;2,5\n"
