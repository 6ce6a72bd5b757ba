import tensorferry

from support import assert_close, normal, onnx_model, run_onnx, run_tflite, tflite_ops

CNN = """<ir_version: 8, opset_import: ["": 13]>
cnn (float[N, 3, 8, 8] image) => (float[N, 5] scores) {
    conv = Conv <pads = [1, 1, 1, 1]> (image, w)
    norm = BatchNormalization (conv, gain, offset, mean, variance)
    relu = Relu (norm)
    pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (relu)
    flat = Flatten (pool)
    logits = Gemm <transB = 1> (flat, dense, bias)
    scores = Softmax (logits)
}"""


def cnn(folder):
    norm = {name: normal(4, seed=seed) ** 2 + 0.5 for seed, name in enumerate(("gain", "offset", "mean", "variance"))}
    return onnx_model(folder / "cnn.onnx", CNN, w=normal(4, 3, 3, 3), dense=normal(5, 64) / 16, bias=normal(5), **norm)


def test_pytorch_style_cnn_keeps_only_its_input_transpose(tmp_path):
    source, written, x = cnn(tmp_path), tmp_path / "cnn.tflite", normal(2, 3, 8, 8)
    tensorferry.convert(source, written)
    assert tflite_ops(written) == ["TRANSPOSE", "CONV_2D", "MAX_POOL_2D", "RESHAPE", "FULLY_CONNECTED", "SOFTMAX"]
    assert_close(run_tflite(written, [x]), run_onnx(source, [x]))


def test_layout_removes_the_input_transpose(tmp_path):
    source, written, x = cnn(tmp_path), tmp_path / "cnn.tflite", normal(2, 3, 8, 8)
    (image,) = tensorferry.convert(source, written, layout="nhwc").inputs
    assert image == {"name": "image", "shape": [None, 8, 8, 3], "dtype": "float32", "perm": [0, 2, 3, 1]}
    assert "TRANSPOSE" not in tflite_ops(written)
    assert_close(run_tflite(written, [x.transpose(image["perm"]).copy()]), run_onnx(source, [x]))
