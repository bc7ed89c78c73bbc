"""Estimation from Poisson counts: ML-EM, GEM, annealing and constraints, on the array."""
