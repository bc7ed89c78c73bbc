"""Imaging as per-PE programs."""
