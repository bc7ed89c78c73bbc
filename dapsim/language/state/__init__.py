"""Watches Python's own state, which a trace cannot record."""
