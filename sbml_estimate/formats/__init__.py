"""Readers and writers for PySB, tables, PEtab, COPASI and result directories."""
