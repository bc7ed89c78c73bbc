"""A virtual DAP."""
