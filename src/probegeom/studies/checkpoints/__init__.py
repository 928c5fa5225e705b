"""Whether probes hold on later checkpoints, and whether they can be carried there."""
