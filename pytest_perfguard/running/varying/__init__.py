"""Derive other inputs from a check's own."""
