"""What a check is, and the steps that several checks share."""
