"""The bit engine: runs microcode on packed bit planes."""
