"""Nested values and the arrays in them, whichever library those belong to."""
