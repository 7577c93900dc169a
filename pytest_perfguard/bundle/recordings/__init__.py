"""Recordings: a reference's answers in a file, stored as a bundle stores its values."""
