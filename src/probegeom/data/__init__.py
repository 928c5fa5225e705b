"""Labelled text: the built-in domains and grouped splits."""
