"""The result directory and the files in it."""
