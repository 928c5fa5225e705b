kind: transfer
weak_auroc: 0.8 # Targets under this cross-validated AUROC are flagged.
pooled_rows: 1500 # The most rows for the probe that is trained on all domains.
probes: null # A file, folder or glob of your own probes, which join as further sources.
trained_on: null # The domains that trained them, as in `{my_probe:cities}`.
