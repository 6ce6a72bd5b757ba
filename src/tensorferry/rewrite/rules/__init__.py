"""Rules that make a graph simpler for every target, by family."""
