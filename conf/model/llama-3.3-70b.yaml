# Not run by us: it is gated, and its weights take about 141 GB.
name: meta-llama/Llama-3.3-70B-Instruct
dtype: bfloat16
