"""Hostile sizes are refused quickly, in a process whose memory and processor time are capped."""

import os
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tensorferry

from support import graph_of, normal, onnx_model, onnx_ops
from support.cnn import cnn

HEADER = '<ir_version: 8, opset_import: ["": 17, "local": 1]>\n'
DOUBLING = " ".join(f"m{i} = Neg (c{i}) c{i + 1} = Concat <axis = 0> (c{i}, m{i})" for i in range(40))
FANNING_OUT = "\n".join(
    f'<opset_import: ["": 17, "local": 1], domain: "local"> f{i} (a) => (c) '
    f"{{ b = local.f{i + 1} (a) c = local.f{i + 1} (b) }}"
    for i in range(40)
)
HOSTILE = {
    "declared input": ("g (float[100000, 100000, 100] x) => (float[1] y) { y = Relu (x) }", "above 8 GiB"),
    "filled tensor": ("g (float[1] x) => (float[?, ?] y) { y = Expand (x, huge) }", "above 8 GiB"),
    "doubling constant": (f"g (float[1] x) => (float[?] y) {{ {DOUBLING} y = Add (x, c40) }}", "above 8 GiB"),
    "functions": (f"g (float[1] x) => (float[1] y) {{ y = local.f0 (x) }}\n{FANNING_OUT}", "1,000,000 operators"),
    "steps": (
        "g (float[1000000, 1, 1] x) => (float[?, 1, 1, 1] y) { y = RNN <hidden_size = 1> (x, w, w) }",
        "unrolled",
    ),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20,) * 2)


def run(*arguments, **settings):
    command = [sys.executable, "-m", "tensorferry", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_size_is_refused(name, tmp_path):
    text, reason = HOSTILE[name]
    arrays = {"huge": np.array([2**20, 2**20]), "c0": np.ones(1, "f"), "w": np.ones((1, 1, 1), "f")}
    finished = run(
        "convert",
        onnx_model(tmp_path / "bomb.onnx", HEADER + text, **arrays),
        tmp_path / "net.tflite",
        preexec_fn=capped,
    )
    assert finished.returncode == 1
    assert reason in finished.stderr


def test_writing_tflite_holds_one_copy_of_the_weights_at_a_time(tmp_path):
    weights = normal(2048, 2048)
    graph = graph_of(lambda b, x: b.MatMul(x, weights), (1, 2048))
    tensorferry.save(graph, tmp_path / "net.tflite", verify=False)  # Imports take memory too.
    tracemalloc.start()
    try:
        tensorferry.save(graph, tmp_path / "net.tflite", verify=False)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * weights.nbytes
    finally:
        tracemalloc.stop()


def test_depth_does_not_overflow_the_stack(tmp_path):
    def chain(b, x):
        for _ in range(sys.getrecursionlimit()):
            x = b.Transpose(b.Sin(b.Transpose(x)))
        return x

    tensorferry.save(graph_of(chain, (2, 3)), tmp_path / "deep.tflite")
    tensorferry.convert(tmp_path / "deep.tflite", tmp_path / "deep.onnx")
    assert onnx_ops(tmp_path / "deep.onnx") == ["Sin"] * sys.getrecursionlimit()


TARGETS = {
    "onnx": "n.onnx",
    "tflite": "n.tflite",
    "c": "n.c",
    "mace": "n.pb",
    "nnef": "n.nnef",
    "caffe": "n.prototxt",
    "savedmodel": "n",
}
EVERY_TARGET = f"""
import sys, tensorferry
source, samples, folder = sys.argv[1:]
for target, name in {TARGETS}.items():
    tensorferry.convert(source, f"{{folder}}/{{name}}", target_format=target, verify=False)
for name in ("q.onnx", "q.tflite", "q.c"):
    tensorferry.convert(source, f"{{folder}}/{{name}}", quantize="int8", calibration=samples, verify=False)
"""


def test_bytes_do_not_depend_on_the_hash_seed(tmp_path, rng):
    np.save(tmp_path / "samples.npy", rng.random((20, 3, 8, 8), np.float32))
    source, written = cnn(tmp_path), []
    for seed in "12":
        command = [sys.executable, "-c", EVERY_TARGET, source, tmp_path / "samples.npy", tmp_path / seed]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True)
        written.append(
            {
                path.relative_to(tmp_path / seed): path.read_bytes()
                for path in (tmp_path / seed).rglob("*.*")
                if path.is_file()
            }
        )
    assert len(written[0]) > len(TARGETS)
    assert written[0] == written[1]
