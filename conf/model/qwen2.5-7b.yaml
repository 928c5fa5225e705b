# Not run by us: its weights take about 15 GB.
name: Qwen/Qwen2.5-7B-Instruct
dtype: bfloat16
