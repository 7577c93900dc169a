"""Gate a check's candidate against the same callable at another revision."""
