kind: transfer
weak_auroc: 0.8 # targets under this cross-validated AUROC are flagged
pooled_rows: 1500 # the most rows for the probe that is trained on all other domains
