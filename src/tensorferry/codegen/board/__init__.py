"""What the user's own board is given: a self-test, a profile and class labels. `emit/` writes them as C."""
