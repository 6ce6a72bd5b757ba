"""Choosing scales and rounding weights for the least loss."""
