"""Options are parsed once, into records."""

import dataclasses

import pytest

from tensorferry import keywords, options


@pytest.mark.parametrize("part", ["Read", "Write", "Data", "Quantize"])
def test_the_typed_keywords_are_the_fields_of_the_records(part):
    assert getattr(keywords, f"{part}Keywords").__annotations__.keys() == getattr(options, f"{part}Options").names()


def test_a_plugin_may_read_the_given_options_as_a_mapping():
    given = options.ConversionOptions.parse({"opset": 13, "verify": False}).formats
    assert (dict(given), given.get("cpu", "none"), given.opset) == ({"opset": 13}, "none", 13)
    with pytest.raises(dataclasses.FrozenInstanceError):
        given.opset = 14
