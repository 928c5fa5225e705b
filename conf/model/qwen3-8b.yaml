# Not run by us: its weights take about 16 GB.
name: Qwen/Qwen3-8B
dtype: bfloat16
