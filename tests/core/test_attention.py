"""Attention in each target, beside ONNX's own reference for the operator."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tensorferry

from support import assert_close, evaluate, normal, onnx_model, ops, run_onnx, run_tflite

MASKS = {"none": None, "boolean": (normal(3, 5) > 0) | np.eye(3, 5, dtype=bool), "added": normal(2, 1, 3, 5)}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(
    ("attributes", "key_heads"), [("", 4), ("<scale = 0.3, softcap = 2.0>", 2), ("<is_causal = 1>", 1)]
)
def test_attention(tmp_path, mask, attributes, key_heads):
    given = {} if MASKS[mask] is None else {"mask": MASKS[mask]}
    source = onnx_model(
        tmp_path / "source.onnx",
        f"""<ir_version: 10, opset_import: ["" : 23]>
        net (float[2,4,3,8] q, float[2,{key_heads},5,8] k, float[2,{key_heads},5,6] v) => (float[2,4,3,6] y) {{
            y = Attention {attributes} ({", ".join(["q", "k", "v", *given])})
        }}""",
        **given,
    )
    inputs = [normal(2, 4, 3, 8), normal(2, key_heads, 5, 8), normal(2, key_heads, 5, 6)]
    expected = ReferenceEvaluator(str(source)).run(None, dict(zip("qkv", inputs, strict=True)))
    graph = tensorferry.load(source)
    assert ops(graph) == ["Attention"]
    assert_close(evaluate(graph, inputs), expected)
    for name, run, options in (("net.onnx", run_onnx, {"opset": 17}), ("net.tflite", run_tflite, {})):
        tensorferry.save(graph, tmp_path / name, verify=False, **options)
        assert_close(run(tmp_path / name, inputs), expected)
