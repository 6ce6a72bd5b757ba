"""The commands beside `convert`."""
