"""`--raw-input`: a model that takes uint8 pixels, and normalizes them itself."""
