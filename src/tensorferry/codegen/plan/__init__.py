"""The order of execution and the layout of the arena."""
