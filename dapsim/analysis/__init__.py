"""Views of a run beyond its profile: comparisons, hardware events and pictures of a stepper."""
