"""TensorFlow's files and messages."""
