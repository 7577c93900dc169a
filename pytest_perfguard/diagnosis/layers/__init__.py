"""Find the first place at which two models part, from their values and not their names."""
