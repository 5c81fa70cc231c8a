"""The named passes, one to a file."""
