"""Find out why a check failed. Trouble here is logged, and never takes the failure's place."""
