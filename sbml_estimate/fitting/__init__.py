"""The fitting pipeline: search, bound expansion, final scoring and the result."""
