# Not run by us: its MXFP4 weights are unpacked to about 42 GB.
name: openai/gpt-oss-20b
dtype: bfloat16
