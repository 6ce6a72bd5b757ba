"""Patterns, rules and passes, and the driver that applies them."""
