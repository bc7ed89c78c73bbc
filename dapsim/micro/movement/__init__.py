"""Routines that carry words between PEs."""
