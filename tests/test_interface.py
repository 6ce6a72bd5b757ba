"""What programs are written against. A line may be added to interface.txt, but none may change or go."""

import dataclasses
import inspect
import re
from pathlib import Path

import click
from click.testing import CliRunner

import tensorferry
from tensorferry import extend
from tensorferry.cli.app import app

from support import command

HELD = Path(__file__).with_name("interface.txt")
DIGITS = Path(__file__).parent.parent / "examples/digits"
MEMBERS = {
    "Graph": "inputs outputs state nodes values between extract copy",
    "Node": "op name inputs argument outputs output attrs weights",
    "Value": "constant name dtype shape rank quant is_constant array stored producer consumers to_real to_stored",
    "Quantization": "scale zero_point dtype axis bits block_size quantize dequantize",
    "Builder": "add",
    "Format": "name title suffixes needs_fixed_shapes recognises parse lower legal_name write runtime",
    "Source": "translate",
    "Runtime": "run trace reset",
    "Probe": "head",
    "Pattern": "",
    "Emit": "op inputs attrs outputs",
    "WriterTable": "translate is_legal require_legal",
}
"""The classes of which only some members are public."""


def parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD and (
            kind := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
        ):
            yield from (f"{name}({key}=)" for key in function.__globals__[kind[1]].__annotations__)
        elif parameter.name != "self":
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
            yield f"{name}({position}{parameter.name}{'' if parameter.default is parameter.empty else '='})"


def members(name, kind):
    fields = [field.name for field in dataclasses.fields(kind) if field.repr] if dataclasses.is_dataclass(kind) else []
    listed = MEMBERS.get(kind.__name__)
    for member in (
        [*fields, *(key for key in vars(kind) if not key.startswith("_"))] if listed is None else listed.split()
    ):
        yield f"{name}.{member}"
        if callable(method := getattr(kind, member, None)) and inspect.isroutine(method):
            yield from parameters(f"{name}.{member}", method)


def python_names():
    for module in (tensorferry, extend):
        for name, item in ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__):
            yield name
            if inspect.isfunction(item):
                yield from parameters(name, item)
            elif inspect.isclass(item):
                yield from members(name, item)


def flags():
    for name, subcommand in app.commands.items():
        options = [item for item in subcommand.params if isinstance(item, click.Option)]
        yield from (f"{name} {flag}" for option in options for flag in (*option.opts, *option.secondary_opts))


def keys(prefix, item):
    if isinstance(item, list):
        yield from (key for element in item for key in keys(f"{prefix}[]", element))
    elif isinstance(item, dict) and not prefix.endswith((".rules", ".attributes", ".details")):
        for key, value in item.items():
            yield f"{prefix}.{key}"
            yield from keys(f"{prefix}.{key}", value)


def json_keys(folder):
    model, small, data = DIGITS / "digits.keras", folder / "digits.tflite", ("--data", DIGITS / "test.npz")
    quantize = ("--quantize", "int8", "--calibration", DIGITS / "calibration.npy", "--io-type", "int8")
    for arguments in (
        ("convert", model, small, *quantize, "--layout", "nchw"),
        ("convert", model, folder / "digits.onnx"),
        ("convert", model, folder / "digits.c"),
        ("convert", model, folder / "digits.wasm"),
        ("inspect", small, "--for", "c"),
        ("run", model, *data, "-o", folder / "out.npz"),
        ("compare", model, folder / "digits.onnx"),
        ("evaluate", model, *data),
        ("split", model, folder / "parts", "--at", "flatten"),
        ("formats",),
    ):
        yield from keys(f"{arguments[0]} --json ", command(*arguments, "--json").json)


def test_interface_is_as_it_is_held(tmp_path):
    present, held = {*python_names(), *flags(), *json_keys(tmp_path)}, set(HELD.read_text().splitlines())
    (tmp_path / HELD.name).write_text("".join(f"{line}\n" for line in sorted(present)))
    assert sorted(held - present) == [], "these would break programs"
    assert sorted(present - held) == [], f"if these are meant to stay for good, copy {tmp_path / HELD.name}"


def test_public_members_exist():
    graph = tensorferry.load(DIGITS / "digits.keras")
    examples = {
        "Graph": graph,
        "Node": graph.nodes[0],
        "Value": graph.inputs[0],
        "Quantization": tensorferry.Quantization(1, 0, "int8"),
    }
    for name, example in examples.items():
        assert set(MEMBERS[name].split()) <= set(dir(example))


def test_help_shows_every_flag_of_convert_and_the_common_ones_on_one_screen():
    result = CliRunner().invoke(app, ["convert", "--help"], terminal_width=80)
    flags = [flag for param in app.commands["convert"].params for flag in param.opts if flag.startswith("--")]
    assert [flag for flag in flags if not re.search(rf"^  (-\w, )?{flag}\b", result.output, re.MULTILINE)] == []
    assert len(result.output.partition("Reading the source")[0].splitlines()) <= 24
