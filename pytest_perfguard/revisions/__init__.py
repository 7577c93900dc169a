"""Another revision or environment: its tree, and the helper processes that run it."""
