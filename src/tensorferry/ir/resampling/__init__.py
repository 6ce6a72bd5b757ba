"""All the arithmetic of resizing: which cells are read for each cell of the result, and with what weights."""
