"""Data tables as people save them, and the problems that they state."""
