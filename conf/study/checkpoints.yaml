kind: checkpoints
models: null # Hub ids, NAME@revision, folders, adapters, or a glob such as run/checkpoint-*
rows: [100, 300, 1000] # the most unlabelled rows that carry a probe; the largest leads the report
fpr: 0.05 # the false-positive rate for which the old threshold is set
