"""The functions of `keras.ops` and of TensorFlow that a model calls between its layers."""
