"""Linear probes: how they are fitted and scored, and what their similarity says of AUROC."""
