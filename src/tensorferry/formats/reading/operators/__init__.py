"""The operators that several frameworks define alike, built from the vocabulary once for all readers."""
