"""Arithmetic on eight chains at once, for the sampling loop and the density compiler alike."""
