"""Experimental design: which measurement to make next."""
