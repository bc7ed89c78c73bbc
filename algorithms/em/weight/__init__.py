"""Chooses the default weight from the counts, with no reconstruction."""
