"""Toy models of superposition: geometry where the true features are known."""
