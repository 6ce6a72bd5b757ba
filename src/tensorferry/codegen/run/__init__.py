"""Building and running generated code."""
