"""Other quantizers, each with its usual int8 settings. Run by hard_models.py, in a Python that has them.

python benchmarks/quantizer_peers.py PEER SOURCE SAMPLES.npz DESTINATION
"""

import os
import sys

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["NNCF_CI"] = "1"  # NNCF sends no telemetry from a CI.


def feeds(names, data):
    arrays = {key: array for key, array in np.load(data).items() if key != "y"}
    first = next(iter(arrays.values()))
    return [{name: arrays.get(name, first)[i : i + 1] for name in names} for i in range(len(first))]


def onnx_feeds(source, data):
    import onnx

    model = onnx.load(source)
    return model, feeds([value.name for value in model.graph.input], data)


def onnx_runtime(source, data, destination):
    """A scale for each channel, and percentile ranges."""
    from onnxruntime import quantization

    samples = iter(onnx_feeds(source, data)[1])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    method = quantization.CalibrationMethod.Percentile
    quantization.quantize_static(source, destination, Reader(), per_channel=True, calibrate_method=method)


def matmul_nbits(source, data, destination):
    """4-bit weights in symmetric blocks of 32."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(destination)


def nncf(source, data, destination):
    """Its defaults, and its mode for transformers where the model has a softmax."""
    import nncf
    import onnx

    model, samples = onnx_feeds(source, data)
    kind = nncf.ModelType.TRANSFORMER if any(node.op_type == "Softmax" for node in model.graph.node) else None
    onnx.save(nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind), destination)


def ai_edge_quantizer(source, data, destination):
    """The recipe static_wi8_ai8."""
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    ((key, signature),) = Interpreter(source).get_signature_list().items()
    job = quantizer.Quantizer(source, recipe.static_wi8_ai8())
    job.quantize(job.calibrate({key: feeds(signature["inputs"], data)})).export_model(destination, overwrite=True)


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (onnx_runtime, matmul_nbits, nncf, ai_edge_quantizer)}
    peers[sys.argv[1]](*sys.argv[2:])
