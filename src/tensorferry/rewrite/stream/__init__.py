"""`--stream`: a model of a whole window, made into one that takes the new frames and keeps the rest as state."""
