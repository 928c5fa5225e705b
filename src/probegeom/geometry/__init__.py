"""Arrays in, arrays out: probes, covariances, similarity, AUROC, regression and theory."""
