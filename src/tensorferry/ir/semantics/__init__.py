"""What a node means: its operator's definition, its attributes and arguments, its type and its axes."""
