"""Comparisons on held-out tasks, and attacks."""
