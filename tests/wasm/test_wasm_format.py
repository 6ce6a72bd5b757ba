"""The files as JavaScript and TypeScript use them, the check, and the tools that a conversion needs."""

import importlib.util
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry import TensorferryError, UsageError, VerificationError
from tensorferry.formats.wasm import compiler, javascript, writer
from tensorferry.formats.wasm.format import Wasm
from tensorferry.ir import Quantization, Value
from tensorferry.options import FormatOptions

from support import command, graph_of, need_program, normal, onnx_model

DIGITS = Path(__file__).parents[2] / "examples/digits"
ODD_NAME = "*/ \"'`${x}\\\n\u2028</script>é"
TYPES = ("float32", "float64", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


def in_node(script, code):
    """What `code` returns, with `load`, its `net`, and `failure(f)` for what a function throws."""
    program = f"""
        import fs from "node:fs";
        const load = (await import(process.argv[1])).default, net = await load();
        const failure = async (f) => {{ try {{ await f(); }} catch (error) {{ return String(error); }} }};
        const result = await (async () => {{ {code} }})();
        console.log(JSON.stringify(result, (key, item) => (typeof item === "bigint" ? String(item) : item)));
    """
    arguments = ["node", "--input-type=module", "-e", program, script.as_uri()]
    finished = subprocess.run(arguments, capture_output=True, check=False)
    assert finished.returncode == 0, finished.stderr.decode()
    return json.loads(finished.stdout)


def relu():
    return graph_of(lambda b, x: b.Relu(x), (2, 3))


@pytest.fixture(scope="module")
def mixed(tools, tmp_path_factory):
    """The script of a model with a choice between two inputs, and a quantized one that it doubles."""
    inputs = (
        Value(shape=(2,), dtype="bool"),
        Value(shape=(2,), dtype="int64"),
        Value(shape=(1, 3), quant=Quantization(0.5, -3, "int8")),
    )
    graph = graph_of(lambda b, mask, n, x: [b.Where(mask, n, b.Neg(n)), b.Add(x, x)], *inputs)
    graph.inputs[2].name = ODD_NAME
    path = tmp_path_factory.mktemp("mixed") / "net.wasm"
    assert tensorferry.save(graph, path).verification.target_runtime.startswith("node")
    return path.with_suffix(".mjs")


def test_a_quantized_model_is_checked_by_layer_and_reported(tmp_path):
    quantize = ("--quantize", "int8", "--calibration", DIGITS / "calibration.npy", "--io-type", "int8")
    options = ("--json", "--max-ram", "least", "--skip-rule", "pad_as_gather", "--report", tmp_path / "page.html")
    summary = command("convert", DIGITS / "digits.keras", tmp_path / "net.wasm", *quantize, *options).json
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.d.mts", "net.mjs", "net.wasm", "page.html"]
    assert (summary["target"]["format"], summary["cpu"]) == ("wasm", "simd128")
    assert summary["verification"]["target_runtime"].startswith("node")
    assert summary["verification"]["method"] == "bit for bit, and layer by layer"
    assert "could not be compared" not in (tmp_path / "page.html").read_text()


def test_the_check_sees_the_layers_of_the_delivered_module(tmp_path):
    graph, x = graph_of(lambda b, x: b.Sin(b.Exp(x)), (200, 200)), normal(200, 200)
    written = tensorferry.save(graph, tmp_path / "net.wasm", verify=False).graph
    traces = Wasm().runtime(tmp_path / "net.wasm", written, FormatOptions()).trace_from_start([[x], [-x]])
    for trace, given in zip(traces, (x, -x), strict=True):
        np.testing.assert_allclose(trace[written.nodes[0].output.name], np.exp(given), rtol=1e-6)


def test_the_check_catches_a_fault_in_the_script(tmp_path, monkeypatch):
    right = javascript.script_text
    monkeypatch.setattr(javascript, "script_text", lambda *given: right(*given).replace("      run();\n", ""))
    with pytest.raises(VerificationError, match="the WebAssembly writer"):
        tensorferry.save(relu(), tmp_path / "net.wasm")
    assert list(tmp_path.iterdir()) == []


def test_outputs_outlive_the_next_run(mixed):
    code = """
        const x = Int8Array.of(9, 9, -3, 1, 7).subarray(2);
        const first = net.run(Uint8Array.of(1, 0), BigInt64Array.of(2n ** 60n + 1n, 5n), x);
        net.run(new Uint8ClampedArray(2), new BigInt64Array(2), new Int8Array(3));
        return first.map((y) => [y.constructor.name, ...y]);
    """
    assert in_node(mixed, code) == [["BigInt64Array", str(2**60 + 1), "-5"], ["Float32Array", 0, 4, 10]]


def test_inputs_are_described_and_nothing_is_imported(mixed):
    code = """
        const module = new WebAssembly.Module(fs.readFileSync(new URL("net.wasm", process.argv[1])));
        return [net.inputs[2], WebAssembly.Module.imports(module)];
    """
    described = {"name": ODD_NAME, "dtype": "int8", "shape": [1, 3], "length": 3, "scale": 0.5, "zeroPoint": -3}
    assert in_node(mixed, code) == [described, []]


def test_wrong_inputs_are_errors(mixed):
    code = """
        const [mask, n, x] = net.inputs.map(({ type, length }) => new type(length));
        const calls = [[mask, n], [mask, [1, 2], x], [mask, new Int32Array(2), x], [mask, new BigInt64Array(3), x]];
        return Promise.all([...calls, [Uint8Array.of(0, 2), n, x]].map((call) => failure(() => net.run(...call))));
    """
    count, *others = in_node(mixed, code)
    assert count.startswith('TypeError: run takes one array for each input ("x0", "x1", ') and count.endswith("given 2")
    assert others == [
        'TypeError: input 1 ("x1") must be of type BigInt64Array, not Array',
        'TypeError: input 1 ("x1") must be of type BigInt64Array, not Int32Array',
        'RangeError: input 1 ("x1") must have length 2, for the shape [2], not 3',
        'RangeError: input 0 ("x0") must hold only 0 and 1',
    ]


def test_every_type_goes_in_and_out(tmp_path):
    inputs = [Value(shape=(3, 1, 3), dtype=name) for name in TYPES]
    graph = graph_of(lambda b, *xs: [b.Transpose(x, perm=(2, 1, 0)) for x in xs], *inputs)
    written = tensorferry.save(graph, tmp_path / "net.wasm", verify=False).graph
    assert [x.stored_dtype.name for x in written.inputs] == list(TYPES)
    code = """
        const filled = ({ type }) => type.from("010010011", type.name.startsWith("Big") ? BigInt : Number);
        return net.run(...net.inputs.map(filled)).map((y) => y.join(""));
    """
    assert in_node(tmp_path / "net.mjs", code) == ["000111001"] * len(TYPES)


def test_state_carries_over_until_a_reset_and_is_not_shared(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        total (float[2] x, float[2] h) => (float[2] y, float[2] h_out) { h_out = Add(x, h) y = Neg(h_out) }"""
    tensorferry.convert(onnx_model(tmp_path / "m.onnx", text), tmp_path / "net.wasm", state="h=h_out")
    code = """
        const other = await load(), step = (model) => model.run(Float32Array.of(1, 2))[0][1];
        const before = [step(net), step(net), step(other)];
        net.reset();
        return [...before, step(net), step(other)];
    """
    assert in_node(tmp_path / "net.mjs", code) == [-2, -4, -2, -2, -4]


def test_a_file_name_stays_text_and_another_module_is_refused(mixed, tmp_path):
    path = tmp_path / 'a "b" #1 %41 `${c}` é?.wasm'
    assert tensorferry.save(relu(), path).verification.target_runtime
    code = f"""
        const sources = [{json.dumps(mixed.with_suffix(".wasm").as_uri())}, new Uint8Array(9)];
        const own = await load(fs.readFileSync({json.dumps(str(path))}));
        return [own.outputs[0].shape, ...(await Promise.all(sources.map((source) => failure(() => load(source)))))];
    """
    shape, other, garbage = in_node(path.with_suffix(".mjs"), code)
    assert shape == [2, 3] and "different conversions" in other and "no WebAssembly" in garbage


def test_typescript_finds_and_enforces_the_types(mixed):
    mixed.with_name("use.mts").write_text("""
        import load from "./net.mjs";
        const net = await load(), x = new net.inputs[2].type(3), mask = new Uint8Array(2);
        const [chosen, doubled]: [BigInt64Array, Float32Array] = net.run(mask, new BigInt64Array(2), x);
        const scale: number = net.inputs[2].scale;
        // @ts-expect-error
        net.run(mask, new Int32Array(2), x);
        // @ts-expect-error
        net.outputs[1].scale;
    """)
    options = ["--noEmit", "--strict", "--module", "nodenext", "--lib", "es2022", "--target", "es2022"]
    finished = subprocess.run([need_program("tsc"), *options, "use.mts"], cwd=mixed.parent, capture_output=True)
    assert finished.returncode == 0, finished.stdout.decode()


def test_the_same_model_gives_the_same_bytes(tmp_path):
    for folder in "ab":
        tensorferry.save(relu(), tmp_path / folder / "net.wasm", verify=False)
    assert (tmp_path / "a/net.wasm").read_bytes() == (tmp_path / "b/net.wasm").read_bytes()


def test_without_a_compiler_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("WASM_CC", need_program("gcc"))
    with pytest.raises(TensorferryError, match=r"(?s)no compiler.*gcc: .*wasm32.*tensorferry\[wasm\]"):
        tensorferry.save(relu(), tmp_path / "net.wasm")
    monkeypatch.delenv("WASM_CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(TensorferryError, match="no compiler for WebAssembly was found\nhint"):
        compiler.find_compiler()
    assert list(tmp_path.iterdir()) == []


def test_without_node_the_writer_goes_unchecked(tmp_path, monkeypatch):
    (old := tmp_path / "node").write_text("#!/bin/sh\necho v12.22.1\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (note,) = tensorferry.save(relu(), tmp_path / "net.wasm").notes
    assert note.startswith("the WebAssembly writer went unchecked: install node 18")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("net.wasm", {"cpu": "avx2"}, "choose one of simd128, relaxed-simd, portable"),
        ("net.c", {"cpu": "simd128"}, "there is no --cpu simd128"),
        ("net.wasm", {"rows": True}, "--rows is only for C"),
        ("net.mjs", {"target_format": "wasm"}, "name of the JavaScript module"),
    ],
)
def test_what_does_not_fit_is_refused(name, options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        tensorferry.save(relu(), tmp_path / name, **options)


def test_a_module_is_no_source(mixed):
    with pytest.raises(TensorferryError, match="WebAssembly, which is written but not read"):
        tensorferry.load(mixed.with_suffix(".wasm"))


def test_a_model_beyond_the_address_space_is_refused(tmp_path):
    graph = graph_of(lambda b, x: b.Relu(x), (writer._MOST_MEMORY_BYTES // 4 + 1,))
    with pytest.raises(TensorferryError, match="too large for WebAssembly"):
        tensorferry.save(graph, tmp_path / "net.wasm", verify=False)
