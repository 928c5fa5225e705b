"""Removing a concept from activations: in one step, or one direction after another."""
