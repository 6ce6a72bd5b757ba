"""Measuring the ranges of activations on the user's samples."""
