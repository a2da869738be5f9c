"""How far estimates can be trusted: standard errors, profiles, prediction bands and advice."""
