"""The text of the C file and its header."""
