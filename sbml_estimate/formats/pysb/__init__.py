"""Import and export of PySB models and scripts."""
