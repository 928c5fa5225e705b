"""A probe's AUROC on a domain of which few rows are labelled, or none."""
