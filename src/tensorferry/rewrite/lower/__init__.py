"""The steps from a simplified graph to one that a target can hold."""
