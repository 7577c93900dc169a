"""Render results as text and HTML."""
