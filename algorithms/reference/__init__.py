"""The float64 NumPy solver that checks the array. It imports nothing of the machine."""
