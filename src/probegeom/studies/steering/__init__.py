"""Whether the model uses what probes read: steering along their directions, at equal cost."""
