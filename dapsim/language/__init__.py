"""The per-PE language: Python functions, traced into the IR."""
