"""Fitting routines to the PE that a machine describes."""
