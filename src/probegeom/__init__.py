"""Probe transfer and the geometry of neural representations."""
