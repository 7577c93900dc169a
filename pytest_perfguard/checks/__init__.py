"""One file for each check: a case goes in, an outcome comes out, nothing is printed or written."""
