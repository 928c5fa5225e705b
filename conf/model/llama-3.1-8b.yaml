# Not run by us: it is gated, and its weights take about 16 GB.
name: meta-llama/Llama-3.1-8B-Instruct
dtype: bfloat16
