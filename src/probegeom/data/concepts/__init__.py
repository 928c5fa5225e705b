"""Concepts as pairs of words that differ in one respect, and texts to try them on."""
