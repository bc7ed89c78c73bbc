"""Pictures and plots, drawn with matplotlib."""
