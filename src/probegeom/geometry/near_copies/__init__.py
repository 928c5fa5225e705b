"""Rows that are nearly equal, in their activations or in their words. No label is read."""
