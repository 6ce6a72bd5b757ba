"""PyTorch's exported programs, read without PyTorch."""
