"""A destination .cc: the model as an array for TFLite Micro."""

import subprocess

import pytest

import tensorferry
from tensorferry import UsageError
from tensorferry.formats.tflite.c_array import resolver_method
from tensorferry.formats.tflite.engines.process import EngineError, EngineProcess
from tensorferry.formats.tflite.runtimes.micro import PROFILE

from support import assert_close, evaluate, graph_of, need_program, normal, run_micro, tflite_ops
from support.blocks import transformer
from support.runtimes import need_runtime

# The wheel has no headers. This one has the resolver's interface, and fails as that does when it is full.
RESOLVER = """
#include <cstdio>
enum TfLiteStatus { kTfLiteOk, kTfLiteError };
#define TF_LITE_ENSURE_STATUS(call) do { if ((call) != kTfLiteOk) return kTfLiteError; } while (0)
#define METHOD(name) TfLiteStatus name() { std::puts(#name); return ++added <= N ? kTfLiteOk : kTfLiteError; }
namespace tflite { template <unsigned N> struct MicroMutableOpResolver { unsigned added = 0; %s }; }
"""
MAIN = """
#include "my net.h"
#include <cstdint>
int main() {
    my_net_op_resolver resolver;
    if (my_net_add_ops(resolver) != kTfLiteOk || reinterpret_cast<std::uintptr_t>(my_net_model) % 16) return 1;
    std::printf("%d", MY_NET_ARENA_BYTES);
    std::fwrite(my_net_model, 1, MY_NET_MODEL_BYTES, std::fopen("built.tflite", "wb"));
}
"""


def test_it_compiles_to_the_model_its_operators_and_its_least_arena(tmp_path):
    need_runtime("micro")
    source, x = graph_of(transformer, (1, 5, 8)), normal(1, 5, 8)
    done = tensorferry.save(source, tmp_path / "my net.cc")
    header = tmp_path / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True)
    header.write_text(RESOLVER % " ".join(f"METHOD({resolver_method(op)})" for op in PROFILE.kernels))
    (tmp_path / "main.cc").write_text(MAIN)
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", "-omain"]
    subprocess.run([need_program("g++"), *flags, "main.cc", "my net.cc"], cwd=tmp_path, check=True)
    *methods, arena = subprocess.check_output(["./main"], cwd=tmp_path, text=True).split()
    built = tmp_path / "built.tflite"
    assert done.verification.target_runtime.startswith("TFLite Micro")
    assert_close(run_micro(built, [x]), evaluate(source, [x]))
    assert methods == sorted(set(map(resolver_method, tflite_ops(built))))
    assert int(arena) == done.to_json()["arena_bytes"]
    EngineProcess("micro").call("open", str(built), int(arena))
    with pytest.raises(EngineError):
        EngineProcess("micro").call("open", str(built), int(arena) - 16)


def test_a_name_that_cannot_be_included_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot include"):
        tensorferry.save(graph_of(lambda b, x: b.Relu(x), (3,)), tmp_path / 'a"b.cc')
