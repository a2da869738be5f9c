"""Figures drawn from plain arrays. These modules import no model or engine, so a worker process loads them quickly."""
