"""Operators as TensorFlow defines them, which TFLite, Keras and others share, built from the vocabulary."""
