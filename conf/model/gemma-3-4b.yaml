# Not run by us: it is gated, and its weights take about 9 GB.
name: google/gemma-3-4b-it
dtype: bfloat16
