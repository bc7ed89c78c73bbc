"""Routines written in the language, and so costed like any other program."""
