"""jax: its arrays, dispatch and compiler."""
