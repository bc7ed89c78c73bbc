"""Microcode: what the PEs execute, and so the one source of costs."""
