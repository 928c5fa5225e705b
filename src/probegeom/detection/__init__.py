"""Putting a finished study to use: how its probes will do on a new domain."""
