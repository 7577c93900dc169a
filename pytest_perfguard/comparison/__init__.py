"""The course of a comparison, and its steps."""
