"""What quantizing loses, by the measure that each output is for."""
