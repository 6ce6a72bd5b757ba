"""Moving and removing Transposes."""
