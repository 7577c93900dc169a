"""Run today's tests on another revision or environment, in helper processes."""
