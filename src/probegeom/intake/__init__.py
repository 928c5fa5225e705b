"""New rows: reading them as a study did, and knowing those that trained a probe."""
