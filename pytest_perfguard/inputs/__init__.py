"""The sources of cases other than the user's own."""
