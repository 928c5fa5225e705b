kind: simulation
rows: 4000 # The rows to train on in each case. As many again are scored.
