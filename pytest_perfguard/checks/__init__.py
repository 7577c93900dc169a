"""One file for each check: a case goes in, a conclusion comes out, and nothing is printed or written."""
