"""Decompositions at the edges of their domains, in the runtimes that need them, beside NumPy."""

import numpy as np
import pytest

import tensorferry
from tensorferry import Value

from support import graph_of, normal, run_onnx, run_tflite
from support.c_code import load_compiled

INF = np.inf
CASES = {
    "Softplus far below zero": (
        lambda b, x: b.Softplus(x),
        np.float32([-80, -20, -1e-3, 90]),
        lambda x: np.logaddexp(0, x),
    ),
    "Pow beyond 2**24": (lambda b, x: b.Pow(x, np.int32(7)), np.int32([21, -21, 0, 1]), lambda x: x**7),
    "Pow by itself": (lambda b, x: b.Pow(b.Sub(x, 1), x), np.int32([0, 1, 2, 9]), lambda x: (x - 1) ** x),
    "Pow of -1": (lambda b, x: b.Pow(np.int32(-1), x), np.int32([-3, 64, 33, 0]), lambda x: 1 - 2 * (x % 2)),
    "CumSum beside infinity": (lambda b, x: b.CumSum(x, 0), np.float32([1, 2, -INF, 3, 4]), np.cumsum),
    "Asinh near zero": (lambda b, x: b.Asinh(x), np.float32([-1e-9, 1e-5, 3, 1e9]), np.arcsinh),
    "Atanh near zero": (lambda b, x: b.Atanh(x), np.float32([-1e-9, 1e-5, 0.9, 0]), np.arctanh),
    "Cosh near its end": (lambda b, x: b.Cosh(x), np.float32([-89, 0, 1, 89]), np.cosh),
    "a mean of integers": (lambda b, x: b.ReduceMean(x), np.int64([1, 2, 6]), lambda x: [3]),
}


@pytest.mark.parametrize("name", ["net.tflite", "net.c"])
@pytest.mark.parametrize("case", CASES)
def test_edge(tmp_path, case, name):
    function, x, expected = CASES[case]
    conversion = tensorferry.save(graph_of(function, Value("", x.dtype, x.shape)), tmp_path / name)
    (got,) = load_compiled(conversion).run([x]) if name == "net.c" else run_tflite(tmp_path / name, [x])
    np.testing.assert_allclose(got, expected(x), rtol=1e-5 * (x.dtype.kind == "f"))


def test_no_indices_into_an_empty_tensor(tmp_path):
    graph = graph_of(lambda b, x, at: b.Gather(x, at), ("rows", 2), Value("", "int32", ("picked",)))
    tensorferry.save(graph, tmp_path / "net.tflite", verify=False)
    assert run_tflite(tmp_path / "net.tflite", [normal(0, 2), np.zeros(0, np.int32)])[0].size == 0


IN_CAFFE = {
    "a row of zeros": lambda b, x: b.LpNormalization(b.Mul(x, np.float32([[0], [1]])), axis=1),
    "a shift after a root": lambda b, x: b.Max(b.Sqrt(b.Abs(x)), 0.7),
    "a batch norm after a sum": lambda b, x: b.BatchNormalization(b.Add(x, b.Tanh(x)), *np.abs(normal(4, 8)) + 0.5),
    "a constant base": lambda b, x: b.Pow(np.float32(3), b.Mul(x, 0.2)),
}


@pytest.mark.parametrize("case", IN_CAFFE)
def test_opencv_computes_the_caffe_file(tmp_path, case):
    pytest.importorskip("cv2")
    check = tensorferry.save(graph_of(IN_CAFFE[case], (2, 8)), tmp_path / "net.prototxt").verification
    assert check.status == "passed" and check.target_runtime.startswith("OpenCV")


def test_open_sizes_on_five_axes(tmp_path):
    graph = graph_of(lambda b, x: b.Pow(x, 2), ("n", 2, "d", "h", "w"))
    tensorferry.save(graph, tmp_path / "net.tflite", verify=False)
    x = normal(1, 2, 3, 4, 5)
    np.testing.assert_allclose(run_tflite(tmp_path / "net.tflite", [x])[0], x**2)


@pytest.mark.parametrize("name", ["net.tflite", "net.onnx", "net.c"])
@pytest.mark.parametrize("floor", [1e-12, 1e-6, 0.5])
def test_l2_normalization_keeps_its_floor(tmp_path, name, floor):
    x = normal(6, 8) * np.float32([0, 1e-14, 1e-9, 1e-3, 1, 1e6]).reshape(-1, 1)
    graph = graph_of(lambda b, x: b.Div(x, b.Clip(b.ReduceL2(x, [1]), floor)), x.shape)
    conversion = tensorferry.save(graph, tmp_path / name)
    run = {"net.tflite": run_tflite, "net.onnx": run_onnx}.get(name)
    (got,) = run(tmp_path / name, [x]) if run else load_compiled(conversion).run([x])
    np.testing.assert_allclose(got, x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), floor), rtol=1e-5)


def test_group_normalization_far_from_zero(tmp_path):
    ones, x = np.ones(4, np.float32), normal(1, 4, 5, 5) + 2000
    tensorferry.save(
        graph_of(lambda b, x: b.GroupNormalization(x, ones, 0 * ones, num_groups=1), x.shape), tmp_path / "net.onnx"
    )
    np.testing.assert_allclose(run_onnx(tmp_path / "net.onnx", [x])[0], (x - x.mean()) / x.std(), atol=2e-3)
