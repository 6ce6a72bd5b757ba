"""Between the graph and ONNX's messages and function bodies."""
