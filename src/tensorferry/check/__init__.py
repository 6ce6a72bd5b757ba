"""The check that a written file computes what its source does."""
