"""The other tools, which run in an environment of their own."""
