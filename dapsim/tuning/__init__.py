"""Chooses how a program is computed, before it is priced. No value changes."""
