"""PEtab v1 and v2, in and out."""
