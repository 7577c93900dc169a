"""The diff."""
