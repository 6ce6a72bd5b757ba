"""Running graphs: in floating point through ONNX Runtime, or in integers as TFLite Micro does."""
