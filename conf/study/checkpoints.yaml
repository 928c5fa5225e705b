kind: checkpoints
models: null # A list of Hub ids, `NAME@revision`, folders or adapters, or a glob of checkpoints.
rows: [100, 300, 1000] # The most unlabelled rows that carry a probe. The largest leads the report.
fpr: 0.05 # The false-positive rate for which the old threshold is set.
