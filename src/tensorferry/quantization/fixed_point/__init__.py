"""The integer-only form of ONNX for neuromorphic and NPU hardware: fused layers, each a function in the file."""
