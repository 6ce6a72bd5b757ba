"""A small CNN as PyTorch would export it."""

from support import normal, onnx_model

TEXT = """<ir_version: 8, opset_import: ["": 13]>
cnn (float[N, 3, 8, 8] image) => (float[N, 5] scores) {
    conv = Conv <pads = [1, 1, 1, 1]> (image, w)
    norm = BatchNormalization (conv, gain, offset, mean, variance)
    relu = Relu (norm)
    pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (relu)
    flat = Flatten (pool)
    logits = Gemm <transB = 1> (flat, dense, bias)
    scores = Softmax (logits)
}"""


def cnn(folder, confidence=1):
    norm = {name: normal(4, seed=seed) ** 2 + 0.5 for seed, name in enumerate(("gain", "offset", "mean", "variance"))}
    dense = normal(5, 64) / 16 * confidence
    return onnx_model(folder / "cnn.onnx", TEXT, w=normal(4, 3, 3, 3), dense=dense, bias=normal(5), **norm)
